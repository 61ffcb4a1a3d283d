"""Settings of one data set."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import PydanticCustomError

from trapvine.config.base import Count, Settings, Share

MAX_SIDE = 512
CALIBRATION_SHARE = 0.1

Side = Annotated[Count, Field(le=MAX_SIDE)]


def _square(size: Any) -> Any:
    return size if isinstance(size, list | tuple) else (size, size)


class ModelInput(NamedTuple):
    """How a supplied model's own library brings an image to its size."""

    size: tuple[int, int]
    short_side: int | None = None
    """Resize the shorter side to this and crop the centre. None stretches."""
    resample: str = "bilinear"
    """Or "bicubic"."""


class DataSource(Settings):
    path: str | None = None
    """A folder or file; its layout is recognised. Empty downloads a built-in data set."""
    size: Annotated[tuple[Side, Side], BeforeValidator(_square)] | None = None
    """A side, or `[height, width]`. Empty keeps a uniform size up to 128, and otherwise is 64."""
    fit: Literal["stretch", "crop"] = "stretch"
    """How an image of other proportions gets a square `size`. `crop` keeps its centre."""
    channels: Literal[1, 3] | None = None
    """Greyscale or RGB. Empty means 1 if every image is greyscale."""
    calibration: Share | None = None
    """Share of the source's training images that set thresholds. Empty is 0.1, up to 5,000."""
    test: Share = 0.2
    """Share of the source's training images to test on, if it has no test or validation split."""
    limit: Count | None = None
    """Use at most this many images from each split of the source, in its class proportions."""
    group: str | None = None
    """A column or npz key. Images that share its value stay in one split, as copies always do."""
    image_column: str | None = None
    """The column or npz key of the images or their file names, if it has an unusual name."""
    label_column: str | None = None
    """The column or npz key of the labels, if it has an unusual name."""

    @model_validator(mode="after")
    def _leave_training_images(self) -> Self:
        calibration = CALIBRATION_SHARE if self.calibration is None else self.calibration
        if calibration + self.test >= 1:
            raise PydanticCustomError(
                "shares", "`calibration` and `test` should add up to less than 1"
            )
        if self.fit == "crop" and not (self.size and self.size[0] == self.size[1]):
            raise ValueError("`fit: crop` needs a square `size`")
        return self
