"""Find frames of one scene by their light and colour alone, where names and order say nothing.

Among independent images, an image's nearest neighbours are seldom each other's. Among frames they
mostly are, and only then are neighbours joined.
"""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from trapvine.data.copies import cosine_basis

_SIDE, _SAMPLED_SIDE = 3, 16
THUMBNAIL_VALUES = 3 * _SIDE**2
_DARK_LEVEL, _BRIGHTNESS_WEIGHT, _COLOUR_WEIGHT = 8, 0.7, 3
_SMALLEST_CLASS, _TESTED_CLASSES, _TESTED_IMAGES = 30, 10, 100
_TESTED_NEIGHBOURS, _JOINED_NEIGHBOURS = 5, 8
# Above that of the same features, shuffled. Photos and digits reach 0.07, GTSRB's frames 0.25.
_EXCESS_CLUSTERING = 0.15
_LARGEST_SHARE, _SMALL_SCENE, _LARGE_SCENE = 1 / 6, 24, 256


def thumbnails(images: np.ndarray) -> np.ndarray:
    """The nine lowest frequencies of each image's log brightness and colour (uint8, NCHW)."""
    count, channels, height, width = images.shape
    sparse = images[..., :: max(height // _SAMPLED_SIDE, 1), :: max(width // _SAMPLED_SIDE, 1)]
    height, width = sparse.shape[2:]
    pixels = np.log(sparse + np.float32(_DARK_LEVEL)).reshape(-1, width)
    across = (pixels @ cosine_basis(width)[:_SIDE].T).reshape(-1, height, _SIDE)
    logs = (cosine_basis(height)[:_SIDE] @ across).reshape(count, channels, -1)
    brightness = logs.mean(axis=1, keepdims=True)
    values = _BRIGHTNESS_WEIGHT * brightness + _COLOUR_WEIGHT * (logs - brightness)
    return np.broadcast_to(values, (count, 3, _SIDE**2)).reshape(count, -1)


def similar_frames(labels: np.ndarray, thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of positions that show one scene, or none if the images look independent."""
    by_class = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum())
    classes = [members for members in by_class if len(members) >= _SMALLEST_CLASS]
    generator = np.random.default_rng(0)
    excess = []
    for number in generator.permutation(len(classes))[:_TESTED_CLASSES]:
        points = _principal_components(thumbnails[classes[number]])
        excess.append(_clustering(points) - _clustering(generator.permuted(points, axis=0)))
    pairs = [np.empty((0, 2), int)]
    if excess and np.mean(excess) > _EXCESS_CLUSTERING:
        pairs += [own[_join(_principal_components(thumbnails[own]))] for own in classes]
    first, second = np.concatenate(pairs).T
    return first, second


def _principal_components(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0, dtype=np.float64)
    return centred @ np.linalg.eigh(centred.T @ centred)[1]


def _clustering(points: np.ndarray) -> float:
    """The share of an image's neighbours' neighbours that are its own neighbours too."""
    tree, ranks = KDTree(points), range(2, _TESTED_NEIGHBOURS + 2)
    near = tree.query(points[:: len(points) // _TESTED_IMAGES + 1], ranks)[1]
    beyond = tree.query(points[near], ranks)[1]
    shared = (beyond[..., None] == near[:, None, None]).any(axis=3).sum(axis=2)
    return float(shared.mean() / (_TESTED_NEIGHBOURS - 1))


def _join(points: np.ndarray) -> np.ndarray:
    """Link neighbours, the closest first, unless their scene would grow too large to hold out."""
    distances, near = KDTree(points).query(points, range(2, _JOINED_NEIGHBOURS + 2), eps=0.5)
    spacing = distances[:, _TESTED_NEIGHBOURS - 1] + 1e-9
    order = np.argsort(distances**2 / (spacing[:, None] * spacing[near]), axis=None)
    count = len(points)
    largest = np.clip(_LARGEST_SHARE * count, min(_SMALL_SCENE, count // 3), _LARGE_SCENE)
    scenes, links = DisjointSet(range(count)), []
    for pair in zip((order // _JOINED_NEIGHBOURS).tolist(), near.flat[order].tolist(), strict=True):
        if sum(map(scenes.subset_size, pair)) <= largest and scenes.merge(*pair):
            links.append(pair)
    return np.array(links, int).reshape(-1, 2)
