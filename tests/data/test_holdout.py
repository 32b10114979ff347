"""Folds keep units whole, and in time order they look only back."""

import numpy as np
import pytest

from convfor.data.holdout import Holdout


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("count", [2, 3, 7, 60])
def test_a_partition_holds_out_each_unit_whole_and_once(in_order, count):
    units = np.repeat(np.arange(count), 1 + np.arange(count) % 3)
    holdout = Holdout(units, in_order)
    partition = holdout.partition(5)
    assert sorted(np.concatenate([test for _, test in partition])) == list(range(len(units)))
    assert not any(set(units[train]) & set(units[test]) for train, test in partition)
    assert not in_order or all(train.max() < test.min() for train, test in holdout.folds(5))


def test_rows_that_share_any_label_are_tied():
    holdout = Holdout.tying(np.array([5, 5, 1, 2, 3]), np.array(list("abbcd")))
    assert holdout.codes.tolist() == [0, 0, 0, 1, 2]


@pytest.mark.parametrize("count", [10, 60])
def test_the_seed_shuffles_groups(count):
    holdout = Holdout(np.repeat(np.arange(count), 3))
    assert set(holdout.folds(5, 0)[0][1]) != set(holdout.folds(5, 1)[0][1])
