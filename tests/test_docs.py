import re
import subprocess
import sys

import pytest
import yaml
from docs_support import PAGES, blocks, write_example_files
from workflow_support import HOME

from trapvine.config.validation import load_study, over_defaults

_RUNNABLE = "guards.md", "monitor.md", "methods.md", "evaluate.md"


def scripts(page):
    return [block for block in blocks(page, "python") if not block.startswith("# file:")]


def pages_with(find):
    return pytest.mark.parametrize("page", list(filter(find, PAGES)), ids=lambda page: page.name)


@pages_with(lambda page: page.name in _RUNNABLE and scripts(page))
def test_python_examples_run(page, tiny_run, monkeypatch):
    monkeypatch.chdir(tiny_run)
    exec("\n".join(scripts(page)), {})


@pages_with(lambda page: page.name != "cluster.md" and blocks(page, "yaml"))
def test_configuration_examples_are_valid(page, tmp_path, monkeypatch):
    write_example_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "yaml"):
        load_study(over_defaults(HOME / "config.yaml", yaml.safe_load(block)))


@pages_with(None)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_another_workflow_can_use_this_one_as_a_module(tmp_path):
    write_example_files(tmp_path)
    target = "results/nested/tables/audit.parquet"
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "--cores",
        "1",
        target,
        "--until",
        "trapvine_prepare",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "results/nested/data/digits/dataset.json").exists()
