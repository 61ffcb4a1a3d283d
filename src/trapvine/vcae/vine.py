"""A density over latents: empirical margins joined by a D-vine copula."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyvinecopulib as pv

from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError

FAMILIES = {
    "tll": [pv.families.tll],
    "parametric": pv.families.parametric,
    "all": pv.families.all,
}


@dataclass(frozen=True)
class LatentDensity:
    """`copula` holds the dependence; the columns of `latents` stand for the margins."""

    copula: pv.Vinecop
    latents: np.ndarray

    @classmethod
    def fit(cls, latents: np.ndarray, seed: int, families: str = "tll") -> "LatentDensity":
        dimensions = latents.shape[1]
        if constant := np.flatnonzero(np.ptp(latents, axis=0) == 0).tolist():
            raise TrapvineError(
                f"Latent dimensions {constant} are constant, so they have no density. "
                "Train the autoencoder for longer, or give it fewer latent dimensions."
            )
        copula = pv.Vinecop.from_data(
            pv.to_pseudo_obs(latents.astype(float), ties_method="random", seeds=[seed]),
            pv.FitControlsVinecop(family_set=FAMILIES[families]),
            structure=pv.DVineStructure(list(range(1, dimensions + 1))),
        )
        return cls(copula, latents)

    def sample(self, count: int, seed: int) -> np.ndarray:
        """New latents: copula samples taken back through the empirical quantiles."""
        uniform = self.copula.sample(count, seeds=[seed])
        columns = [np.quantile(*pair) for pair in zip(self.latents.T, uniform.T, strict=True)]
        return np.column_stack(columns).astype(np.float32)

    def save_copula(self, path: Path) -> None:
        artifacts.write_json(path, vine=self.copula.to_json())


def load_copula(path: Path) -> pv.Vinecop:
    return pv.Vinecop.from_json(artifacts.read_header(path)["vine"])
