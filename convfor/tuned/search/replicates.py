"""Rows that repeat an input may be the visits of one subject, or independent runs."""

from __future__ import annotations

import numpy as np

from convfor.data.holdout import Holdout
from convfor.data.sample import Sample
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.kernels.points import scattered
from convfor.numerics import Array
from convfor.tuned.search.evidence import KernelFamily
from convfor.tuned.search.subsample import Subsample

_MANY = 10  # the factors of a designed experiment have fewer levels
_MOST_CELLS, _MOST_REPEATS = 75, 4  # so many distinct inputs are tested, with so many rows of each
_SHARED = 2.5  # independent errors give a ratio a little above 1


def share_errors(sample: Sample, cells: Array) -> bool:
    """Whether the rows of a cell, which have the same input, err alike if the cell is held out.

    That matters if new rows will come from new cells. They will not if every number in X is a
    factor with a few levels, or if a category names the cells.
    """
    usable = np.flatnonzero(sample.mass > 0)
    distinct, counts = np.unique(cells[usable], return_counts=True)
    if counts[counts > 1].sum() < len(usable) / 2 or np.sum(counts > 1) < _MANY:
        return False
    chosen = scattered(distinct[counts > 1], _MOST_CELLS)
    rows = np.concatenate([usable[cells[usable] == cell][:_MOST_REPEATS] for cell in chosen])
    levels = 1 + np.count_nonzero(np.diff(np.sort(sample.X[rows], axis=0), axis=0), axis=0)
    if levels.max() < _MANY or any(len(v.levels or ()) >= len(distinct) for v in sample.variables):
        return False

    subsample = Subsample.of(sample[rows], Holdout(cells[rows]), len(rows))
    family = KernelFamily.of(subsample, sample.variables, len(chosen))
    ridge = SpectralRidge.of_gram(family.gram(family.prior))
    residuals, between, within = subsample.Y - subsample.left_out(ridge), [], []
    for members in subsample.holdout.by_size:
        if (size := members.shape[1]) > 1:
            between += [*residuals[members].mean(axis=1) ** 2 @ subsample.measure]
            within += [*residuals[members].var(axis=1, ddof=1) / size @ subsample.measure]
    return bool(within) and bool(np.median(between) > _SHARED * np.median(within))
