"""What a classifier's logits alone say about an attack. Higher is more suspect."""

from torch import Tensor


def real_prediction(logits: Tensor, classes: int) -> Tensor:
    """The best of the real classes, even where the trap class wins."""
    return logits[:, :classes].argmax(1)


def trap_margin(logits: Tensor) -> Tensor:
    """The trap's logit less the highest real one."""
    return logits[:, -1] - logits[:, :-1].amax(1)


def entropy(logits: Tensor) -> Tensor:
    log_probabilities = logits.log_softmax(1)
    return -(log_probabilities.exp() * log_probabilities).sum(1)


def log_entropy(logits: Tensor) -> Tensor:
    """Exact, and with a gradient, even where the entropy itself rounds to 0."""
    ordered = logits.sort(1, descending=True).values
    gaps = ordered[:, 1:] - ordered[:, :1]
    odds = gaps.exp().sum(1, keepdim=True).clamp_min(1e-12)
    terms = gaps + ((1 + odds) * odds.log1p() / odds - gaps).log()
    return terms.logsumexp(1) - odds[:, 0].log1p()
