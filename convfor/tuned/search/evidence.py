"""The input kernel that maximises the evidence, or marginal likelihood, of Y's leading scores.

The kernel is  a·exp(−D/2) + b·exp(−√D') + c·exp(−√D") + Σ_v u_v⟨x_v, x_v'⟩,  where
D = Σ_v w_v‖x_v − x_v'‖², and D' and D" have weights of their own. D" reads only the numbers that
stand beside input curves: the curves' many directions would drown a drift with the date.

Each principal score of Y is a Gaussian process with that kernel plus 1, and has its own amplitude.
The first has one ratio of noise to amplitude, and the rest another. The rows of a group share a
part of their noise, so a kernel gains nothing by recognising a group.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.optimize import minimize

from convfor.data.variables import Variable, in_order
from convfor.fit.intercept import centre
from convfor.fit.linalg.lapack import inverse_and_log_determinant
from convfor.kernels.base import Kernel, KernelSum
from convfor.kernels.points import BANDS
from convfor.kernels.standard import Gaussian, Linear, Matern, squared_distances
from convfor.numerics import Array
from convfor.tuned.search.closed_form import Subsample, rounded

_SCORES = 8
_NOISES = 1e-6, 1e3  # the limits on a ratio of noise to amplitude
_PRIOR_WIDTH = 1.5  # of each logarithm's own normal deviation, and of one that its variable shares
FEW_CURVES = 100  # fewer cannot tell the weight of a curve's level from that of its outline
_LEAST_START = 0.1  # of an even share: a variable that starts lower would be slow to come back
_NEGLIGIBLE = 2e-3  # a weight below this share of its term's largest is left out
# The vector that is optimised holds logarithms: four rows of weights, the amplitudes, the noises.
_WEIGHTS = slice(None, -7)
_NOISE = slice(-4, None)


class KernelEstimate(NamedTuple):
    """The logarithms of `KernelFamily.parameters`, and how sure they are."""

    logarithms: Array
    cost: float  # the negative log posterior; infinite for a mere start
    axes: Array  # a root of its inverse Hessian, along which a later estimate needs few steps


class KernelFamily:
    """The kernels of one reading of the inputs as variables, to be learned from ``count`` curves.

    Attributes
    ----------
    Z : ndarray
        The variables' columns, centred and scaled; for a long curve, its cosine coefficients.
    part : ndarray
        For each column of Z, the part that it belongs to. A long curve has a part for its level,
        its outline and its detail, and any other variable is one part.
    owner : ndarray
        For each part, the number of its variable.
    drifting : ndarray
        For each part, whether D" reads it: whether it is a number beside input curves.
    pairs : tuple of ndarray
        The pairs of rows that are held out together; none if all rows stand alone.
    prior : ndarray
        The logarithms that the prior centres on: all variables matter alike, and mildly.
    """

    def __init__(self, subsample: Subsample, variables: tuple[Variable, ...], count: int) -> None:
        self.subsample = subsample
        self.variables = variables
        cuts = BANDS[2 if count < FEW_CURVES else 3]
        centred = subsample.inputs.values - subsample.inputs.mean

        def parts_of(variable: Variable) -> list[Array]:
            scaled = centred[:, in_order(variable)] * subsample.inputs.unit_factor(variable.columns)
            long = not variable.levels and len(variable.columns) >= 2 * cuts[-1]
            return np.split(dct(scaled, norm="ortho"), cuts, axis=1) if long else [scaled]

        parts = [(k, part) for k, variable in enumerate(variables) for part in parts_of(variable)]
        self.Z = np.hstack([part for _, part in parts])
        self.part = np.repeat(np.arange(len(parts)), [part.shape[1] for _, part in parts])
        self.owner = np.array([k for k, _ in parts])
        single = np.array([len(v.columns) == 1 and not v.boolean for v in variables])
        curves = any(len(v.columns) > 1 and not v.levels for v in variables)
        self.drifting = single[self.owner] & curves
        codes = subsample.holdout.codes
        self.pairs = np.nonzero((codes[:, None] == codes) & (subsample.holdout.count < len(codes)))
        weights = np.repeat([0.3, 0.3, 0.3, 0.1], len(parts)) / len(variables)
        self.prior = np.log(np.r_[weights, 1, 1, 0.3, 0.1, 0.1, 0.1, 0.1])

    @cached_property
    def covariance(self) -> Array:
        """The prior's covariance, in which the weights of one variable move together."""
        owner = np.r_[np.tile(self.owner, 4), -1 - np.arange(7)]
        return _PRIOR_WIDTH**2 * (np.eye(len(owner)) + (owner[:, None] == owner))

    @cached_property
    def precision(self) -> Array:
        """The prior's inverse covariance, with zeros for the noises, which it leaves free."""
        return np.pad(np.linalg.inv(self.covariance[:-4, :-4]), (0, 4))

    def parameters(self, logarithms: Array) -> tuple[Array, Array, Array]:
        """The weights, amplitudes and noises that a vector of logarithms stands for.

        The weights have rows for D, D', D" and u, and a column for each part. The amplitudes are
        a, b and c. The noises have a row for that of a curve alone and one for what a group
        shares, and a column for the first score and one for the others.
        """
        weights, amplitudes, noises = np.split(np.exp(logarithms), [-7, -4])
        weights = weights.reshape(4, -1)
        weights[2] *= self.drifting
        amplitudes[2] *= self.drifting.any()
        return weights, amplitudes, noises.reshape(2, 2)

    def start(self, earlier: Array | None = None) -> KernelEstimate:
        """The prior; or the prior with each variable as relevant as it was in ``earlier``.

        While irrelevant variables still blur the distances, a term can fade that would be useful
        without them. Starting again brings it back.
        """
        logarithms = self.prior.copy()
        if earlier is not None:
            shares = np.array([*self.relevance(earlier).values()])
            shares = np.maximum(shares * len(shares), _LEAST_START)
            logarithms[_WEIGHTS] += np.tile(np.log(shares)[self.owner], 4)
            logarithms[_NOISE] = earlier[_NOISE]
        return KernelEstimate(logarithms, np.inf, np.linalg.cholesky(self.covariance) / 2)

    def relevance(self, logarithms: Array) -> dict[Variable, float]:
        """Each variable's share of what the kernel varies by."""
        weights, amplitudes, _ = self.parameters(logarithms)
        *radial, linear = map(self.by_variable, weights)
        # A radial term levels off, so it varies by no more than its amplitude.
        shares = amplitudes @ [term / (1 + term.sum()) for term in radial] + linear
        return dict(zip(self.variables, shares / (shares.sum() or 1.0), strict=True))

    def by_variable(self, weights: Array) -> Array:
        """The variance of each variable, when its parts have these weights."""
        variances = np.average(self.Z**2, axis=0, weights=self.subsample.inputs.weights)
        return np.bincount(self.owner[self.part], variances * weights[self.part])

    def prior_gram(self) -> Array:
        """The Gram matrix of the kernel that the prior centres on, with the constant."""
        weights, amplitudes, _ = self.parameters(self.prior)
        return self._terms(weights, amplitudes)[0]

    def learn(
        self, Y: Array, earlier: KernelEstimate, steps: int, count: Callable[[], object]
    ) -> KernelEstimate:
        """The most probable logarithms for some curves, starting from an ``earlier`` estimate.

        ``count`` is called once for each evaluation of the objective.
        """
        weights = self.subsample.inputs.weights
        centred = (Y - centre(Y, weights, None)) * np.sqrt(
            np.outer(weights, self.subsample.measure)
        )
        scores, sizes, _ = np.linalg.svd(centred, full_matrices=False)
        kept = np.flatnonzero(sizes[:_SCORES] > 1e-6 * sizes[0])
        if not len(kept):  # all curves are the same
            return earlier._replace(cost=0.0)
        limits = self.prior + [[-12], [12]]
        limits[:, _NOISE] = np.log(_NOISES)[:, None]

        @cache  # the optimiser begins where a start was tried
        def objective(*logarithms: float) -> tuple[float, Array]:
            count()
            inside = np.clip(logarithms, *limits)
            cost, gradient = self.objective(inside, scores[:, kept], sizes[kept] / sizes[0])
            return cost, gradient * (inside == logarithms)

        start, cost, axes = earlier
        if cost == np.inf:  # from a wide kernel, no slope leads to a quick oscillation
            smooth = np.arange(len(start)) < len(self.owner)
            starts = (start + smooth * np.log(factor) for factor in (1, 30, 1000))
            start = min(starts, key=lambda each: objective(*each)[0])

        def preconditioned(step: Array) -> tuple[float, Array]:
            cost, gradient = objective(*(start + axes @ step))
            return cost, gradient @ axes

        options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-5}
        found = minimize(preconditioned, 0 * start, jac=True, method="L-BFGS-B", options=options)
        values, vectors = np.linalg.eigh(found.hess_inv.todense())
        logarithms = (start + axes @ found.x).clip(*limits)
        return KernelEstimate(
            logarithms, float(found.fun), axes @ vectors * np.sqrt(np.abs(values))
        )

    def objective(self, logarithms: Array, scores: Array, shares: Array) -> tuple[float, Array]:
        """The negative log posterior and its gradient. Score k counts ``shares[k]`` times."""
        n = len(scores)
        weights, amplitudes, noises = self.parameters(logarithms)
        gram, radial = self._terms(weights, amplitudes)
        roots = np.sqrt(self.subsample.inputs.weights)
        masses = np.outer(roots, roots)
        gram *= masses
        without_shared = gram[self.pairs]

        # With A = K + noise and its best amplitude, a score s costs ½(n·log sᵀA⁻¹s + log det A).
        # The derivative in A is ½(A⁻¹ − n·ααᵀ / sᵀα), where α = A⁻¹s.
        cost = 0.0
        slope = np.zeros((n, n))  # the derivative in the Gram matrix
        by_noise = np.zeros((2, 2))
        for k, which in enumerate((slice(1), slice(1, None))):
            shared = noises[1, k] * masses[self.pairs]
            gram[self.pairs] = without_shared + shared
            inverse, log_determinant = inverse_and_log_determinant(gram, noises[0, k])
            duals = inverse @ scores[:, which]
            fits = np.sum(duals * scores[:, which], axis=0)
            cost += shares[which] @ (n * np.log(fits) + log_determinant) / 2
            duals *= np.sqrt(n / 2 * shares[which] / fits)
            # The inverse is overwritten by the derivative, which saves two n × n tables.
            inverse *= shares[which].sum() / 2
            inverse -= duals @ duals.T
            by_noise[:, k] = noises[0, k] * np.trace(inverse), shared @ inverse[self.pairs]
            slope += inverse
        slope *= masses

        # The chain rule, from the Gram matrix to the logarithms.
        by_weight = np.zeros(weights.shape)
        by_amplitude = np.zeros(3)
        for k, (term, distances) in enumerate(radial):
            term *= slope
            by_amplitude[k] = term.sum()
            if distances is not None:
                term /= distances
            by_weight[k] = -self._by_part(term, weights[k]) / 2
        by_column = (slope @ self.Z * self.Z).sum(axis=0)
        by_weight[3] = np.bincount(self.part, by_column) * weights[3]
        gradient = np.concatenate([by_weight.ravel(), by_amplitude, by_noise.ravel()])

        by_prior = self.precision @ (logarithms - self.prior)
        return cost + (logarithms - self.prior) @ by_prior / 2, gradient + by_prior

    def kernel(self, logarithms: Array) -> tuple[Kernel, float]:
        """The kernel as a value, with a diagonal of about 1; and the ``gamma`` that it needs."""
        weights, amplitudes, _ = self.parameters(logarithms)
        # Each term's weights are scaled to a total variance of 1, and its width makes up for it.
        totals = [self.by_variable(row).sum() or 1.0 for row in weights]
        factors = [rounded(f / (amplitudes.sum() + totals[3])) for f in (*amplitudes, totals[3])]
        rough = (Matern(0.5, rounded(total / totals[0])) for total in totals[1:3])
        terms = [Gaussian(1), *rough, Linear()]
        gamma = rounded(totals[0] / 2)
        if len(self.owner) == 1:  # there is nothing to weigh, so the kernel is in X's own units
            unit = self.subsample.inputs.unit_factor(self.variables[0].columns) ** 2 or 1.0
            factors[3] *= unit
            gamma *= unit
        else:
            named = (self._named(row / total) for row, total in zip(weights, totals, strict=True))
            terms = [t.weighted(w) if w else t for t, w in zip(terms, named, strict=True)]
        return KernelSum.of(*(f * t for f, t in zip(factors, terms, strict=True) if f)), gamma

    def _named(self, weights: Array) -> dict:
        """The weights by the name of their variable, where they are not negligible."""
        variances = self.by_variable(weights)
        kept = np.flatnonzero(variances >= _NEGLIGIBLE * variances.max())
        bands = {
            self.variables[k].name: tuple(map(rounded, weights[self.owner == k])) for k in kept
        }
        return {name: each if len(each) > 1 else each[0] for name, each in bands.items()}

    def _terms(
        self, weights: Array, amplitudes: Array
    ) -> tuple[Array, list[tuple[Array, Array | None]]]:
        """The Gram matrix; and its radial terms, the rough ones with their distances.

        It works in place, as new n × n tables would make learning noticeably slower.
        """
        features = self._scaled(weights[3])
        gram = features @ features.T + 1
        radial = []
        for k in np.flatnonzero(amplitudes):
            points = self._scaled(weights[k])
            term = squared_distances(points, points)
            distances = np.sqrt(term) if k else None
            if distances is None:
                term *= -0.5
            else:
                np.negative(distances, out=term)
                distances[distances == 0] = np.inf  # the term has no slope there
            np.exp(np.maximum(term, -100, out=term), out=term)  # subnormal numbers are slow
            term *= amplitudes[k]
            gram += term
            radial.append((term, distances))
        return gram, radial

    def _scaled(self, weights: Array) -> Array:
        """The columns of Z whose part has a weight, each times the root of it."""
        used = weights[self.part] > 0
        return self.Z[:, used] * np.sqrt(weights[self.part][used])

    def _by_part(self, table: Array, weights: Array) -> Array:
        """w_v Σ_ij table_ij·‖x_iv − x_jv‖² for each part v, where the table is symmetric."""
        Z = self._scaled(weights)
        sums = table.sum(axis=1) @ Z**2 - (table @ Z * Z).sum(axis=0)
        return 2 * np.bincount(self.part[weights[self.part] > 0], sums, len(weights))
