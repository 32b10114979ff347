"""The splits of a sample into training and held-out curves."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.utils import check_random_state

from ..numerics import Array, fingerprints
from ..search.folds import Split
from ..tables import Sample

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


def make_splits(
    cv: Any, sample: Sample, groups: Any, twins: Array, time_ordered: bool, random_state: Any
) -> tuple[list[Split], list[Split]]:
    """The splits that score candidates, and splits that hold out each curve exactly once.

    A number means shuffled folds, or forward ones in time order. No curve is ever predicted
    from a copy of itself.
    """
    usable = _usable(sample)
    if groups is not None and len(groups) != len(sample.Y):
        raise ValueError(
            f"groups has {len(groups)} entries but X has {len(sample.Y)} rows. "
            "Pass one group for each curve."
        )
    counted = cv is None or isinstance(cv, (int, np.integer))
    count = check_cv(cv).get_n_splits() if counted else _FOLDS
    families = _families(twins, groups)
    if groups is not None and len(np.unique(np.asarray(groups)[usable])) < 2:
        raise ValueError("groups holds a single group, so nothing can be held out.")
    if len(np.unique(families[usable])) < 2:
        families = twins if groups is None else _families(np.arange(len(twins)), groups)
    if len(np.unique(families[usable])) < 2:
        return [], []

    if time_ordered:
        splits, partition = _forward(usable, families, count)
    elif groups is None:
        seed = check_random_state(0 if random_state is None else copy.deepcopy(random_state))
        kept = np.unique(twins[usable])
        folds = KFold(min(count, len(kept)), shuffle=True, random_state=seed).split(kept)
        held = [np.isin(twins[usable], kept[test]) for _, test in folds]
        splits = partition = [(usable[~test], usable[test]) for test in held]
    else:
        folds = GroupKFold(min(count, len(np.unique(families[usable]))))
        parts = folds.split(usable, groups=families[usable])
        splits = partition = [(usable[train], usable[test]) for train, test in parts]
    if counted:
        return splits, partition
    splits = _given(cv, sample, groups, twins)
    held_out = np.sort(np.concatenate([test for _, test in splits]))
    return splits, splits if np.array_equal(held_out, usable) and not time_ordered else partition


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


def _families(twins: Array, groups: Any) -> Array:
    """Numbers for the sets of rows that copies or groups tie together."""
    if groups is None:
        return twins
    codes = np.unique(np.asarray(groups), return_inverse=True)[1]
    links = coo_array((np.ones(len(codes)), (codes, codes[twins])), shape=(codes.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][codes]


def _differ(ours: Array, theirs: Array) -> Array:
    unequal = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    return unequal.any(axis=tuple(range(1, ours.ndim)))


def _usable(sample: Sample) -> Array:
    return np.flatnonzero(sample.mass > 0)
