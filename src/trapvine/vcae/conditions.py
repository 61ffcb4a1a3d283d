"""The conditions of the VCAE paper's Table I, and the control that it lacks."""

from typing import NamedTuple


class Condition(NamedTuple):
    autoencoder: str
    sees_poison: bool  # whether the latents come from the poisoned images
    title: str


CONDITIONS = {
    "baseline": Condition("baseline", False, "Baseline"),
    "control": Condition("control", False, "Second clean model"),
    "backdoor": Condition("backdoor", True, "Backdoor"),
    "backdoor_clean": Condition("backdoor", False, "Backdoor, clean data"),
}
AUTOENCODERS = list(dict.fromkeys(condition.autoencoder for condition in CONDITIONS.values()))
