"""The claim that a candidate is a trigger, and the reasons that a user is given for it."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from trapvine.audit.dataset.candidate import Candidate, Certainty
from trapvine.audit.dataset.removal import removal_scores

MISLABELLED = "shares a pattern with other images that do not look like their label"
FIXED = "bears a fixed pattern that unrelated images share"
UNEXPLAINED = (
    "shares a pattern that is rare in other classes, and that its content does not explain"
)
RELABELLED = "looks like one of many other classes, and has this one label"
LEFT_BEHIND = "has the label of a backdoor's target, and looks like another class"
DOUBTFUL = "shares a pattern with other images that fit their label poorly"


@dataclass(frozen=True)
class Hypothesis:
    candidate: Candidate
    # The images that are poison if they bear the pattern. In other classes, they are covers.
    scope: Tensor
    reason: str
    certainty: Certainty

    @property
    def has_dirty_target(self) -> bool:
        """Whether poison was surely relabelled as the candidate's class."""
        return self.reason == MISLABELLED and not self.scope.all()

    @cached_property
    def scores(self) -> Tensor:
        """Above 1 for each image to remove, and 0 outside the scope."""
        return removal_scores(self.candidate, self.scope, self.reason not in (FIXED, UNEXPLAINED))
