"""The splits of a sample into training and held-out curves."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.utils import check_random_state

from ..numerics import Array
from ..search.folds import Split
from ..tables.sample import Sample


def make_splits(cv: Any, sample: Sample, groups: Any, random_state: Any) -> list[Split]:
    """The splits of ``cv`` that have curves on both sides. A number means shuffled folds."""
    usable = _usable(sample)
    if groups is not None and len(groups) != len(sample.Y):
        raise ValueError(
            f"groups has {len(groups)} entries but X has {len(sample.Y)} rows. "
            "Pass one group for each curve."
        )
    if cv is None or isinstance(cv, (int, np.integer)):
        wanted = check_cv(cv).get_n_splits()
        if groups is None:
            if len(usable) < 2:
                return []
            seed = check_random_state(0 if random_state is None else copy.deepcopy(random_state))
            parts = KFold(min(wanted, len(usable)), shuffle=True, random_state=seed).split(usable)
        else:
            labels = np.asarray(groups)[usable]
            if (count := len(np.unique(labels))) < 2:
                raise ValueError("groups holds a single group, so nothing can be held out.")
            parts = GroupKFold(min(wanted, count)).split(usable, groups=labels)
        return [(usable[train], usable[test]) for train, test in parts]
    rows = np.arange(len(sample.Y))
    splits = [
        (np.intersect1d(rows[train], usable), np.intersect1d(rows[test], usable))
        for train, test in check_cv(cv).split(sample.X, sample.Y, groups)
    ]
    splits = [(train, test) for train, test in splits if len(train) and len(test)]
    if not splits:
        raise ValueError("cv gave no split with observed curves on both sides. Pass cv=5.")
    return splits


def is_partition(splits: list[Split], sample: Sample) -> bool:
    """Whether the splits hold out each curve exactly once."""
    held_out = np.concatenate([test for _, test in splits] or [np.zeros(0)])
    return np.array_equal(np.sort(held_out), _usable(sample))


def _usable(sample: Sample) -> Array:
    return np.flatnonzero(sample.mass > 0)
