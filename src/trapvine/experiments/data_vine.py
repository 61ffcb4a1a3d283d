"""The VCAE paper's idea as a defence: a vine's density on each class's learnt features."""

import numpy as np
import pyvinecopulib as pv
from scipy import stats
from sklearn.decomposition import PCA

from trapvine.vcae.vine import LatentDensity

_LATENTS, _FEWEST_IMAGES = 5, 20


def vine_scores(features: np.ndarray, labels: np.ndarray, seed: int) -> list[np.ndarray]:
    """Rankings by the copula's density and by the whole density, each from either end."""
    copula, whole = np.zeros((2, len(labels)))
    for label in np.flatnonzero(np.bincount(labels) >= _FEWEST_IMAGES):
        own = labels == label
        latents = PCA(_LATENTS, whiten=True, random_state=0).fit_transform(features[own])
        density = LatentDensity.fit(latents, seed).copula.logpdf(pv.to_pseudo_obs(latents))
        copula[own] = stats.zscore(density)
        whole[own] = stats.zscore(density + stats.norm.logpdf(latents).sum(1))
    return [copula, -copula, whole, -whole]
