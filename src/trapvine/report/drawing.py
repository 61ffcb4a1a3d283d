"""The look that all figures share."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.dpi": 130,
    # TrueType, since publishers refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
    # A `$` in a class name is text.
    "text.parse_math": False,
}
matplotlib.rcParams.update(STYLE)


def panels(rows: int, columns: int, width: float, height: float) -> tuple[Figure, np.ndarray]:
    """A figure with a 2-D array of axes, each about `width` by `height` inches."""
    figure = Figure((columns * width + 0.6, rows * height + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def show_images(axes: Axes, images: Sequence[np.ndarray] | np.ndarray) -> None:
    """Draw CHW images in [0, 1] side by side."""
    gapped = [np.pad(image, ((0, 0), (0, 0), (0, 1)), constant_values=1) for image in images]
    strip = np.concatenate(gapped, axis=2)[..., :-1].clip(0, 1).transpose(1, 2, 0)
    axes.imshow(strip, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def strips(rows: Mapping[str, np.ndarray]) -> Figure:
    """One titled row of images for each entry."""
    figure, axes = panels(len(rows), 1, 8.4, 0.8)
    for (title, images), row in zip(rows.items(), axes[:, 0], strict=True):
        show_images(row, images)
        row.set_title(title, loc="left")
    return figure
