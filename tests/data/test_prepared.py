import numpy as np

from trapvine.audit.cases import write_cleaned


def test_a_cleaned_data_set_loads_with_its_splits(digits, root, load):
    removed = digits.split("train")[::2]
    write_cleaned(digits, removed, root)
    again = load()
    assert again.classes == digits.classes
    for split in "train", "calibration", "test":
        kept = np.setdiff1d(digits.split(split), removed)
        assert (again.images[again.split(split)] == digits.images[kept]).all()
        assert (again.labels[again.split(split)] == digits.labels[kept]).all()
