"""The images that an audit is given, which need not fit in memory or share a size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trapvine.data.images import Shape, read_image

UNLABELLED = -1


@dataclass(frozen=True)
class ImageSet:
    # Yields the images (uint8, CHW) at rising positions.
    stream: Callable[[np.ndarray], Iterator[np.ndarray]]
    # Positions in `classes`, or `UNLABELLED`.
    labels: np.ndarray
    classes: list[str]
    # A number shared by images that are known to be copies of one scene.
    groups: np.ndarray

    @classmethod
    def of_arrays(
        cls,
        images: np.ndarray,
        labels: np.ndarray,
        classes: Sequence[str],
        groups: np.ndarray | None = None,
    ) -> "ImageSet":
        """`images` is uint8 and NCHW."""
        images = np.asarray(images)  # a memory map's own indexing is slower
        return cls(
            lambda positions: (images[position] for position in positions),
            labels.astype(np.int64),
            list(classes),
            np.arange(len(images)) if groups is None else groups,
        )

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def shapes(self) -> np.ndarray:
        """Each image's channels, height and width. Finding them reads every image."""
        return np.array([image.shape for image in self.stream(np.arange(len(self)))], np.int32)

    @cached_property
    def usual_shape(self) -> Shape:
        """The most common height and width, in colour if any image is."""
        sizes, counts = np.unique(self.shapes[:, 1:], axis=0, return_counts=True)
        height, width = sizes[counts.argmax()].tolist()
        return int(self.shapes[:, 0].max()), height, width

    def resized(self, shape: Shape) -> "ImageSet":
        def stream(positions: np.ndarray) -> Iterator[np.ndarray]:
            return (read_image(image.transpose(1, 2, 0), shape) for image in self.stream(positions))

        return replace(self, stream=stream)

    def subset(self, kept: np.ndarray) -> "ImageSet":
        """The images at the rising positions `kept`."""
        if len(kept) == len(self):  # which keeps its shapes
            return self
        return ImageSet(
            lambda positions: self.stream(kept[positions]),
            self.labels[kept],
            self.classes,
            self.groups[kept],
        )

    def joined(self, other: "ImageSet") -> "ImageSet":
        """These images and then `other`'s. Classes are matched by name."""
        classes = list(dict.fromkeys([*self.classes, *other.classes]))
        numbers = np.array([*map(classes.index, other.classes), UNLABELLED])

        def stream(positions: np.ndarray) -> Iterator[np.ndarray]:
            yield from self.stream(positions[positions < len(self)])
            yield from other.stream(positions[positions >= len(self)] - len(self))

        return ImageSet(
            stream,
            np.concatenate([self.labels, numbers[other.labels]]),
            classes,
            np.concatenate([2 * self.groups, 2 * other.groups + 1]),
        )
