"""The audit of a data set: search the pooled images for triggers, then test what turns up.

The searches do not know which set an image came from. So under the null their hits fall on the
two sets at random, however hard they looked, and no image is lost to a hold-out.
"""

import numpy as np

from trapvine.audit.dataset.directions import find_directions
from trapvine.audit.dataset.latent import find_unlikely
from trapvine.audit.dataset.pool import Pool, Sample
from trapvine.audit.dataset.portrait import affected_classes, picture
from trapvine.audit.dataset.selection import choose_triggers, rank
from trapvine.audit.dataset.stamps import find_stamps
from trapvine.audit.dataset.verdict import Judge
from trapvine.audit.finding import DatasetFinding
from trapvine.core.seeds import derive_seed

__all__ = ["SHARES", "Sample", "audit_dataset"]

# Each kind of evidence, and its share of the chance of a false alarm.
SHARES = {"vine": 0.1, "stamp": 0.3, "local": 0.2, "global": 0.2, "periodic": 0.2}


def audit_dataset(suspect: Sample, trusted: Sample, class_count: int, seed: int) -> DatasetFinding:
    """Test whether, class by class, `suspect` is drawn from the same source as `trusted`."""
    pool = Pool.mix(suspect, trusted, class_count, derive_seed(seed, "pool"))
    searches = {
        "vine": find_unlikely(pool, class_count, derive_seed(seed, "vine")),
        "stamp": find_stamps(pool),
        **find_directions(pool, derive_seed(seed, "directions")),
    }
    judge, everything = Judge(pool), np.ones(len(pool.labels), bool)
    outcomes = {kind: judge.best(found, everything) for kind, found in searches.items() if found}
    evidence = dict.fromkeys(SHARES, 1.0) | {kind: o.p_value for kind, o in outcomes.items()}
    p_value = min(1.0, *(evidence[kind] / share for kind, share in SHARES.items()))

    triggers = choose_triggers(pool, judge, searches, outcomes)
    hits = np.any([trigger.hits for trigger in triggers], axis=0)
    return DatasetFinding(
        p_value,
        evidence,
        *picture(pool, triggers[0]),
        *affected_classes(pool, hits, class_count),
        *rank(suspect, pool, triggers),
    )
