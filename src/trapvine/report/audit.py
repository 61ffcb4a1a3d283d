"""The report's section on backdoor audits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trapvine.core import artifacts
from trapvine.report.drawing import panels, show_images
from trapvine.report.parts import Answer, Picture, Row, Section, Table, Tone
from trapvine.report.text import listed, quoted, shorten, whole

_NAMED_CLASSES, _PLOTTED_CLASSES = 3, 12
_TONES: dict[str, Tone] = {"flagged": "bad", "clear": "good", "inconclusive": "unsure"}
_TERMS = {
    "p-value": "The chance of evidence this strong if there is no backdoor, after correction for "
    "multiple testing. It needs trusted images. A data set's verdict does not rest on it alone.",
    "Inconclusive": "There is a doubtful pattern, or too little data to rule a backdoor out.",
    "Trusted images": "Images that are known to be clean, to which the audit compares the suspect.",
    "Trigger estimate": "The pattern that best sets the suspect apart.",
    "Drill": "A case in which the study itself planted a trigger, to show that the audit finds it.",
}


def audit_section(table: Path, findings: Sequence[Path]) -> Section:
    audits = artifacts.read_table(table)
    rows = audits.to_dict("records")
    lists = {name: audits[name].map("; ".join) for name in ("affected", "notes")}
    caption = "A data set that was audited without trusted images has no p-value."
    verdicts = Table("audit", "Verdicts", caption, list(map(_cells, rows)), audits.assign(**lists))
    parts: list[Table | Picture] = [verdicts]
    answers = []
    for row, path in zip(rows, findings, strict=True):
        header, arrays = artifacts.read_header(path), artifacts.read_arrays(path)
        has_candidate = arrays["mask"].any() or arrays["trigger"].any()
        trigger = _trigger(row, header, arrays) if has_candidate else None
        # The best candidate in a clear case is noise, and must not look like a finding.
        answers.append(_answer(row, path.parent, None if row["verdict"] == "clear" else trigger))
        parts += [trigger] if trigger and row["verdict"] == "clear" else []
        parts += [_top_images(row, header, arrays)] if "top_images" in arrays else []
    return Section(
        "Is it backdoored?",
        answers,
        "A backdoor makes a model misread any image that carries a certain pattern, the trigger. "
        "An audit looks for one in a data set or a model, without being told what it looks like.",
        "Look at the trigger estimate and the most suspect images before you decide: a watermark "
        "in one class looks like a trigger too. A clear case may still hold a trigger that is too "
        "rare or too faint to find.",
        _TERMS,
        parts,
    )


def _answer(row: Row, folder: Path, trigger: Picture | None) -> Answer:
    case, p_text = row["case"], _p_text(row["p_value"])
    p_text = f" (p {p_text})" if p_text.startswith("<") else f" (p = {p_text})"
    if row.get("n_planted", 0) > 0:
        case += f" (a drill: this study planted {whole(row['n_planted'])} triggers)"
    verdict = {
        "flagged": "FLAGGED as backdoored" + (p_text if row["p_value"] <= row["level"] else ""),
        "clear": "clear, no backdoor was found",
        "inconclusive": "INCONCLUSIVE, a backdoor was neither found nor ruled out",
    }[row["verdict"]]
    facts = []
    if len(row["affected"]):
        facts.append(f"It affects the {_classes_text(row)}.")
    if row.get("n_removed", 0) > 0:
        facts.append(
            f"{whole(row['n_removed'])} of the {whole(row['n_suspect'])} audited images were "
            f"removed: {folder / 'removed.csv'} lists them."
        )
    facts = [" ".join(facts)] if facts else []
    notes = list(row["notes"])
    return Answer(f"{case}: {verdict}.", _TONES[row["verdict"]], facts + notes, picture=trigger)


def _cells(row: Row) -> dict[str, Any]:
    evidence = [name for name in row if name.startswith("p_") and name != "p_value"]
    return {
        "Case": row["case"],
        "Verdict": row["verdict"],
        "p-value": _p_text(row["p_value"]),
        "Affects": _classes_text(row),
        "Images audited": whole(row.get("n_suspect")),
        "Images removed": whole(row.get("n_removed")),
        "Trusted images": whole(row.get("n_trusted")),
        **{f"p of {name[2:].replace('_', ' ')}": _p_text(row[name]) for name in evidence},
    }


def _p_text(p_value: float) -> str:
    return "" if pd.isna(p_value) else "< 1e-12" if p_value < 1e-12 else f"{p_value:.2g}"


def _classes_text(row: Row) -> str:
    names = list(map(quoted, row["affected"][:_NAMED_CLASSES]))
    if (more := len(row["affected"]) - _NAMED_CLASSES) > 0:
        names.append(f"{more} more")
    return f"{'classes' if len(names) > 1 else 'class'} {listed(names)}" if names else ""


def _trigger(row: Row, header: Row, arrays: Row) -> Picture:
    figure, ((trigger, mask, bars),) = panels(1, 3, 1.8, 1.6)
    show_images(trigger, [arrays["trigger"]])
    show_images(mask, [arrays["mask"][None].astype(float)])
    trigger.set_title("Trigger estimate")
    mask.set_title("Its pixels")
    top = np.argsort(-arrays["class_scores"], kind="stable")[:_PLOTTED_CLASSES][::-1]
    names = [shorten(header["classes"][number], 18) for number in top]
    bars.barh(range(len(top)), arrays["class_scores"][top], tick_label=names, color="#b2412e")
    bars.tick_params(labelsize=7)
    bars.set_title("Evidence by class")
    caption = "The pattern that the audit found, where it lies, and in which classes."
    if row["verdict"] != "flagged":
        caption = "The audit's best candidate. It was not enough to flag, and may be harmless."
    case = row["case"]
    return Picture(f"audit-{case}-trigger", f"{case}: the trigger estimate", caption, figure)


def _top_images(row: Row, header: Row, arrays: Row) -> Picture:
    figure, axes = panels(2, 6, 1.2, 1.3)
    for cell in axes.flat:
        cell.set_axis_off()
    for cell, image, name in zip(
        axes.flat, arrays["top_images"], header["top_names"], strict=False
    ):
        show_images(cell, [image])
        cell.set_title(shorten(name, 20), fontsize=7)
    case = row["case"]
    caption = f"audit/{case}/images.parquet ranks every audited image, under its full name."
    title, folded = f"{case}: the most suspect images", row["verdict"] == "clear"
    return Picture(f"audit-{case}-images", title, caption, figure, folded)
