"""The splits of a sample into training and held-out curves."""

from __future__ import annotations

import copy
import datetime
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.utils import check_random_state

from ..numerics import Array, fingerprints
from ..tables import Sample
from ..tables.notice import warn
from .folds import Split

_FOLDS = 5


def find_twins(sample: Sample) -> Array:
    """For each row, the first row that it is an exact copy of, or else itself.

    Rows are copies only if their input never comes with another curve. If it does, they are
    repeated trials that happened to agree, as counts do.
    """
    usable, twins = _usable(sample), np.arange(len(sample.Y))
    _, first, inputs = np.unique(
        fingerprints(sample.X)[usable], return_index=True, return_inverse=True
    )
    rows, originals = usable[usable != usable[first][inputs]], usable[first][inputs]
    twins[usable] = originals
    ours, theirs = sample[rows], sample[twins[rows]]
    differs = _differ(ours.X, theirs.X) | _differ(ours.Y, theirs.Y)
    if not sample.domain.shared:
        differs |= _differ(ours.domain.locations, theirs.domain.locations)
    return np.where(np.isin(twins, twins[rows[differs]]), np.arange(len(twins)), twins)


def check_time_order(labels: Array | None) -> None:
    """Warn if the rows are labelled with dates, and those go back."""
    if labels is None or len({(type(each), getattr(each, "tzinfo", 0)) for each in labels}) > 1:
        return
    if isinstance(labels[0], datetime.date) and (back := labels[1:] < labels[:-1]).any():
        warn(
            f"time_ordered=True needs the oldest row first, but {labels[1:][back][0]} comes after "
            f"{labels[:-1][back][0]}. Sort the rows by date, and give update only new ones."
        )


@dataclass(frozen=True, eq=False)
class Splitter:
    """Splits a sample as the user asked. No curve is ever predicted from a copy of itself."""

    usable: Array  # the rows that carry weight
    twins: Array
    groups: Array | None
    given: list[Split] | None  # the user's own splits
    count: int
    time_ordered: bool
    random_state: Any

    @classmethod
    def of(
        cls, cv: Any, sample: Sample, groups: Any, time_ordered: bool, random_state: Any
    ) -> Splitter:
        """A number as ``cv`` means shuffled folds, group folds, or forward ones in time order."""
        usable, twins = _usable(sample), find_twins(sample)
        if groups is not None and len(groups) != len(sample.Y):
            raise ValueError(
                f"groups has {len(groups)} entries but X has {len(sample.Y)} rows. "
                "Pass one group for each curve."
            )
        codes = None if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
        if codes is not None and len(np.unique(codes[usable])) < 2:
            raise ValueError("groups holds a single group, so nothing can be held out.")
        counted = cv is None or isinstance(cv, (int, np.integer))
        given = None if counted else _given(cv, sample, groups, twins)
        count = check_cv(cv).get_n_splits() if counted else _FOLDS
        return cls(usable, twins, codes, given, count, time_ordered, random_state)

    def __call__(self, masked: Array | None = None) -> tuple[list[Split], list[Split]]:
        """The splits that score candidates, and splits that hold out each curve exactly once.

        The ``masked`` rows change no other row's fold, just as if they had not been given.
        """
        kept = self.usable if masked is None else self.usable[~masked[self.usable]]
        splits, partition = self._folds(kept)
        if not splits:
            splits, partition = self._folds(kept := self.usable)
        if len(kept) < len(self.usable):
            train, test = partition[-1]
            partition = [
                *partition[:-1],
                (train, np.union1d(test, np.setdiff1d(self.usable, kept))),
            ]
        if self.given is None:
            return splits, partition
        held_out = np.sort(np.concatenate([test for _, test in self.given]))
        complete = np.array_equal(held_out, self.usable) and not self.time_ordered
        return self.given, self.given if complete else partition

    def _folds(self, rows: Array) -> tuple[list[Split], list[Split]]:
        families = _families(self.twins, self.groups)
        if self.groups is not None and len(np.unique(families[rows])) < 2:
            families = self.groups  # copies tie all groups together
        if (count := min(self.count, len(distinct := np.unique(families[rows])))) < 2:
            return [], []
        if self.time_ordered:
            return _forward(rows, families, count)
        if self.groups is None:
            seed = check_random_state(copy.deepcopy(self.random_state) or 0)
            parts = KFold(count, shuffle=True, random_state=seed).split(distinct)
            held = [np.isin(families[rows], distinct[test]) for _, test in parts]
            splits = [(rows[~test], rows[test]) for test in held]
        else:
            parts = GroupKFold(count).split(rows, groups=families[rows])
            splits = [(rows[train], rows[test]) for train, test in parts]
        return splits, splits


def _forward(usable: Array, families: Array, count: int) -> tuple[list[Split], list[Split]]:
    """Blocks of the later half, each predicted from all before it; and with them the earlier half.

    The earliest rows have no past to speak of, so their blocks are predicted from all the others.
    """
    starts = np.sort(np.unique(families[usable], return_index=True)[1])
    # A family belongs where it first appears.
    rank = np.zeros(families.max() + 1, dtype=int)
    rank[families[usable[starts]]] = np.arange(len(starts))
    rank, half = rank[families[usable]], len(starts) // 2
    earlier, later = np.arange(half), np.arange(half, len(starts))
    forward = [
        (usable[rank < block[0]], usable[np.isin(rank, block)])
        for block in np.array_split(later, min(count, len(later)))
    ]
    held = [np.isin(rank, block) for block in np.array_split(earlier, min(3, half))]
    return forward, [(usable[~test], usable[test]) for test in held] + forward


def _given(cv: Any, sample: Sample, groups: Any, twins: Array) -> list[Split]:
    """The user's splits that have curves on both sides."""
    rows, usable, splits = np.arange(len(sample.Y)), _usable(sample), []
    for train, test in check_cv(cv).split(sample.X, sample.Y, groups):
        train, test = np.intersect1d(rows[train], usable), np.intersect1d(rows[test], usable)
        apart = train[np.isin(train, test) | ~np.isin(twins[train], twins[test])]
        if len(train) and len(test):
            splits.append((apart if len(apart) else train, test))
    if not splits:
        raise ValueError("cv gave no split with observed curves on both sides. Pass cv=5.")
    return splits


def _families(twins: Array, codes: Array | None) -> Array:
    """Numbers for the sets of rows that copies or groups tie together."""
    if codes is None:
        return twins
    links = coo_array((np.ones(len(codes)), (codes, codes[twins])), shape=(codes.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][codes]


def _differ(ours: Array, theirs: Array) -> Array:
    unequal = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    return unequal.any(axis=tuple(range(1, ours.ndim)))


def _usable(sample: Sample) -> Array:
    return np.flatnonzero(sample.mass > 0)
