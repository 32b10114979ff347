"""Which rows are held out together, and the splits into training and held-out curves."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from convfor.data.holdout import Holdout, Split
from convfor.data.rows import group_codes
from convfor.data.sample import Sample
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.numerics import Array, fingerprints, scattered
from convfor.tuned.search.closed_form import Subsample
from convfor.tuned.search.evidence import KernelFamily

_MANY = 10  # the factors of a designed experiment have fewer levels
_MOST_CELLS = 75  # so many distinct inputs are tested for shared errors,
_MOST_REPEATS = 4  # with so many rows of each
_SHARED = 2.5  # the error between cells over that within; independent rows give a little over 1


def find_duplicates(sample: Sample) -> Array:
    """For each row, the first row that it is an exact copy of, or else itself.

    Rows are copies only if their input never comes with another curve. If it does, they are
    repeated trials that happened to agree, as counts do.
    """
    firsts = _same_inputs(sample)
    coordinates = [] if sample.domain.shared else list(sample.domain.locations.transpose(2, 0, 1))
    keys = fingerprints(np.nan_to_num(np.hstack([sample.Y, *coordinates]), nan=np.pi))
    trials = np.isin(firsts, firsts[keys != keys[firsts]])
    return np.where(trials, np.arange(len(firsts)), firsts)


def holdout_of(sample: Sample, groups: Array | None, in_order: bool) -> Holdout:
    """Groups are held out whole, and no curve is ever predicted from a copy of itself.

    Without ``groups``, rows that repeat an input and share their errors form a group.
    """
    duplicates = find_duplicates(sample)
    if groups is None:
        cells = _same_inputs(sample)
        grouped = not in_order and _share_errors(sample, cells)
        return Holdout(cells if grouped else duplicates, in_order)
    groups = group_codes(groups)
    for labels in ((groups, duplicates), (groups,)):  # copies may tie all groups together
        holdout = Holdout.tying(*labels, in_order=in_order)
        if holdout[_usable(sample)].count > 1:
            return holdout
    raise ValueError("groups holds a single group, so nothing can be held out.")


@dataclass(frozen=True, eq=False)
class Validation:
    """A holdout, and the splits of it that the user asked for."""

    holdout: Holdout
    usable: Array  # the rows that carry weight
    given: list[Split] | None  # the user's splits
    count: int
    seed: int
    shuffled: bool  # candidates are scored on shuffled folds, even if the holdout is in time order

    @classmethod
    def of(
        cls,
        holdout: Holdout,
        sample: Sample,
        cv: object,
        groups: Array | None,
        random_state: object,
        shuffled: bool = False,
    ) -> Validation:
        """Read ``cv``. A number means so many of the holdout's folds."""
        counted = cv is None or isinstance(cv, Integral)
        given = None if counted else _given_splits(cv, sample, groups)
        seed = random_state or 0
        if not isinstance(seed, Integral):  # draw from a copy, so that a second fit is the same
            seed = check_random_state(copy.deepcopy(seed)).randint(2**31)
        count = check_cv(cv if counted else None).get_n_splits()
        return cls(holdout, _usable(sample), given, count, int(seed), shuffled)

    @property
    def possible(self) -> bool:
        """Whether anything can be held out."""
        return self.holdout[self.usable].count > 1

    def splits(self, sample: Sample) -> tuple[list[Split], list[Split]]:
        """The splits that score candidates, and splits that hold out each curve exactly once.

        Rows that masking has emptied change no other row's fold, as if they had not been given.
        """
        kept = _usable(sample) if self.holdout[_usable(sample)].count > 1 else self.usable
        holdout = self.holdout[kept]
        scoring = replace(holdout, in_order=False) if self.shuffled else holdout
        splits, partition = (
            [_learning_new_inputs(sample, kept, *split) for split in make(self.count, self.seed)]
            for make in (scoring.folds, holdout.partition)
        )
        if partition:  # the emptied rows need predictions too
            train, test = partition[-1]
            partition[-1] = train, np.union1d(test, np.setdiff1d(self.usable, kept))
        if self.given is None:
            return splits, partition
        held_out = np.sort(np.concatenate([test for _, test in self.given]))
        complete = np.array_equal(held_out, self.usable) and not self.holdout.in_order
        return self.given, self.given if complete else partition


def _learning_new_inputs(sample: Sample, rows: Array, train: Array, test: Array) -> Split:
    """A split of some rows, which trains on later rows too if an input is new in the held-out ones.

    A fit to the past could not learn such an input, so its errors would not be like those of the
    final fit, which can.
    """
    known = ~sample.guessed[rows]
    if (known[train].sum(axis=0) < known[test].sum(axis=0) / 2).any():
        return np.delete(rows, test), rows[test]
    return rows[train], rows[test]


def _given_splits(cv: object, sample: Sample, groups: Array | None) -> list[Split]:
    """The user's splits that have curves on both sides, without copies of held-out rows."""
    if groups is not None and {type(group) for group in groups} not in ({str}, {int}, {float}):
        groups = group_codes(groups)  # splitters sort them
    rows = np.arange(len(sample.Y))
    usable = _usable(sample)
    duplicates = find_duplicates(sample)
    splits = []
    for split in check_cv(cv).split(sample.X, sample.Y, groups):
        train, test = (np.intersect1d(rows[side], usable) for side in split)
        # A row that the user put on both sides stays on both.
        apart = train[np.isin(train, test) | ~np.isin(duplicates[train], duplicates[test])]
        if len(train) and len(test):
            splits.append((apart if len(apart) else train, test))
    if not splits:
        raise ValueError("cv gave no split with observed curves on both sides. Pass cv=5.")
    return splits


def _share_errors(sample: Sample, cells: Array) -> bool:
    """Whether the rows of a cell, which have the same input, err alike if the cell is held out.

    Such rows may be the visits of one subject, or independent runs. The difference matters only
    if new rows will come from new cells. They will not if every number in X is a factor with a
    few levels, or if a category names the cells.
    """
    usable = _usable(sample)
    distinct, counts = np.unique(cells[usable], return_counts=True)
    if counts[counts > 1].sum() < len(usable) / 2 or np.sum(counts > 1) < _MANY:
        return False
    chosen = scattered(distinct[counts > 1], _MOST_CELLS)
    rows = np.concatenate([usable[cells[usable] == cell][:_MOST_REPEATS] for cell in chosen])
    levels = 1 + np.count_nonzero(np.diff(np.sort(sample.X[rows], axis=0), axis=0), axis=0)
    if levels.max() < _MANY or any(len(v.levels or ()) >= len(distinct) for v in sample.variables):
        return False

    # Compare each cell's mean residual with what the scatter within the cell would explain.
    subsample = Subsample.of(sample[rows], Holdout(cells[rows]), len(rows))
    gram = KernelFamily(subsample, sample.variables, len(chosen)).prior_gram()
    residuals = subsample.Y - subsample.left_out(SpectralRidge.of_gram(gram))
    units = [
        residuals[unit] for size in subsample.holdout.by_size for unit in size if len(unit) > 1
    ]
    between = [unit.mean(axis=0) ** 2 @ subsample.measure for unit in units]
    within = [unit.var(axis=0, ddof=1) / len(unit) @ subsample.measure for unit in units]
    return bool(units) and bool(np.median(between) > _SHARED * np.median(within))


def _same_inputs(sample: Sample) -> Array:
    """For each row that carries weight, the first such row with its input."""
    usable = _usable(sample)
    _, first, inputs = np.unique(sample.X[usable], axis=0, return_index=True, return_inverse=True)
    rows = np.arange(len(sample.Y))
    rows[usable] = usable[first][inputs.ravel()]
    return rows


def _usable(sample: Sample) -> Array:
    """The rows that carry weight."""
    return np.flatnonzero(sample.mass > 0)
