"""Wrong labels that content alone shows: scattered as noise is, or gathered in one class."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from trapvine.audit.dataset.content import Content

_FEWEST_STRAYS = 20


def label_noise(content: Content) -> Tensor:
    """The images of whose class the classifier is surest, where their label says otherwise.

    Its own errors grow as it gets less sure, and wrong labels do not. Unless the disagreement is
    that level, no image is marked.
    """
    # With the classes' shares added back: likelier than usual does not make a rare class likely.
    _, sureness, margins = _predictions(content, one_hot(content.labels).float().mean(0))
    wrong = margins < 0
    surest, sure = (sureness > sureness.quantile(share) for share in (0.9, 0.7))
    first, second = (float(wrong[part].float().mean()) for part in (surest, sure & ~surest))
    return wrong & sure & (first >= 0.03 and second <= min(1.5 * first, 0.2))


def label_sink(content: Content) -> Tensor:
    """The plainly mislabelled images of a class that takes far more of them than any other does.

    Any dirty-label attack leaves this trace, however faint its trigger. Two classes that look
    alike do not, so the most common mistake in each class is not counted.
    """
    labels, (predicted, _, margins) = content.labels, _predictions(content)
    wrong = margins < margins.quantile(0.05).clamp_max(0)
    confusion = (one_hot(labels) * wrong[:, None]).T.float() @ one_hot(
        predicted, content.scores.shape[1]
    ).float()
    strays = confusion.sum(1) - confusion.amax(1)
    own = labels == (sink := strays.argmax())
    most, next_most = torch.cat([strays, strays[:1] * 0]).topk(2).values
    elsewhere = (strays.sum() - strays[sink]) / (~own).sum()
    found = most >= _FEWEST_STRAYS and most >= 3 * next_most and most / own.sum() >= 3 * elsewhere
    return wrong & own & found


def _predictions(content: Content, prior: Tensor | float = 0) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's likeliest class, how far that is ahead, and how far its label is behind it."""
    scores, labelled = content.scores + prior, content.labelled
    is_class = (one_hot(content.labels) * labelled[:, None]).any(0)
    best = torch.cat([scores.where(is_class, -1), scores[:, :1] * 0 - 1], 1).topk(2)
    margins = scores.gather(1, content.labels[:, None])[:, 0] - best.values[:, 0]
    sureness = best.values[:, 0] - best.values[:, 1]
    predicted = best.indices[:, 0].where(labelled, content.labels)
    return predicted, sureness.where(labelled, 0), margins.where(labelled, 0)
