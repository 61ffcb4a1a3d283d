"""Find candidates: sets of images that share some pattern which the other images lack.

A set is a column of zeros and ones. From a seed, the search fits a linear detector of the set and
takes the images that score highest as the next set, until it settles. An image never has a say in
its own score, so chance likenesses do not build up.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from trapvine.audit.dataset.content import Content
from trapvine.audit.dataset.ridge import Ridge, gram_matrix

FEWEST_MEMBERS = 8
# A larger class is seeded a part at a time, which bounds the size of its Gram matrix.
_MOST_ROWS = 6000
_CANDIDATES_PER_SPACE, _GUIDED = 20, 3
_SAME_SET = 0.7


def find_candidates(
    spaces: Sequence[Ridge], content: Content, hints: Tensor, generator: torch.Generator
) -> Tensor:
    """Sets within one class, and sets over all classes. `hints` has columns of likely carriers."""
    labels, within, across = content.labels, [], []
    for space in spaces:
        best = labels.new_zeros((len(labels), 0), dtype=torch.float)
        for rows in _parts(labels, generator):
            seeds = _seeds(space.rows[rows], hints[rows], generator)
            settled = _settle(partial(space.left_out, among=rows), seeds, 8)
            sets = best.new_zeros(len(labels), settled.shape[1])
            sets[rows] = settled
            best = torch.cat([best, _distinct(sets)], 1)
            if best.shape[1] > 16 * _CANDIDATES_PER_SPACE:
                best = _most_promising(space, best, content)
        best = _most_promising(space, best, content)
        within.append(best)
        across.append(_settle(space.left_out, best, 3))
    sets = _distinct(torch.cat(within, 1))
    own_class = (labels[:, None] == majority(sets, labels)).float()

    def joint(sets: Tensor) -> Tensor:
        return joint_scores(spaces, sets)

    in_class = _distinct(_settle(lambda sets: joint(sets).where(own_class > 0, -1e3), sets, 2))
    # A pattern may show only once the spaces are joined, and yet reach into other classes.
    spread = _settle(joint, in_class, 2)
    anywhere = _settle(joint, _distinct(torch.cat([*across, spread], 1)), 2)
    return torch.cat([in_class, _distinct(anywhere)], 1)


def guided_search(spaces: Sequence[Ridge], content: Content) -> tuple[Tensor, Tensor]:
    """Sets within one class, sought with the help of wrong labels, and each image's score for them.

    A faint pattern is easily lost among a class's stronger ones, unless labels point the way.
    """
    labels, fit = content.labels, content.label_fit(content.scores)
    classes = one_hot(labels).float()
    classes = classes[:, classes.sum(0) > 2 * FEWEST_MEMBERS]
    doubt = -fit[:, None] / (fit.std() + 1e-6)

    def in_class(scores: Tensor) -> Tensor:
        return (scores - moments(scores, classes)[0]).where(classes > 0, -1e3)

    def top(scores: Tensor, counts: Tensor) -> Tensor:
        return (in_class(scores).argsort(0, descending=True).argsort(0) < counts).float()

    sets = top(doubt, (classes.sum(0) / 12).clamp_min(FEWEST_MEMBERS))
    sets = _settle(lambda sets: in_class(joint_scores(spaces, sets) + doubt), sets, 5)
    # The members are chosen by the pattern alone, so that their labels are still evidence.
    scores = joint_scores(spaces, sets)
    sets = top(scores, sets.sum(0))
    best = ((doubt * sets).sum(0) / sets.sum(0).sqrt()).argsort(descending=True)[:_GUIDED]
    return sets[:, best], scores[:, best]


def majority(sets: Tensor, labels: Tensor) -> Tensor:
    """The most common label in each set."""
    return (
        sets.new_zeros(int(labels.max()) + 1, sets.shape[1]).index_add_(0, labels, sets).argmax(0)
    )


def joint_scores(spaces: Sequence[Ridge], sets: Tensor) -> Tensor:
    """The spaces' scores, each weighted by how well it tells the set apart, and standardised."""
    total = torch.zeros_like(sets)
    for scores in (standardised(space.left_out(sets), sets) for space in spaces):
        total += scores * moments(scores, sets)[0].relu()
    return standardised(total, sets)


def standardised(scores: Tensor, sets: Tensor) -> Tensor:
    """With mean 0 and deviation 1 outside each set. The mean inside it is then its separation."""
    mean, deviation = moments(scores, 1 - sets)
    return (scores - mean) / deviation


def moments(scores: Tensor, sets: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation inside each set."""
    count = sets.sum(0).clamp_min(1)
    mean = (scores * sets).sum(0) / count
    return mean, (((scores - mean).square() * sets).sum(0) / count + 1e-12).sqrt()


def _parts(labels: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    """Each class, and a sample of all classes for a pattern that is tied to none."""
    order = torch.randperm(len(labels), generator=generator).to(labels.device)
    yield order[: np.clip(len(labels) // 4, _MOST_ROWS // 3, _MOST_ROWS)]
    for label in labels.unique():
        rows = order[labels[order] == label]
        if len(rows) > FEWEST_MEMBERS:
            yield from rows.tensor_split(-(-len(rows) // _MOST_ROWS))


def _seeds(rows: Tensor, hints: Tensor, generator: torch.Generator) -> Tensor:
    """The ends of the main axes, the most typical images, the closest cliques, and the hints."""
    gram = gram_matrix(rows).fill_diagonal_(0)
    axes = torch.randn(len(rows), 6, generator=generator).to(rows.device)
    for _ in range(12):
        axes = torch.linalg.qr((axes.T @ gram @ gram).T).Q
    broad = torch.cat([axes[:, :4], -axes[:, :4], gram.mean(1, keepdim=True), hints], 1)
    closest = gram.topk(FEWEST_MEMBERS - 2)
    # Cliques in a row would be one clique seen from each of its members.
    closeness, cliques = closest.values.sum(1), []
    for _ in range(6):
        cliques.append(at := closeness.argmax())
        closeness[gram[at] > gram[at].topk(FEWEST_MEMBERS - 2).values[-1] / 2] = closeness[
            at
        ] = -1e9
    narrow = torch.cat([gram[:, torch.stack(cliques)], hints], 1)
    return torch.cat(
        [_top(broad, max(FEWEST_MEMBERS, len(rows) // 12)), _top(narrow, FEWEST_MEMBERS)], 1
    )


def _top(scores: Tensor, count: int) -> Tensor:
    return torch.zeros_like(scores).scatter_(0, scores.topk(count, dim=0).indices, 1.0)


def _settle(score: Callable[[Tensor], Tensor], sets: Tensor, rounds: int) -> Tensor:
    sizes = torch.arange(1, len(sets) + 1, device=sets.device)[:, None]
    for _ in range(rounds):
        ordered, order = score(sets).sort(0, descending=True)
        # The likeliest size, were the members' scores shifted from 0. A set may double in a round.
        evidence = ordered.cumsum(0) / sizes.sqrt()
        allowed = (sizes >= FEWEST_MEMBERS) & (sizes <= 2 * sets.sum(0) + 8)
        size = evidence.where(allowed, -torch.inf).argmax(0) + 1
        sets = torch.zeros_like(sets).scatter_(0, order, (sizes <= size).float())
    return sets


def _most_promising(space: Ridge, sets: Tensor, content: Content) -> Tensor:
    """The best by each of four merits in turn, since no one of them suits every trigger."""
    scores, labels = standardised(space.left_out(sets), sets), content.labels
    separation, _ = moments(scores, sets)
    peers = (labels[:, None] == majority(sets, labels)) * (1 - sets)
    peer_mean, peer_deviation = moments(scores, peers)
    varied, size = 1 - content.clustering(sets), sets.sum(0)
    merits = torch.stack(
        [
            separation * (varied + 0.1),
            separation * size.sqrt() * (varied + 0.2),
            separation * size.sqrt(),
            # Where each class is a pattern of its own, a trigger splits its class in two.
            (separation - peer_mean)
            / peer_deviation.clamp_min(1)
            * size.minimum(peers.sum(0)).sqrt(),
        ],
        1,
    )
    order = merits.argsort(0, descending=True).flatten().tolist()
    return _distinct(sets[:, list(dict.fromkeys(order))])[:, :_CANDIDATES_PER_SPACE]


def _distinct(sets: Tensor) -> Tensor:
    """Without the sets that nearly repeat an earlier one."""
    shared = (sets.T @ sets).cpu().numpy()
    size = shared.diagonal()
    same = shared > _SAME_SET * (size[:, None] + size - shared)
    kept: list[int] = []
    for column in range(len(size)):
        if not np.any(same[column, kept]):
            kept.append(column)
    return sets[:, kept]
