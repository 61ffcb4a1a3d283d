import numpy as np

from trapvine.audit.kept import write_kept


def test_a_cleaned_data_set_loads_with_its_splits(digits, root, load):
    removed = digits.split("train")[::2]
    # Two audits, each of which removed half of them.
    rows = digits.rows.assign(split=digits.rows["source_split"])
    write_kept(
        digits, [rows.assign(removed=rows.index.isin(removed[at::2])) for at in (0, 1)], root
    )
    again = load()
    assert again.classes == digits.classes
    for split in "train", "calibration", "test":
        kept = np.setdiff1d(digits.split(split), removed)
        assert (again.images[again.split(split)] == digits.images[kept]).all()
        assert (again.labels[again.split(split)] == digits.labels[kept]).all()
