"""Which audits stand between a data set and training."""

import dataclasses

import pytest

from trapvine import TrapvineError
from trapvine.audit.kept import require_every_class
from trapvine.config.study import Study
from trapvine.workflow.lineage import Lineage

CASES = {
    "first": {"suspect": "theirs", "trusted": "mine"},
    "second": {"suspect": "theirs", "trusted": "digits"},
    "drill": {"suspect": "mine", "trusted": "mine", "poison": "paper"},
}


def lineage(*run):
    datasets = {
        "theirs": {"path": "a"},
        "mine": {"path": "b"},
        "clean": {"path": "results/audit/first/cleaned"},
    }
    return Lineage(Study(datasets=datasets, audit={"run": run, "cases": CASES}))


@pytest.mark.parametrize(
    ("run", "dataset", "folder", "cases"),
    [
        ([], "theirs", "data/theirs", []),
        (["first", "drill"], "theirs", "audit/first/cleaned", ["first"]),
        (["first", "drill"], "mine", "data/mine", []),
        (["second", "first"], "theirs", "audited/theirs/kept", ["first", "second"]),
        ([], "clean", "data/clean", ["first"]),
    ],
)
def test_the_folder_to_train_on(run, dataset, folder, cases):
    assert lineage(*run).kept(dataset) == f"results/{folder}"
    assert lineage(*run).cases(dataset) == cases


def without(data, removed):
    return dataclasses.replace(data, rows=data.rows.drop(data.rows.index[removed]))


def test_an_audit_reads_the_users_own_files_but_a_drill_cannot():
    assert lineage().audited_sources("first").keys() == {"suspect", "trusted"}
    assert lineage().audited_sources("second")["suspect"].path == "a"
    assert lineage().audited_sources("drill") == {}


def test_an_emptied_class_stops_training(digits):
    train = digits.split("train")
    threes = train[digits.labels[train] == 3]
    require_every_class(digits, without(digits, threes[1:]), ["vendor"])
    with pytest.raises(TrapvineError, match=r"audit vendor removed every .* class '3'"):
        require_every_class(digits, without(digits, threes), ["vendor"])
