"""Find near-duplicates that nobody declared, so that the test counts each scene once."""

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from torch import Tensor

from trapvine.audit.dataset.pool import Pool, shrink

_SIDE = 8
_DIMENSIONS = 48
_NEIGHBOURS = 6
_ROWS_PER_BATCH = 128
_COPY_SIMILARITY, _IDENTICAL = 0.995, 0.999999
# Looser links than a copy's would chain a whole class together.
_LARGEST_SCENE = 30
_HITS_TO_COMPARE = 200


def find_scenes(pool: Pool, thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two numbers for each image: its scene, and its family of almost exact copies.

    A scene joins declared groups of one set that look alike. A family may span both sets.
    """
    first, second, similarity = _nearest_pairs(_whatever_the_exposure(thumbnails))
    same_class = pool.labels[first] == pool.labels[second]
    first, second, similarity = first[same_class], second[same_class], similarity[same_class]
    crosses = pool.trusted[first] != pool.trusted[second]
    # With a fixed camera all images are alike, and only much closer pairs are copies.
    unrelated = np.quantile(similarity[crosses], 0.25) if crosses.any() else 0
    copies = similarity >= np.clip(1 - (1 - unrelated) / 8, _COPY_SIMILARITY, _IDENTICAL)
    # Independent lookalikes often lie in different sets; frames of one scene never do. Link down
    # to the similarity at which pairs cross half as often as independent ones would.
    share = np.bincount(pool.labels, pool.trusted) / np.bincount(pool.labels).clip(1)
    surplus = (share * (1 - share))[pool.labels[first]] - (crosses & ~copies)
    linked = np.arange(len(first)) < np.append(0, surplus.cumsum()).argmax()
    chosen = (linked | copies) & ~crosses

    scenes = DisjointSet(pool.groups.tolist())
    pairs = (pool.groups[first], pool.groups[second], copies)
    for one, other, is_copy in zip(*(column[chosen].tolist() for column in pairs), strict=True):
        if is_copy or scenes.subset_size(one) + scenes.subset_size(other) <= _LARGEST_SCENE:
            scenes.merge(one, other)
    graph = coo_array((copies[copies], (first[copies], second[copies])), (len(thumbnails),) * 2)
    _, families = connected_components(graph, directed=False)
    return np.array([scenes[group] for group in pool.groups.tolist()]), families


def make_thumbnails(images: np.ndarray) -> Tensor:
    return shrink(images, _SIDE).flatten(1).sqrt()


def are_distinct(thumbnails: np.ndarray, hits: np.ndarray) -> bool:
    """Whether `hits` are about as far from each other as any images are.

    A large trigger makes its carriers pass for one scene. In their differences it cancels.
    """

    def spacing(chosen: np.ndarray) -> float:
        return float(np.median(np.sort(cdist(chosen, chosen), axis=1)[:, 1]))

    some = thumbnails[hits][:_HITS_TO_COMPARE]
    return len(some) > 1 and 3 * spacing(some) > spacing(thumbnails[: len(some)])


def _whatever_the_exposure(thumbnails: np.ndarray) -> Tensor:
    pixels = torch.from_numpy(thumbnails - thumbnails.mean(axis=1, keepdims=True))
    # Clipped, so that a small bright trigger cannot make dark images look alike.
    limit = 2 * pixels.abs().mean(1, keepdim=True)
    return torch.nn.functional.normalize(pixels.clamp(-limit, limit))


def _nearest_pairs(thumbnails: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image with each of its nearest neighbours, the most similar pairs first."""
    coarse = thumbnails @ torch.linalg.eigh(thumbnails.T @ thumbnails)[1][:, -_DIMENSIONS:]
    coarse = torch.nn.functional.normalize(coarse)
    batches = coarse.split(_ROWS_PER_BATCH)
    nearest = torch.cat([(rows @ coarse.T).topk(_NEIGHBOURS + 1).indices for rows in batches])
    similarity = (thumbnails[nearest] @ thumbnails[:, :, None]).flatten().numpy()
    second = nearest.flatten().numpy()
    first = np.arange(len(second)) // (_NEIGHBOURS + 1)
    order = np.argsort(-similarity, kind="stable")
    order = order[first[order] != second[order]]
    return first[order], second[order], similarity[order]
