import re
import shutil
import subprocess

import pandas as pd
import pytest
from browser import DARK_PHONE, render

from trapvine.core import artifacts
from trapvine.report.audit import audit_section
from trapvine.report.detection import detection_section
from trapvine.report.latent import latent_section
from trapvine.report.latex import to_latex
from trapvine.report.page import write_page
from trapvine.report.paper import paper_section


@pytest.fixture(scope="module")
def results(made_up, finding, tmp_path_factory):
    """Two seeds, the TMM paper's section, each verdict, and long names."""
    folder = tmp_path_factory.mktemp("page")
    findings = [
        finding("from_the_vendor_" * 6, "flagged"),
        finding("alone", "flagged", p_value=float("nan"), n_trusted=0),
        finding("few-trusted", "flagged", p_value=0.3),
        finding("ours", "clear"),
        finding("few", "inconclusive", n_suspect=40, notes=["There are too few images."]),
    ]
    rows = [artifacts.read_header(path)["finding"] for path in findings]
    artifacts.write_table(folder / "audit.parquet", pd.DataFrame(rows))
    tables, attacks, study = made_up(seeds=(0, 1), dataset="cifar10")
    sections = [
        audit_section(folder / "audit.parquet", findings),
        detection_section(tables, attacks, study),
        paper_section(tables),
        latent_section(None, [], []),
    ]
    outputs = "report.html", "summary.txt", "export/tables", "export/figures"
    write_page(None, sections, *(folder / name for name in outputs))
    return folder


@pytest.fixture(scope="module")
def seen(results, tmp_path_factory):
    return render(results / "report.html", tmp_path_factory.mktemp("browser"), DARK_PHONE)


def test_decisions_come_before_any_table(seen):
    top = seen["unfolded"].partition("Evidence:")[0]
    for phrase in (
        'It affects the class "0". 60 of the 3,500 audited images were removed',
        "_: FLAGGED as backdoored (p < 1e-12).",
        "alone: FLAGGED as backdoored.",
        "few-trusted: FLAGGED as backdoored.",
        "ours: clear",
        "few: INCONCLUSIVE",
        "There are too few images.",
        "deploy the guard hardened",
        "100.0% ± 0.0 after JPEG 90",
        "planted in the model on purpose",
    ):
        assert phrase in top
    assert "this study lists no vcae.datasets" in seen["unfolded"]
    assert len(seen["unfolded"]) < 0.8 * len(seen["text"])


def test_it_fits_a_dark_phone_and_names_stay_text(seen):
    assert (seen["requests"], seen["overflows"]) == (0, False)
    assert max(map(int, re.findall(r"\d+", seen["background"]))) < 50
    assert "<b>rare" in seen["text"]
    assert "b" not in seen["tags"]
    assert not {"nan", "nan%", "<na>"} & set(seen["text"].lower().split())


def test_the_links_are_exactly_the_exports(seen, results):
    exports = {path.relative_to(results).as_posix() for path in results.glob("export/*/[!.]*")}
    assert {link for link in seen["links"] if not link.startswith("#")} == exports


def test_the_exports_have_each_seed_and_their_mean_and_spread(results):
    tables = results / "export/tables"
    each, means = (
        pd.read_csv(tables / f"worst_case{end}.csv").query("detector == 'hardened'")
        for end in ("", "_over_seeds")
    )
    assert each["undetected_rate"].tolist() == pytest.approx([10 / 96, 20 / 96])
    row = means.filter(like="undetected_rate").iloc[0]
    assert row.tolist() == pytest.approx([15 / 96, 50**0.5 / 96, 10 / 96, 20 / 96])
    latex = (tables / "worst_case.tex").read_text()
    assert r"$\pm$ 7.4" in latex
    assert "Data set &" not in latex, "a constant column"


def test_no_figure_has_a_type_3_font(results):
    for figure in results.glob("export/figures/*.pdf"):
        content = figure.read_bytes()
        assert b"/FontFile2" in content
        assert b"/Type3" not in content


def test_the_latex_compiles_without_packages_and_fits_the_page(results, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    hostile = ["[x] *", '<1e-12 > | "é ñ í" !` ~^\\{}$#&%_', "猫🐈ß\t\x1b", "W" * 200, "@" * 30, ""]
    wide = dict.fromkeys(("Data set", "Model", "Detector", "Attack", "Mode"), hostile * 20)
    wide |= {f"autoattack T {number}": "100.0 / 100.0\n(98.5 to 100.0)" for number in range(12)}
    (tmp_path / "wide.tex").write_text(to_latex(pd.DataFrame(wide), "W" * 99))
    files = [tmp_path / "wide.tex", *results.glob("export/tables/*.tex")]
    body = "\n".join(path.read_text() for path in files)
    document = f"\\documentclass{{article}}\\begin{{document}}\n{body}\\end{{document}}"
    (tmp_path / "all.tex").write_text(document)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert not re.findall("(?:Overfull|Missing character).*", (tmp_path / "all.log").read_text())
    assert r"\textless{} 1e-12" in body
