"""Find exact and near copies: images that were saved again, resized, blurred or dimmed.

Each image gets a short descriptor that those changes hardly move. Two images are near copies if
their descriptors are much closer to each other than to their other neighbours, as in Lowe's ratio
test. No fixed distance would do: two different handwritten ones are closer than a photo is to its
own JPEG.
"""

import functools
import hashlib
from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_FREQUENCIES = 9
_RADII = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES), np.float32)).ravel()
_KEPT = (_RADII > 0) & (_RADII < _FREQUENCIES)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_UNIT = 2**14  # descriptors are stored as 16-bit integers, to save memory
_MEAN_SQUARED_FREQUENCY = 0.3
# A fainter (in grey levels) or smaller image shows too little, and has only exact copies.
_FAINTEST_PATTERN, _SMALLEST_SIDE = 0.05, 8

# Descriptors have length 1, and these are Euclidean distances between them.
_FARTHEST_COPY = 0.5
_NEAR_RANK, _FAR_RANK = 8, 64
_SMALLEST_SHARE, _LARGEST_SHARE = 0.22, 0.45
_LARGEST_GROUP = 64

_TREES, _LEAF_SIZE = 5, 512
_BATCH_VALUES = 2**20

SIGNATURE = np.dtype([("hash", np.uint64), ("descriptor", np.int16, _KEPT.sum())])


def find_copies(images: np.ndarray) -> np.ndarray:
    """A group number for each image (uint8, NCHW), shared by its exact and near copies."""
    step = max(_BATCH_VALUES // int(np.prod(images.shape[1:])), 1)
    batches = [signatures(images[start : start + step]) for start in range(0, len(images), step)]
    return group_copies(np.concatenate([np.empty(0, SIGNATURE), *batches]))


def signatures(images: np.ndarray) -> np.ndarray:
    """One `SIGNATURE` for each image of a batch (uint8, NCHW). Any sizes can be compared."""
    images = np.ascontiguousarray(images)
    result = np.empty(len(images), SIGNATURE)
    result["hash"] = [int.from_bytes(hashlib.sha256(image).digest()[:8]) for image in images]
    result["descriptor"] = np.rint(_descriptors(images) * _UNIT)
    return result


def group_copies(signatures: np.ndarray) -> np.ndarray:
    """As `find_copies`, from the images' signatures."""
    _, firsts, exact = np.unique(signatures["hash"], return_index=True, return_inverse=True)
    patterned = np.intersect1d(firsts, np.flatnonzero(signatures["descriptor"].any(axis=1)))
    first, second, distance = _near_pairs(signatures["descriptor"], patterned)
    first, second = exact[first], exact[second]
    while True:
        groups = connect(len(firsts), first, second)
        # Copies of one image are few. A larger group is a chain, and loses its weakest links.
        chained = (np.bincount(groups) > _LARGEST_GROUP)[groups[first]]
        if not chained.any():
            return groups[exact]
        kept = ~chained | (distance < np.quantile(distance[chained], 0.75))
        first, second, distance = first[kept], second[kept], distance[kept]


def connect(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the connected components of `count` nodes, where `first[i]` joins `second[i]`."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _descriptors(images: np.ndarray) -> np.ndarray:
    """The lowest cosine-transform coefficients of the luminance, with length 1 or 0."""
    count, channels, height, width = images.shape
    pixels = images.reshape(count, channels, -1).astype(np.float32)
    grey = _LUMA @ pixels if channels == 3 else pixels[:, 0]
    across = (grey.reshape(-1, width) @ cosine_basis(width).T).reshape(count, height, -1)
    spectrum = (cosine_basis(height) @ across).reshape(count, -1)[:, _KEPT]
    patterned = np.linalg.norm(spectrum, axis=1) > _FAINTEST_PATTERN
    patterned &= min(height, width) >= _SMALLEST_SIDE
    # Low frequencies dominate every photo, so higher ones get more weight.
    sharpened = _equally_sharp(spectrum[patterned] * np.sqrt(_RADII[_KEPT]))
    descriptors = np.zeros_like(spectrum)
    descriptors[patterned] = sharpened / np.linalg.norm(sharpened, axis=1, keepdims=True)
    return descriptors


@functools.lru_cache(1024)
def cosine_basis(size: int) -> np.ndarray:
    """One row for each low frequency, scaled so that the size does not change a coefficient."""
    basis = np.cos(np.pi / size * np.outer(np.arange(_FREQUENCIES), np.arange(size) + 0.5)) / size
    basis[0] /= np.sqrt(2)
    basis[size:] = 0  # a small image has no higher frequencies
    return basis.astype(np.float32)


def _equally_sharp(spectrum: np.ndarray) -> np.ndarray:
    """Undo blur, which multiplies frequency f by exp(-b f²), by Newton's method on b."""
    squared = (_RADII[_KEPT] / _FREQUENCIES) ** 2
    gain = np.zeros((len(spectrum), 1), np.float32)
    for _ in range(4):
        power = (spectrum * np.exp(gain * squared)) ** 2
        power /= power.sum(axis=1, keepdims=True)
        mean = power @ squared
        slope = 2 * np.maximum(power @ squared**2 - mean**2, 1e-6)
        step = np.clip((_MEAN_SQUARED_FREQUENCY - mean) / slope, -1, 1)
        gain = np.clip(gain + step[:, None], -3, 3)
    return spectrum * np.exp(gain * squared)


def _near_pairs(points: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs that lie within each other's reach, and their distances."""
    reach = np.full(len(points), _FARTHEST_COPY, np.float32)
    found = [(np.empty(0, int), np.empty(0, int), np.empty(0, np.float32))]
    generator = np.random.default_rng(0)
    for _ in range(_TREES if len(among) > _LEAF_SIZE else int(len(among) > 2)):
        for leaf in _leaves(points, among, generator):
            members = points[leaf].astype(np.float32)
            lengths = np.einsum("ij,ij->i", members, members)
            members /= np.sqrt(lengths)[:, None]
            cosines = members @ members.T.copy()
            np.fill_diagonal(cosines, -1)
            close = np.flatnonzero(cosines.max(axis=1) > 1 - _FARTHEST_COPY**2 / 2)
            cosines = cosines[close]
            # A leaf may lack some neighbours, so the smallest reach in any tree counts.
            own = reach[leaf[close]] = np.minimum(reach[leaf[close]], _reach(cosines))
            rows, columns = np.nonzero(cosines > 1 - own[:, None] ** 2 / 2)
            once = close[rows] < columns
            rows, columns = rows[once], columns[once]
            found.append((leaf[close[rows]], leaf[columns], _distance(cosines[rows, columns])))
    first, second, distance = map(np.concatenate, zip(*found, strict=True))
    kept = distance < np.minimum(reach[first], reach[second])
    return first[kept], second[kept], distance[kept]


def _reach(cosines: np.ndarray) -> np.ndarray:
    """How far a copy of each row's image may lie, given its cosines to all of its leaf.

    That is a share of the distance to a near neighbour, and a smaller share where different images
    are alike. If even that neighbour is a copy, a far one takes its place.
    """
    ranked = np.sort(cosines, axis=1)
    most = max(ranked.shape[1] // 2, 2)
    near, far = (_distance(ranked[:, -min(rank, most)]) for rank in (_NEAR_RANK, _FAR_RANK))
    share = np.clip(_LARGEST_SHARE * near**2, _SMALLEST_SHARE, _LARGEST_SHARE)
    return np.where(near < _SMALLEST_SHARE * far, _SMALLEST_SHARE * far, share * near)


def _distance(cosines: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(2 - 2 * cosines, 0))


def _leaves(
    points: np.ndarray, members: np.ndarray, generator: np.random.Generator
) -> Iterator[np.ndarray]:
    """The leaves of a random projection tree: small sets that seldom part two close points."""
    if len(members) <= _LEAF_SIZE:
        yield np.sort(members)
        return
    sample = points[generator.choice(members, 32)].astype(np.float32)
    sample -= sample.mean(axis=0)
    # A random direction, drawn towards those in which the points differ most.
    direction = generator.standard_normal(32, np.float32) @ sample @ sample.T @ sample
    chunks = np.array_split(members, len(members) // 8192 + 1)
    heights = np.concatenate([points[chunk].astype(np.float32) @ direction for chunk in chunks])
    for half in np.array_split(members[np.argsort(heights)], 2):
        yield from _leaves(points, half, generator)
