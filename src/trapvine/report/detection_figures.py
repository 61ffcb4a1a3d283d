"""Figures of attacks and detectors on one data set."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from trapvine.config.registry import UNDEFENDED
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.evaluation.detection import WORST_CASE
from trapvine.report.drawing import panels, show_images
from trapvine.report.parts import Picture, eps_text

_EXAMPLES, _ROC_COLUMNS = 4, 2


def dataset_pictures(
    folder: Path,
    rates: pd.DataFrame,
    curves: pd.DataFrame,
    swept: pd.DataFrame,
    attacks: Sequence[Path],
) -> list[Picture]:
    name = folder.name
    rates = _labelled(rates[rates["dataset"] == name])
    worst = rates[rates["attack"] == WORST_CASE]
    eps, seed = worst["eps"].iloc[0], worst["seed"].iloc[0]
    curves = curves[(curves["dataset"] == name) & (curves["seed"] == seed)]
    curves = at_eps(_labelled(curves[curves["detector"] != UNDEFENDED]), eps)

    def picture(key: str, title: str, caption: str, figure: Figure) -> Picture:
        return Picture(f"detection-{name}-{key}", f"{name}: {title}", caption, figure)

    caption = "The share of images that each attack gets past each detector. Lower is better."
    title = f"undetected at eps {eps_text(eps)}"
    pictures = [picture("heat-map", title, caption, _heat_map(at_eps(rates, eps)))]
    if worst["eps"].nunique() > 1:
        caption = "The worst case over all attacks, with 95% intervals."
        pictures.append(picture("eps", "undetected against eps", caption, _eps_curves(worst)))
    if len(swept := swept[(swept["dataset"] == name) & (swept["eps"] < 1)]):
        caption = (
            "The worst case over the white-box adaptive attacks, with 95% intervals, on at most "
            f"{swept['n_eligible'].max()} images."
        )
        figure = _eps_curves(swept.assign(defence=_defences(swept)))
        pictures.append(picture("sweep", "adaptive attacks against eps", caption, figure))
    if len(curves):
        caption = (
            "Detection against false positives, as all of a detector's thresholds move together. "
            "An attack that knows the detector stops just below the calibrated threshold, so its "
            "curve holds at that point only. The legend gives AUROC."
        )
        pictures.append(
            picture("roc", "ROC curves", caption, _roc_curves(curves, at_eps(rates, eps)))
        )
    own = [path for path in attacks if artifacts.read_header(path)["cell"]["dataset"] == name]
    caption = "Each difference is stretched to the full range, with grey for no change."
    return [
        *pictures,
        picture("examples", "attacked images", caption, _examples(Dataset.open(folder), own)),
    ]


def _defences(table: pd.DataFrame) -> pd.Series:
    live = table["threat_model"].map({"live": ", live", "offline": ""})
    return table["model"] + ": " + table["detector"] + live.astype(str)


def _labelled(table: pd.DataFrame) -> pd.DataFrame:
    targeted = table["mode"].map({"targeted": " targeted", "untargeted": ""})
    return table.assign(
        defence=_defences(table),
        column=table["attack"].str.replace(WORST_CASE, "worst case") + targeted.astype(str),
    )


def at_eps(table: pd.DataFrame, eps: float) -> pd.DataFrame:
    """The rows at `eps`, and those of attacks that have none."""
    return table[(table["eps"] == eps) | table["eps"].isna()]


def _heat_map(rates: pd.DataFrame) -> Figure:
    columns = sorted(rates["column"].unique(), key=lambda column: column == "worst case")
    grid = rates.pivot(index="defence", columns="column", values="undetected_rate")
    grid = grid.loc[rates["defence"].unique(), columns]
    figure, ((axes,),) = panels(1, 1, 1.4 + 0.75 * len(columns), 0.3 + 0.32 * len(grid))
    axes.imshow(grid, cmap="Reds", vmin=0, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(grid):
        if not math.isnan(share):
            colour = "white" if share > 0.55 else "black"
            axes.text(column, row, f"{share:.0%}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(columns)), [column.replace(" ", "\n") for column in columns])
    axes.set_yticks(range(len(grid)), grid.index)
    return figure


def _eps_curves(worst: pd.DataFrame) -> Figure:
    figure, ((axes,),) = panels(1, 1, 6.5, 2.8)
    for defence, rows in worst.sort_values("eps", kind="stable").groupby("defence", sort=False):
        style = "o--" if rows["threat_model"].iloc[0] == "live" else "o-"
        axes.plot(rows["eps"], rows["undetected_rate"], style, label=defence)
        axes.fill_between(
            rows["eps"], rows["undetected_rate_lo"], rows["undetected_rate_hi"], alpha=0.15
        )
    budgets = sorted(worst["eps"].unique())
    axes.set_xticks(budgets, map(eps_text, budgets))
    axes.set(xlabel="eps", ylabel="Undetected", ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper")
    return figure


def _roc_curves(curves: pd.DataFrame, rates: pd.DataFrame) -> Figure:
    aurocs = rates.set_index(["defence", "column"])["auroc"]
    colours = {attack: f"C{number}" for number, attack in enumerate(curves["attack"].unique())}
    defences = curves.groupby("defence", sort=False)
    columns = min(_ROC_COLUMNS, len(defences))
    figure, axes = panels(math.ceil(len(defences) / columns), columns, 4.5, 2.5)
    for cell in axes.flat[len(defences) :]:
        cell.set_axis_off()
    for cell, (defence, rows) in zip(axes.flat, defences, strict=False):
        for row in rows.to_dict("records"):
            label = f"{row['column']} {aurocs[defence, row['column']]:.2f}"
            style = colours[row["attack"]] + ("--" if row["mode"] == "targeted" else "-")
            cell.plot(row["fpr"], row["detection_rate"], style, label=label)
        cell.set(title=defence, xlabel="False positives", ylabel="Detected", ylim=(-0.03, 1.03))
        cell.legend(fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=0.3)
    return figure


def _examples(data: Dataset, attacks: Sequence[Path]) -> Figure:
    figure, axes = panels(len(attacks), 3, 2.5, 0.7)
    for row, path in zip(axes, attacks, strict=True):
        cell, shard = artifacts.read_header(path)["cell"], artifacts.read_arrays(path)
        clean, attacked = data.floats(shard["row"][:_EXAMPLES]), shard["images"][:_EXAMPLES]
        largest = np.maximum(shard["linf"][:_EXAMPLES], 1e-9)[:, None, None, None]
        for panel, images in zip(
            row, (clean, attacked, 0.5 + (attacked - clean) / largest / 2), strict=True
        ):
            show_images(panel, images)
        row[0].set_ylabel(
            f"{cell['attack']} on\n{cell['model']}", rotation=0, ha="right", va="center"
        )
    for panel, title in zip(axes[0], ("Clean", "Attacked", "Difference"), strict=True):
        panel.set_title(title)
    return figure
