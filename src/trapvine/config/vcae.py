"""Settings of the vine copula autoencoder study."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from trapvine.config.base import Choices, Count, Index, Name, Settings
from trapvine.config.training import Training

AutoencoderArchitecture = Literal["linear", "mlp", "conv"]
AUTOENCODERS: tuple[str, ...] = get_args(AutoencoderArchitecture)

MAX_LATENT = 32
# About 20 minutes on one core for a TLL vine.
MAX_GRID_POINTS = 10**11


def grid_objection(points: int, dimensions: int) -> str | None:
    """Why a grid is refused, if it is."""
    if points < 1:
        return f"A grid cannot have {points} points an axis"
    if int(points) ** dimensions > MAX_GRID_POINTS:
        return f"A grid of {points}^{dimensions} points is past the limit of {MAX_GRID_POINTS:.0e}"
    return None


class AutoencoderRecipe(Training):
    architecture: AutoencoderArchitecture = "linear"
    """`linear` is the paper's; `mlp` adds ReLUs between its layers."""
    hidden: Count = 64
    """Width of the hidden layer; for `conv`, the channels of the widest one."""
    latent: Annotated[Count, Field(ge=2, le=MAX_LATENT)] = 5
    """Dimensions of the latent space."""


class Vcae(Settings):
    datasets: Choices[Name] = []
    """Data sets to study."""
    poison: Name = "paper"
    """The entry of `poisons` that the backdoored autoencoder trains on."""
    compare: Choices[Name] = []
    """More entries of `poisons`, for a table of how far each moves the latent space."""
    seeds: Choices[Index] | None = None
    """One repeat of the study for each. Empty means the top-level `seed`."""
    autoencoder: AutoencoderRecipe = AutoencoderRecipe()
    latents_per_class: Annotated[Count, Field(ge=10)] = 500
    """Training images of each class that a vine is fitted to, at most."""
    families: Literal["tll", "parametric", "all"] = "tll"
    """Pair copulas to choose from. The paper allows `all`, and most pairs come out `tll`."""
    grid_points: Annotated[Count, Field(ge=2)] | None = 50
    """Grid points on each axis. Empty leaves the grid out and uses quasi-Monte Carlo alone."""
    grid_memory_mb: Annotated[Count, Field(ge=16)] = 512
    """Memory that the grid job may use above its imports."""

    @model_validator(mode="after")
    def _grid_can_finish(self) -> Self:
        if self.grid_points and (why := grid_objection(self.grid_points, self.autoencoder.latent)):
            raise ValueError(f"{why}. Set grid_points to null, to use quasi-Monte Carlo alone")
        return self
