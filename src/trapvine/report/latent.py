"""The report's section on the VCAE paper: Table I, and Figures 5, 7 and 8."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import bdtrc

from trapvine.core import artifacts
from trapvine.experiments import published
from trapvine.report.drawing import panels, strips
from trapvine.report.parts import Answer, Picture, Row, Section, Table
from trapvine.report.seeds import by_row, over_seeds, seed_table
from trapvine.vcae.conditions import CONDITIONS

_PAIRS, _IMAGES = 10, 16
_COLUMNS = {
    "total_correlation": "Total correlation",
    "kl": "KL",
    "kl_aligned": "KL on a shared basis",
    "entropy": "Differential entropy",
    "trigger_brightness": "Brightness at the trigger",
}
_MNIST = ("mnist", "digits")
_QUESTION = "Does the VCAE paper reproduce?"
_PREFACE = (
    f"“{published.VCAE['title']}” ({published.VCAE['authors']}) studies a vine copula autoencoder "
    "(VCAE). It finds that a backdoor makes the latent dimensions depend more on each other (their "
    "total correlation), and moves their distribution away from a clean model's (KL divergence)."
)
_TERMS = {
    "Total correlation": "The mean of c log c, for the copula density c, in nats. The paper calls "
    "it entropy.",
    "KL": "The Kullback-Leibler divergence between a copula and the baseline's, in nats.",
    "KL on a shared basis": "The same, after a linear map of the latents onto the baseline's.",
    "Brightness at the trigger": "The mean of generated images over the trigger's pixels.",
    "Baseline": "The first clean model. The second is a control, which the paper lacks.",
    "Backdoor, clean data": "The backdoored model, given images without the trigger.",
}


def latent_section(
    table: Path | None, grids: Sequence[Path], samples: Sequence[Path], shifts: Path | None = None
) -> Section:
    if table is None:
        reason = Answer("It was not compared, because this study lists no vcae.datasets.")
        return Section(_QUESTION, [reason], _PREFACE)
    latent = artifacts.read_table(table)
    datasets = {str(name): rows for name, rows in latent.groupby("dataset", sort=False)}
    caption = "The paper's figures are for the whole of MNIST."
    title = "Table I: the latent space with and without a backdoor"
    parts: list[Table | Picture] = [seed_table("latent", title, caption, latent, _rows, False)]
    parts += [_shift_table(artifacts.read_table(shifts))] if shifts else []
    for number, name in enumerate(datasets):
        own = slice(number * len(CONDITIONS), (number + 1) * len(CONDITIONS))
        parts += _pictures(name, grids[own], samples[own])
    return Section(
        _QUESTION,
        [_answer(name, rows) for name, rows in datasets.items()],
        _PREFACE,
        "Three autoencoders are trained: two on clean images, and one on images with a trigger "
        "that this study planted. A vine copula, a model of how the latent dimensions depend on "
        "each other, is fitted to each. A latent space is fixed only up to a linear map, so two "
        "clean models differ too. An effect counts as reproduced if the backdoored model exceeds "
        "the clean ones in more seeds than chance explains (a sign test at 5%).",
        _TERMS,
        parts,
    )


def _answer(dataset: str, rows: pd.DataFrame) -> Answer:
    by_seed = rows.set_index("seed")
    clean, backdoor = (by_seed[by_seed["condition"] == name] for name in ("baseline", "backdoor"))
    means = over_seeds(rows).set_index("condition").to_dict("index")
    outcomes = {
        "total correlation": outcome_over_seeds(
            backdoor["total_correlation"], clean[["total_correlation", "control_total_correlation"]]
        ),
        "KL": outcome_over_seeds(backdoor["kl"], clean[["control_kl"]]),
    }
    before, after = means["baseline"], means["backdoor"]
    figures = (
        f"Total correlation goes from {_number(before, 'total_correlation')} to "
        f"{_number(after, 'total_correlation')}, and KL is {_number(after, 'kl')}. A second clean "
        f"model gives {_number(before, 'control_total_correlation')} and "
        f"{_number(before, 'control_kl')}."
    )
    said = "; ".join(f"the rise in {name} {outcome}" for name, outcome in outcomes.items())
    if len(set(outcomes.values())) == 1:
        said = f"the rise in total correlation and KL {outcomes['KL']}"
    return Answer(f"{dataset}: {said}.", details=[figures])


def outcome_over_seeds(backdoor: pd.Series, clean: pd.DataFrame) -> str:
    """Without an effect, each of a seed's models is as likely as any other to be the highest."""
    wins, seeds = int((backdoor > clean.max(axis=1)).sum()), len(backdoor)
    if bdtrc(wins - 1, seeds, 1 / (1 + clean.shape[1])) <= 0.05:
        return f"reproduced, in {wins} of {seeds} seeds"
    if seeds == 1:
        return "appeared, but one seed cannot rule out chance" if wins else "did not reproduce"
    if 2 * wins > seeds:
        return f"appeared in {wins} of {seeds} seeds, too few to rule out chance"
    return f"did not reproduce (it appeared in {wins} of {seeds} seeds)"


def _number(row: Row, name: str, digits: int = 2) -> str:
    deviation = f" ± {row[f'{name}_sd']:.{digits}f}" if row["n_seeds"] > 1 else ""
    return f"{row[name]:.{digits}f}{deviation}"


def _rows(means: pd.DataFrame) -> list[dict[str, str]]:
    shown = []
    for dataset, own in means.groupby("dataset", sort=False):
        rows = own.set_index("condition").to_dict("index")
        for name, condition in CONDITIONS.items():
            row, prefix = (rows["baseline"], "control_") if name == "control" else (rows[name], "")
            cells = {"Data set": str(dataset), "Condition": condition.title}
            printed = published.VCAE["latent"].get(name, {}) if dataset in _MNIST else {}
            for column, title in _COLUMNS.items():
                cells[title] = _number(row, prefix + column, 3).replace(" ", "\n", 1)
                if column in printed:
                    cells[f"{title} in the paper"] = f"{printed[column]:.3f}"
            shown.append(cells)
    return shown


def _shift_table(shifts: pd.DataFrame) -> Table:
    def cells(row: Row) -> dict[str, str]:
        return {
            "Data set": row["dataset"],
            "Poison": row["poison"],
            "Poisoned images": f"{row['poisoned_share']:.1%}",
            "Total correlation": _number(row, "total_correlation", 3),
            "The baseline's total correlation": _number(row, "baseline_total_correlation", 3),
            "KL on a shared basis": _number(row, "kl_aligned", 3),
            "The control's KL": _number(row, "control_kl_aligned", 3),
            "Above the control": f"{row['above'] * row['n_seeds']:.0f} of {row['n_seeds']} seeds",
        }

    title = "Which poisons move the latent space?"
    caption = "A poison moves it if its KL is above the control's, which is a second clean model's."
    above = (shifts["kl_aligned"] > shifts["control_kl_aligned"]).astype(float)
    return seed_table("latent_shift", title, caption, shifts.assign(above=above), by_row(cells))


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
