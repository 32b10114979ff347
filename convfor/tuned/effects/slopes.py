"""The slope of the curves on some columns at each location, and how far chance may move it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats
from sklearn.utils.extmath import svd_flip

from convfor.numerics import Array, is_constant
from convfor.tuned.effects.adjustment import Adjustment, totals

FEWEST_UNITS = 6
_DRAWS, _BATCH = 4000, 250
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Slopes:
    """A row for each column of D, and a column for each location; NaN where too little is seen."""

    estimate: Array
    standard_error: Array
    freedom: Array  # the degrees of freedom of the standard error
    terms: Array  # each unit's share of the error, along a further first axis

    @classmethod
    def of(cls, D: Array, Y: Array, weights: Array, units: Array, others: Adjustment) -> Slopes:
        """Regress each column of Y on the rows that have a weight there. D is not penalised."""
        estimate, error, freedom = np.full((3, D.shape[1], Y.shape[1]), np.nan)
        terms = np.zeros((units.max() + 1, *estimate.shape))
        alike: dict[bytes, list[int]] = {}
        for j, column in enumerate(weights.T):
            alike.setdefault(column.tobytes(), []).append(j)
        seen = np.ma.masked_where(weights == 0, Y)
        tied = ((seen == np.ma.median(seen, axis=0)).mean(axis=0) > 0.5).filled(False)
        Y = (seen - seen.mean(axis=0)).filled(0) * ~is_constant(seen.filled(np.nan))
        design = np.c_[D, others.features]
        design = np.c_[design - design.mean(axis=0), np.ones(len(D))]
        for columns in map(np.array, alike.values()):
            rows = np.flatnonzero(own := weights[:, columns[0]])
            present, codes = np.unique(units[rows], return_inverse=True)
            if len(present) >= FEWEST_UNITS and not thin(D[rows], codes).any():
                table = design[rows], Y[rows[:, None], columns]
                found = _regress(*table, own[rows], codes, others, tied[columns])
                estimate[:, columns], error[:, columns], freedom[:, columns] = found[:3]
                terms[present[:, None], :, columns] = found[3].swapaxes(1, 2)
        return cls(estimate, error, freedom, terms)

    def margins(self, coverage: float, simultaneous: bool) -> Array:
        """Half the width of a band that holds all entries at once, or each on its own."""
        tail = (1 - coverage) / 2
        if simultaneous and len(self._largest):
            drawn = np.quantile(self._largest, coverage, method="inverted_cdf")
            rare = (1 - coverage) * _DRAWS < 10
            tail = max(0 if rare else stats.norm.sf(drawn), tail / self._varying.sum())
        return self.standard_error * stats.t.isf(tail, self.freedom)

    @property
    def p_value(self) -> float:
        """The chance of so large a ratio of estimate to error anywhere, if there is no effect."""
        if not (varying := self._varying).any():
            return 1.0
        ratios = np.abs(self.estimate[varying]) / self.standard_error[varying]
        tail = stats.t.sf(ratios, self.freedom[varying]).min()
        beyond, bound = np.sum(self._largest >= stats.norm.isf(tail)), 2 * tail * varying.sum()
        # Where the draws are too few to tell, Bonferroni's bound still holds.
        return float(min(max(beyond, 10) / _DRAWS, bound))

    @property
    def _varying(self) -> Array:
        return self.standard_error > 0

    @cached_property
    def _largest(self) -> Array:
        """Draws of the largest of standard normals that are correlated as the estimates are."""
        terms, random = self.terms[:, self._varying], np.random.RandomState(0)
        if not terms.size:
            return np.empty(0)
        left, sizes, axes = np.linalg.svd(terms / np.linalg.norm(terms, axis=0).clip(1e-300), False)
        root = sizes[:, None] * svd_flip(left, axes, u_based_decision=False)[1]
        draws = random.standard_normal((len(root), _DRAWS)).T
        return np.hstack([np.abs(z @ root).max(axis=1) for z in np.split(draws, _DRAWS // _BATCH)])


def thin(D: Array, units: Array) -> Array:
    """Whether a single unit, or none, makes each column vary; and last, the sum of 0/1 columns."""
    table = np.hstack([D, D.sum(axis=1, keepdims=True)]) if (D * D == D).all() else D
    off = np.hstack([table > table.min(axis=0), table < table.max(axis=0)])
    return (np.count_nonzero(totals(units) @ off, axis=0) < 2).reshape(2, -1).any(axis=0)


def _regress(
    design: Array, Y: Array, weights: Array, units: Array, others: Adjustment, tied: Array
) -> tuple[Array, Array, Array, Array]:
    """Generalised least squares, with errors that rest on the units' independence alone.

    The design holds the k columns of D, the features of the others, and a constant.
    A slope is Σ aᵤ·yᵤ over the units, and its variance Σ (cᵤ aᵤ·eᵤ)² for the residuals e. The
    factor cᵤ gives back what the fit took from that term, and the degrees of freedom are
    Satterthwaite's. Both are exact if the errors are as the weights and the correlation say.
    """
    total, sizes = totals(units), np.bincount(units)[:, None]
    k = design.shape[1] - len(others.penalties) - 1
    shared = (1 - np.sqrt((1 - (rho := others.correlation)) / (1 + (sizes - 1) * rho))) / sizes
    rows = np.hstack([design, Y]) * np.sqrt(weights / weights.mean())[:, None]
    rows -= (shared * (total @ rows))[units]
    A, values = rows[:, : design.shape[1]], rows[:, design.shape[1] :]
    A = A / (norms := np.maximum(np.linalg.norm(A, axis=0), 1e-300))
    gram, penalties = A.T @ A, np.concatenate([np.zeros(k), others.penalties, [0]])
    inverse = np.linalg.inv(gram + np.diag(penalties + _ROUNDING**1.5))
    coefficients = inverse @ (A.T @ values)
    errors, taken = values - A @ coefficients, inverse + inverse * penalties @ inverse
    terms, freedom, pooled = [], [], []
    for a in (A @ inverse[:, :k] / norms[:k]).T:
        whole, reach = total @ a**2, total @ (a[:, None] * A)
        lost = np.sum((spent := reach @ taken) * reach, axis=1)
        gains = whole / np.maximum(whole - lost, _ROUNDING * whole + 1e-300)
        terms.append(np.sqrt(gains)[:, None] * (total @ (a[:, None] * errors)))
        spent *= gains[:, None]  # either product has the same trace when squared
        overlap = spent @ reach.T if len(reach) < len(gram) else reach.T @ spent
        squares = whole @ whole + np.sum(overlap * overlap.T) - np.sum((gains * lost) ** 2)
        freedom.append([min(max(whole.sum() ** 2 / squares, 1), len(whole) - 1)])
        pooled.append(np.sqrt(whole.sum() * np.mean(errors**2, axis=0)))
    error = np.linalg.norm(terms, axis=1)
    # Where most values tie, as rare counts do at 0, a small level may show no spread by chance.
    rounding = _ROUNDING * np.abs(values).max(axis=0) / norms[:k, None]
    least = np.maximum(np.multiply(pooled, tied), rounding)
    slopes = coefficients[:k] / norms[:k, None]
    return slopes, np.maximum(error, least), np.array(freedom), np.stack(terms, axis=1)
