"""What a classifier's logits alone say about an attack. Higher is more suspect."""

from torch import Tensor


def trap_lead(logits: Tensor) -> Tensor:
    """How far the trap class is ahead of the best real class."""
    return logits[:, -1] - logits[:, :-1].amax(1)


def entropy(logits: Tensor) -> Tensor:
    log_probabilities = logits.log_softmax(1)
    return -(log_probabilities.exp() * log_probabilities).sum(1)


def log_entropy(logits: Tensor) -> Tensor:
    """Exact, and with a gradient, even where the entropy itself rounds to 0."""
    ordered = logits.sort(1, descending=True).values
    behind = ordered[:, 1:] - ordered[:, :1]
    odds = behind.exp().sum(1, keepdim=True).clamp_min(1e-12)
    terms = behind + ((1 + odds) * odds.log1p() / odds - behind).log()
    return terms.logsumexp(1) - odds[:, 0].log1p()
