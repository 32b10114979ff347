"""The splits of a sample into training and held-out curves."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from convfor.data.holdout import Holdout, Split
from convfor.data.rows import group_codes
from convfor.data.sample import Sample
from convfor.numerics import Array, fingerprints
from convfor.tuned.search.replicates import share_errors


def find_twins(sample: Sample) -> Array:
    """For each row, the first row that it is an exact copy of, or else itself.

    Rows are copies only if their input never comes with another curve. If it does, they are
    repeated trials that happened to agree, as counts do.
    """
    twins = _same_inputs(sample)
    tables = [sample.Y] + (
        [] if sample.domain.shared else [*sample.domain.locations.transpose(2, 0, 1)]
    )
    keys = fingerprints(np.nan_to_num(np.hstack(tables), nan=np.pi))
    return np.where(np.isin(twins, twins[keys != keys[twins]]), np.arange(len(twins)), twins)


def holdout_of(sample: Sample, groups: Array | None, in_order: bool) -> Holdout:
    """Groups are held out whole, and no curve is ever predicted from a copy of itself.

    Without ``groups``, rows that repeat an input and share their errors form a group.
    """
    usable, twins = _usable(sample), find_twins(sample)
    if groups is None:
        cells = _same_inputs(sample)
        return Holdout(cells if not in_order and share_errors(sample, cells) else twins, in_order)
    groups = group_codes(groups)
    for labels in ((groups, twins), (groups,)):  # copies may tie all groups together
        if (holdout := Holdout.tying(*labels, in_order=in_order))[usable].count > 1:
            return holdout
    raise ValueError("groups holds a single group, so nothing can be held out.")


@dataclass(frozen=True, eq=False)
class Validation:
    """A holdout, and the splits of it that the user asked for."""

    holdout: Holdout
    usable: Array  # the rows that carry weight
    given: list[Split] | None  # the user's own splits
    count: int
    seed: int

    @classmethod
    def of(
        cls,
        holdout: Holdout,
        sample: Sample,
        cv: object,
        groups: Array | None,
        random_state: object,
    ) -> Validation:
        """A number as ``cv`` means so many of the holdout's own folds."""
        counted = cv is None or isinstance(cv, Integral)
        given = None if counted else _given(cv, sample, groups)
        if not isinstance(seed := random_state or 0, Integral):
            seed = check_random_state(copy.deepcopy(seed)).randint(2**31)
        count = check_cv(cv if counted else None).get_n_splits()
        return cls(holdout, _usable(sample), given, count, int(seed))

    @property
    def possible(self) -> bool:
        """Whether anything can be held out."""
        return self.holdout[self.usable].count > 1

    def splits(self, sample: Sample) -> tuple[list[Split], list[Split]]:
        """The splits that score candidates, and splits that hold out each curve exactly once.

        Rows that masking has emptied change no other row's fold, as if they had not been given.
        """
        kept = _usable(sample) if self.holdout[_usable(sample)].count > 1 else self.usable
        splits, partition = (
            [(kept[train], kept[test]) for train, test in make(self.count, self.seed)]
            for make in (self.holdout[kept].folds, self.holdout[kept].partition)
        )
        if len(emptied := np.setdiff1d(self.usable, kept)):
            partition[-1] = partition[-1][0], np.union1d(partition[-1][1], emptied)
        if self.given is None:
            return splits, partition
        held_out = np.sort(np.concatenate([test for _, test in self.given]))
        complete = np.array_equal(held_out, self.usable) and not self.holdout.in_order
        return self.given, self.given if complete else partition


def _given(cv: object, sample: Sample, groups: Array | None) -> list[Split]:
    """The user's splits that have curves on both sides."""
    rows, usable, twins, splits = np.arange(len(sample.Y)), _usable(sample), find_twins(sample), []
    if groups is not None and {type(group) for group in groups} not in ({str}, {int}, {float}):
        groups = group_codes(groups)  # splitters sort them
    for train, test in check_cv(cv).split(sample.X, sample.Y, groups):
        train, test = np.intersect1d(rows[train], usable), np.intersect1d(rows[test], usable)
        apart = train[np.isin(train, test) | ~np.isin(twins[train], twins[test])]
        if len(train) and len(test):
            splits.append((apart if len(apart) else train, test))
    if not splits:
        raise ValueError("cv gave no split with observed curves on both sides. Pass cv=5.")
    return splits


def _same_inputs(sample: Sample) -> Array:
    """For each row that carries weight, the first such row with its input."""
    usable, rows = _usable(sample), np.arange(len(sample.Y))
    _, first, inputs = np.unique(sample.X[usable], axis=0, return_index=True, return_inverse=True)
    rows[usable] = usable[first][inputs.ravel()]
    return rows


def _usable(sample: Sample) -> Array:
    return np.flatnonzero(sample.mass > 0)
