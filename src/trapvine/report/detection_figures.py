"""Figures of attacks and detectors on one data set."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from trapvine.config.registry import UNDEFENDED
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.evaluation.detection import CELL, DEFENCE, WORST_CASE
from trapvine.report.drawing import panels, show_images
from trapvine.report.parts import Picture
from trapvine.report.seeds import over_seeds
from trapvine.report.text import eps_text

_EXAMPLES, _ROC_COLUMNS = 4, 2


def dataset_pictures(
    name: str, folder: Path, tables: Mapping[str, pd.DataFrame], attacks: Sequence[Path]
) -> list[Picture]:
    """`tables` hold this data set's rows only."""
    rates, count = tables["detection"], tables["detection"]["seed"].nunique()
    means = _labelled(over_seeds(rates))
    worst = means[means["attack"] == WORST_CASE]
    eps = eps_text(worst["eps"].iloc[0])
    averaged = f" It is the mean of {count} seeds." if count > 1 else ""
    first_seed = " It shows the first seed." if count > 1 else ""
    pictures = []

    def add(key: str, title: str, caption: str, figure: Figure) -> None:
        pictures.append(Picture(f"detection-{name}-{key}", f"{name}: {title}", caption, figure))

    caption = f"The share of images that each attack gets past each detector.{averaged}"
    add("heat-map", f"undetected at eps {eps}", caption, _heat_map(at_first_eps(means)))
    if worst["eps"].nunique() > 1:
        bands = "the range of the seeds" if count > 1 else "95% intervals"
        caption = f"The worst case over all attacks.{averaged} Bands are {bands}."
        add("eps", "undetected against eps", caption, _eps_curves(worst))
    if len(swept := tables["curves"][tables["curves"]["eps"] < 1]):
        caption = (
            "The worst case over the adaptive attacks that use gradients, on at most "
            f"{swept['n_eligible'].max()} images. Bands are 95% intervals.{first_seed}"
        )
        figure = _eps_curves(swept.assign(defence=_defences(swept)))
        add("sweep", "adaptive attacks against eps", caption, figure)
    shown = at_first_eps(rates[rates["seed"] == rates["seed"].iloc[0]])
    curves = shown[shown["detector"] != UNDEFENDED].merge(
        tables["roc"], on=[*DEFENCE, *CELL], suffixes=("", "_curve")
    )
    if len(curves):
        caption = (
            "Detection against false positives, as all of a detector's thresholds move together. "
            "Dots mark the operating point: the thresholds that the guard uses. An adaptive attack "
            "stops just below them, so its curve holds at that point only. The legend gives the "
            f"area under each curve.{first_seed}"
        )
        add("roc", f"ROC curves at eps {eps}", caption, _roc_curves(_labelled(curves)))
    own = [path for path in attacks if artifacts.read_header(path)["cell"]["dataset"] == name]
    caption = "Each difference is stretched to the full range, with grey for no change."
    add("examples", "attacked images", caption, _examples(Dataset.open(folder), own))
    return pictures


def _defences(table: pd.DataFrame) -> pd.Series:
    live = table["threat_model"].map({"live": ", live", "offline": ""})
    return table["model"] + ": " + table["detector"] + live.astype(str)


def _labelled(table: pd.DataFrame) -> pd.DataFrame:
    targeted = table["mode"].map({"targeted": " targeted", "untargeted": ""})
    return table.assign(
        defence=_defences(table),
        column=table["attack"].str.replace(WORST_CASE, "worst case") + targeted.astype(str),
    )


def at_first_eps(rates: pd.DataFrame) -> pd.DataFrame:
    """One data set's rows at its first eps, and those of attacks that have none."""
    eps = rates["eps"][rates["attack"] == WORST_CASE].iloc[0]
    return rates[(rates["eps"] == eps) | rates["eps"].isna()]


def _heat_map(rates: pd.DataFrame) -> Figure:
    columns = sorted(rates["column"].unique(), key=lambda column: column == "worst case")
    grid = rates.pivot(index="defence", columns="column", values="undetected_rate")
    grid = grid.loc[rates["defence"].unique(), columns]
    figure, ((axes,),) = panels(
        1, 1, 0.07 * grid.index.str.len().max() + 0.75 * len(columns), 0.3 + 0.32 * len(grid)
    )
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
        band = rows.filter(regex="^undetected_rate_(lo|hi|min|max)$")
        axes.fill_between(rows["eps"], band.min(axis=1), band.max(axis=1), alpha=0.15)
    budgets = sorted(worst["eps"].unique())
    axes.set_xticks(budgets, map(eps_text, budgets))
    axes.set(xlabel="eps", ylabel="Undetected", ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper")
    return figure


def _roc_curves(curves: pd.DataFrame) -> Figure:
    colours = {attack: f"C{number}" for number, attack in enumerate(curves["attack"].unique())}
    defences = curves.groupby("defence", sort=False)
    columns = min(_ROC_COLUMNS, len(defences))
    figure, axes = panels(math.ceil(len(defences) / columns), columns, 4.5, 2.5)
    for cell in axes.flat[len(defences) :]:
        cell.set_axis_off()
    for cell, (defence, rows) in zip(axes.flat, defences, strict=False):
        for row in rows.to_dict("records"):
            label = f"{row['column']} {row['auroc']:.2f}"
            colour, line = colours[row["attack"]], "--" if row["mode"] == "targeted" else "-"
            cell.plot(row["fpr_curve"], row["detection_rate_curve"], line, c=colour, label=label)
            cell.plot(row["fpr"], row["detection_rate"], "o", c=colour, markeredgecolor="black")
        cell.xaxis.set_major_formatter(PercentFormatter(1))
        cell.yaxis.set_major_formatter(PercentFormatter(1))
        cell.set(title=defence, xlabel="False positives", ylabel="Detected", ylim=(-0.03, 1.03))
        cell.legend(fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=0.3)
    return figure


def _examples(data: Dataset, attacks: Sequence[Path]) -> Figure:
    figure, axes = panels(len(attacks), 3, 2.5, 0.7)
    for row, path in zip(axes, attacks, strict=True):
        cell = artifacts.read_header(path)["cell"]
        shard = artifacts.read_arrays(path, slice(_EXAMPLES))
        clean, attacked = data.floats(shard["row"]), shard["images"]
        largest = np.maximum(shard["linf"], 1e-9)[:, None, None, None]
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
