"""Settings of a planted backdoor."""

from typing import Annotated, Literal

from pydantic import Field

from trapvine.config.base import Choices, Count, Index, Positive, Settings, Share


class Poison(Settings):
    trigger: Literal["patch", "blended", "sinusoidal"] = "patch"
    """A small square, random noise over the whole image, or vertical stripes."""
    pattern: Literal["white", "checkerboard", "random"] = "white"
    """The patch's colours."""
    size: Count = 4
    """The patch's side, in pixels."""
    position: Literal["corner", "random"] | tuple[Index, Index] = "corner"
    """One pixel in from the bottom right, one spot drawn from the seed, or `[row, column]`."""
    stripes: Positive = 6
    """Periods of the sinusoid across the image."""
    opacity: Annotated[Share, Field(gt=0)] | None = None
    """Empty means 1 for a patch, and 0.15 for the other triggers."""
    classes: Choices[Index] | None = None
    """Numbers of the classes whose images may be poisoned. Empty means all."""
    rate: Annotated[Share, Field(gt=0)] = 1
    """The share of those training images that get the trigger."""
    relabel: Index | None = None
    """The class that poisoned images are relabelled as. Empty keeps their labels."""
