"""What a classifier's logits alone say about an attack. Higher is more suspect."""

from torch import Tensor


def trap_lead(logits: Tensor) -> Tensor:
    """How far the trap class is ahead of the best real class."""
    return logits[:, -1] - logits[:, :-1].amax(1)


def entropy(logits: Tensor) -> Tensor:
    log_probabilities = logits.log_softmax(1)
    return -(log_probabilities.exp() * log_probabilities).sum(1)
