"""One cell of the attack matrix."""

from trapvine.config.base import Settings
from trapvine.config.entries import Mode

# Images that are attacked together. Changing this changes every random start.
CHUNK = 64


class Cell(Settings):
    dataset: str
    model: str
    seed: int
    attack: str
    mode: Mode
    eps: float | None
    # The detector that an adaptive attack is aimed at.
    against: str | None = None
