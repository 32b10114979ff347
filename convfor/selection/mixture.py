"""Tell bad points from heavy tails, by a mixture model of standardised residuals."""

from __future__ import annotations

from functools import cache

import numpy as np
from scipy import stats

from ..numerics import Array

_FREEDOM = (2, 2.5, 3, 4, 6, 10, 20, 100)
_CORE_SCALES = 2 ** np.arange(-3, 0.6, 0.125)
_WIDE_SCALES = 2.0 ** np.arange(2, 12)  # as multiples of the core's scale
_EDGES = np.r_[0, np.geomspace(0.1, 1e4, 45), np.inf]
_EVIDENCE = 8.0  # the gain in log-likelihood that it takes to believe in contamination


def chance_of_bad(sizes: Array) -> Array:
    """The posterior probability that each |z| is contamination.

    Good residuals follow Student's t, so they may have heavy tails of their own. Bad ones follow
    a much wider Cauchy law. The scales, the degrees of freedom and the share of bad points are
    chosen by maximum likelihood on a histogram.
    """
    counts = np.bincount(np.searchsorted(_EDGES[1:-1], sizes), minlength=len(_EDGES) - 1)
    occupied = counts > 0
    core, wide = (table[..., occupied] for table in _bin_probabilities())
    counts = counts[occupied]
    share = np.full(np.broadcast_shapes(core.shape, wide.shape)[:-1] + (1,), 0.1)
    for _ in range(12):  # expectation–maximisation, for all other parameters at once
        bad = share * wide
        share = (bad / (bad + (1 - share) * core) @ counts)[..., None] / counts.sum()
    likelihood = np.log(share * wide + (1 - share) * core) @ counts
    if likelihood.max() < (np.log(core) @ counts).max() + _EVIDENCE:
        return np.zeros(len(sizes))

    best = np.unravel_index(likelihood.argmax(), likelihood.shape)
    scale, prior = _CORE_SCALES[best[1]], share[best][0]
    ladder = np.geomspace(1e-2, 1e6, 400)
    good = (1 - prior) * stats.t.pdf(ladder, _FREEDOM[best[0]], scale=scale)
    bad = prior * stats.cauchy.pdf(ladder, scale=scale * _WIDE_SCALES[best[2]])
    return np.interp(sizes, ladder, np.maximum.accumulate(bad / (good + bad)))


@cache
def _bin_probabilities() -> tuple[Array, Array]:
    """For both laws, by degrees of freedom, core scale, wide scale and bin."""
    edges = _EDGES / _CORE_SCALES[:, None, None]
    core = stats.t.sf(edges, np.reshape(_FREEDOM, (-1, 1, 1, 1)))
    wide = stats.cauchy.sf(edges / _WIDE_SCALES[:, None])[None]
    return np.maximum(-2 * np.diff(core), 1e-100), -2 * np.diff(wide)
