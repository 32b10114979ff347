"""Tell bad points from heavy tails, by a mixture model of standardised residuals."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import stats

from ..numerics import Array

_FREEDOM = (2, 2.5, 3, 4, 6, 10, 20, 100)
_CORE_SCALES = 2 ** np.arange(-3, 1.6, 0.125)
_WIDE_SCALES = 2.0 ** np.arange(2, 12)  # as multiples of the core's scale
_EDGES = np.r_[0, np.geomspace(0.1, 1e4, 46), np.inf]
_CORE_BINS = 10  # those below |z| = 1
_BEYOND_SKEW = 0.4
_EVIDENCE = 8.0  # the gain in log-likelihood that it takes to believe in contamination


class _Mixture(NamedTuple):
    freedom: float
    scale: float
    wide_scale: float
    share: float  # of bad points
    evidence: float  # the gain in log-likelihood over a fit without any


def chance_of_bad(z: Array, scales: Array) -> Array:
    """The posterior probability that each standardised residual z is contamination.

    Good residuals follow Student's t, so they may have heavy tails of their own. Bad ones follow
    a much wider Cauchy law. ``scales`` holds each σ over the mean σ: bad values do not follow σ,
    so they are denser in z where it is large.
    """
    fit, ladder = _fit(np.abs(z), 1), np.geomspace(1e-2, 1e6, 400)
    # Skewed noise looks like a little contamination, but each of its tails explains itself.
    tails = (_fit(side, _CORE_BINS) for side in (z[z > 0], -z[z < 0]) if len(side))
    if fit.evidence < _EVIDENCE or (
        fit.share < _BEYOND_SKEW and all(tail.evidence < _EVIDENCE for tail in tails)
    ):
        return np.zeros(len(z))
    good = (1 - fit.share) * stats.t.pdf(ladder, fit.freedom, scale=fit.scale)
    bad = fit.share * stats.cauchy.pdf(ladder, scale=fit.wide_scale)
    odds = np.maximum.accumulate(bad / (good + 1e-30 * bad + 1e-300))
    odds = scales * np.interp(np.abs(z), ladder, odds)
    return odds / (1 + odds)


def _fit(sizes: Array, merged: int) -> _Mixture:
    """Maximum likelihood on a histogram of |z| whose first ``merged`` bins count as one."""
    counts = np.bincount(np.searchsorted(_EDGES[1:-1], sizes), minlength=len(_EDGES) - 1)
    bins = np.r_[0, merged : len(counts)]
    counts, core, wide = (
        np.add.reduceat(t, bins, axis=-1) for t in (counts, *_bin_probabilities())
    )
    core, wide = core[..., counts > 0], wide[..., counts > 0]
    counts = counts[counts > 0]
    share = np.full(np.broadcast_shapes(core.shape, wide.shape)[:-1] + (1,), 0.1)
    for _ in range(12):  # expectation–maximisation, over a table of the other parameters
        bad = share * wide
        share = (bad / (bad + (1 - share) * core) @ counts)[..., None] / counts.sum()
    likelihood = np.log(share * wide + (1 - share) * core) @ counts
    i, j, k = np.unravel_index(likelihood.argmax(), likelihood.shape)
    evidence = likelihood.max() - (np.log(core) @ counts).max()
    scale = float(_CORE_SCALES[j])
    return _Mixture(_FREEDOM[i], scale, scale * float(_WIDE_SCALES[k]), share[i, j, k, 0], evidence)


@cache
def _bin_probabilities() -> tuple[Array, Array]:
    """For both laws, by degrees of freedom, core scale, wide scale and bin."""
    edges = _EDGES / _CORE_SCALES[:, None, None]
    core = stats.t.sf(edges, np.reshape(_FREEDOM, (-1, 1, 1, 1)))
    wide = stats.cauchy.sf(edges / _WIDE_SCALES[:, None])[None]
    return np.maximum(-2 * np.diff(core), 1e-100), -2 * np.diff(wide)
