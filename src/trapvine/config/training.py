"""Settings of the one training loop."""

from typing import Annotated, Literal

from pydantic import Field

from trapvine.config.base import Count, Number, Positive, Settings


class Training(Settings):
    epochs: Count = 30
    """Passes over the training split."""
    batch_size: Count = 512
    """Images in a step."""
    learning_rate: Positive = 1e-3
    """AdamW's peak rate."""
    weight_decay: Annotated[Number, Field(ge=0)] = 0
    """AdamW's decay; 0 is plain Adam."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` orthogonalises the convolutions' steps, at five times the rate."""
    schedule: Literal["constant", "cosine"] = "constant"
    """`cosine` warms up over the first 5% of the steps, then falls to zero."""
