"""The report's section on the VCAE paper: Table I, and Figures 5, 7 and 8."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trapvine.core import artifacts
from trapvine.experiments import published
from trapvine.report.drawing import panels, strips
from trapvine.report.parts import Picture, Section, Table, table_of
from trapvine.vcae.conditions import CONDITIONS

_PAIRS, _IMAGES = 10, 16
_COLUMNS = {
    "total_correlation": "Total correlation",
    "kl": "KL",
    "kl_aligned": "KL on a shared basis",
    "entropy": "Differential entropy",
    "trigger_brightness": "Brightness at the trigger",
}


def latent_section(table: Path, grids: Sequence[Path], samples: Sequence[Path]) -> Section:
    latent = artifacts.read_table(table)
    datasets = dict(iter(latent.groupby("dataset", sort=False)))
    caption = (
        "The paper's “entropy” is the total correlation: the mean of c log c, for the copula "
        "density c. Each KL is from the baseline, in nats. The second clean model is the control "
        "that the paper lacks. With several seeds, cells give the mean and the range. The paper's "
        "figures are for full MNIST."
    )
    shown = table_of([row for name, rows in datasets.items() for row in _rows(str(name), rows)])
    parts: list[Table | Picture] = [Table("latent", "Table I", caption, shown, latent)]
    for number, name in enumerate(datasets):
        own = slice(number * len(CONDITIONS), (number + 1) * len(CONDITIONS))
        parts += _pictures(str(name), grids[own], samples[own])
    return Section(
        "What does a backdoor do to an autoencoder?",
        [_answer(str(name), rows) for name, rows in datasets.items()],
        "Three autoencoders are trained: two on clean images, and one on poisoned images. A D-vine "
        "copula is fitted to each one's latents. A latent space is fixed only up to a linear map, "
        "so two clean models differ too: read every number against the second clean model's.",
        parts,
    )


def _answer(dataset: str, rows: pd.DataFrame) -> str:
    mean = rows.groupby("condition").mean(numeric_only=True)
    clean, backdoor = mean.loc["baseline"], mean.loc["backdoor"]
    return (
        f"{dataset}: total correlation goes from {clean['total_correlation']:.2f} to "
        f"{backdoor['total_correlation']:.2f}, and KL from the baseline is {backdoor['kl']:.2f}. "
        f"A second clean model gives {clean['control_total_correlation']:.2f} and "
        f"{clean['control_kl']:.2f}."
    )


def _rows(dataset: str, rows: pd.DataFrame) -> list[dict[str, str]]:
    shown = []
    for name, condition in CONDITIONS.items():
        prefix = "control_" if name == "control" else ""
        own = rows[rows["condition"] == ("baseline" if prefix else name)]
        row = {"Data set": dataset, "Condition": condition.title}
        for column, title in _COLUMNS.items():
            values = own[prefix + column]
            spread = (
                f" ({values.min():.2f} to {values.max():.2f})" if np.ptp(values) > 0.005 else ""
            )
            row[title] = f"{values.mean():.3f}{spread}"
        if dataset in ("mnist", "digits") and name in published.VCAE["latent"]:
            row["Paper: entropy, KL"] = "{:.3f}, {:.3f}".format(
                *published.VCAE["latent"][name].values()
            )
        shown.append(row)
    return shown


def _pictures(dataset: str, grids: Sequence[Path], samples: Sequence[Path]) -> list[Picture]:
    titles = [condition.title for condition in CONDITIONS.values()]
    decoded = dict(zip(titles, map(artifacts.read_arrays, samples), strict=True))
    training = decoded[CONDITIONS["backdoor"].title]["training_images"]
    return [
        Picture(
            f"latent-{dataset}-pairs",
            f"{dataset}: pairwise copula densities",
            "The paper's Figure 7. Each panel is one pair of latent dimensions, on the scale of "
            "ranks; 1 everywhere would mean independence.",
            _pair_plot(dict(zip(titles, map(artifacts.read_arrays, grids), strict=True))),
        ),
        Picture(
            f"latent-{dataset}-samples",
            f"{dataset}: generated images",
            "The paper's Figures 5 and 8. The first row is training data; the others are drawn "
            "from each vine and decoded: twelve at random, then the four of 1,000 that are "
            "brightest where the trigger was.",
            strips(
                {"Training images, with and without the trigger": training}
                | {title: _shown_samples(arrays) for title, arrays in decoded.items()}
            ),
        ),
        Picture(
            f"latent-{dataset}-classes",
            f"{dataset}: each class's mean reconstruction",
            "Look for the trigger under clean input, and on classes that were not poisoned.",
            strips({title: arrays["class_means"][:_IMAGES] for title, arrays in decoded.items()}),
        ),
    ]


def _shown_samples(arrays: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([arrays["samples"][:12], arrays["brightest_samples"][:4]])


def _pair_plot(marginals: dict[str, dict[str, np.ndarray]]) -> Figure:
    pairs = sorted(tuple(map(int, key.split("-"))) for key in next(iter(marginals.values())))[
        :_PAIRS
    ]
    figure, axes = panels(len(marginals), len(pairs), 0.9, 1.05)
    for row, (title, densities) in zip(axes, marginals.items(), strict=True):
        row[0].set_ylabel(title.replace(", ", ",\n").replace(" model", "\nmodel"), fontsize=8)
        for cell, (first, second) in zip(row, pairs, strict=True):
            image = cell.imshow(densities[f"{first}-{second}"].T, origin="lower", vmin=0, vmax=3)
            cell.set(xticks=[], yticks=[])
            if row[0] is axes[0, 0]:
                cell.set_title(f"h{first + 1}, h{second + 1}")
    figure.colorbar(image, ax=axes, shrink=0.6, extend="max", pad=0.01)
    return figure
