"""The report's section on backdoor audits."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trapvine.core import artifacts
from trapvine.report.drawing import panels, shorten, show_images
from trapvine.report.parts import Picture, Section, Table, table_of, whole

_NAMED_CLASSES, _PLOTTED_CLASSES = 5, 12


def audit_section(table: Path, findings: Sequence[Path]) -> Section:
    audits = artifacts.read_table(table)
    rows = audits.to_dict("records")
    evidence = [name for name in audits if name.startswith("p_") and name != "p_value"]
    shown = [
        {
            "Case": row["case"],
            "Verdict": "flagged" if row["flagged"] else "not flagged",
            "p-value": _p_text(row["p_value"]),
            **{f"{name[2:].capitalize()} alone": _p_text(row[name]) for name in evidence},
            "Suspect images": whole(row.get("n_suspect")),
            "Trusted images": whole(row["n_trusted"]),
            "Removed": whole(row.get("n_removed")),
            "Classes affected": _classes_text(row),
        }
        for row in rows
    ]
    caption = "Each kind of evidence has a p-value of its own; the verdict's allows for trying all."
    values = audits.assign(affected=audits["affected"].map("; ".join))
    parts: list[Table | Picture] = [Table("audit", "Verdicts", caption, table_of(shown), values)]
    for row, path in zip(rows, findings, strict=True):
        if row["flagged"]:
            parts += _pictures(row["case"], path)
    return Section(
        "Is it backdoored?",
        [_answer(row) for row in rows],
        "The audit compares a suspect with a small trusted set, and is not told what to look for. "
        "Another class balance or near-duplicate images do not raise an alarm, but other "
        "differences between the two can: another camera, compression or resizing, or a "
        "watermark. Look at the recovered trigger before you decide. A case that is not flagged "
        "may still hold a trigger too rare or too faint to find, or one that resizing erased.",
        parts,
    )


def _p_text(p_value: float) -> str:
    return "" if np.isnan(p_value) else "< 1e-12" if p_value < 1e-12 else f"{p_value:.2g}"


def _classes_text(row: Mapping[Any, Any]) -> str:
    more = len(row["affected"]) - _NAMED_CLASSES
    return ", ".join(row["affected"][:_NAMED_CLASSES]) + (f" and {more} more" if more > 0 else "")


def _answer(row: Mapping[Any, Any]) -> str:
    p_text = _p_text(row["p_value"])
    p_text = f"p {p_text}" if p_text.startswith("<") else f"p = {p_text}"
    case = row["case"]
    if row.get("n_planted", 0) > 0:
        case += f" (a drill: this study planted {whole(row['n_planted'])} triggers)"
    if not row["flagged"]:
        return f"{case}: no backdoor found at {row['size']} pixels ({p_text})."
    kind = "class" if len(row["affected"]) == 1 else "classes"
    where = f", in {kind} {_classes_text(row)}" if len(row["affected"]) else ""
    answer = f"{case}: FLAGGED ({p_text}){where}."
    if row["subject"] == "dataset":
        answer += f" {whole(row['n_removed'])} of {whole(row['n_suspect'])} images are suspect."
    return answer


def _pictures(case: str, path: Path) -> list[Picture]:
    header, arrays = artifacts.read_header(path), artifacts.read_arrays(path)
    figure, ((trigger, mask, bars),) = panels(1, 3, 2.7, 2.2)
    show_images(trigger, [arrays["trigger"]])
    show_images(mask, [arrays["mask"][None].astype(float)])
    trigger.set_title("Recovered trigger")
    mask.set_title("Its pixels")
    top = np.argsort(-arrays["class_scores"], kind="stable")[:_PLOTTED_CLASSES][::-1]
    names = [shorten(header["classes"][number]) for number in top]
    bars.barh(range(len(top)), arrays["class_scores"][top], tick_label=names, color="#b2412e")
    bars.set_title("Evidence by class")
    caption = "What sets the suspect apart from the trusted images, and in which classes."
    pictures = [Picture(f"audit-{case}-trigger", f"{case}: the trigger", caption, figure)]
    if "top_images" in arrays:
        figure, axes = panels(2, 6, 1.35, 1.4)
        for cell in axes.flat:
            cell.set_axis_off()
        for cell, image, name in zip(
            axes.flat, arrays["top_images"], header["top_names"], strict=False
        ):
            show_images(cell, [image])
            cell.set_title(shorten(name), fontsize=8)
        caption = (
            f"audit/{case}/images.parquet ranks every image, and audit/{case}/cleaned is the data "
            "set without the suspects. Its validation and test images, if any, were not audited."
        )
        pictures.append(
            Picture(f"audit-{case}-images", f"{case}: the most suspect images", caption, figure)
        )
    return pictures
