"""The input kernel that makes the leading principal scores of Y most likely.

The kernel is  a·exp(−D/2) + b·exp(−√D') + c·exp(−√D") + Σ_v u_v⟨x_v, x_v'⟩,  where
D = Σ_v w_v‖x_v − x_v'‖², and D' and D" have weights of their own. D" reads only the numbers that
stand beside input curves: the curves' many directions would drown a drift with the date.

Each score is a Gaussian process with that kernel plus 1, and has its own amplitude. The first has
one ratio of noise to amplitude, and the rest another.
The rows of a group share a part of their noise, so a kernel gains nothing by recognising a group.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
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
from convfor.tuned.search.subsample import Subsample

_SCORES = 8
_NOISES = 1e-6, 1e3  # the limits on a ratio of noise to amplitude
_PRIOR_WIDTH = 1.5  # of each logarithm's own normal deviation, and of one that its variable shares
FEW_CURVES = 100  # fewer cannot tell the weight of a curve's level from that of its outline
_LEAST_START = 0.1  # of an even share: a variable that starts lower would be slow to come back
_NEGLIGIBLE = 2e-3  # a weight below this share of its term's largest is left out


class KernelParameters(NamedTuple):
    """The numbers in the kernel. The first four have an entry for each part of the inputs."""

    smooth: Array  # w
    rough: Array
    drift: Array
    linear: Array  # u
    amplitudes: Array  # a, b and c
    noises: Array  # of a row alone: for the first score, and for the others
    shared: Array  # the same for the noise that a group shares

    @classmethod
    def of(cls, logarithms: Array) -> KernelParameters:
        """From the vector that the optimiser moves."""
        values = np.exp(logarithms)
        return cls(*np.split(values[:-7], 4), *np.split(values[-7:], [3, 5]))


class KernelEstimate(NamedTuple):
    """The logarithms of `KernelParameters`, and how sure they are."""

    logarithms: Array
    cost: float  # the negative log posterior; infinite for a mere start
    axes: Array  # a root of its inverse Hessian, along which a later estimate needs few steps


@dataclass(frozen=True)
class KernelFamily:
    """The kernels of one reading of the inputs as variables."""

    subsample: Subsample
    variables: tuple[Variable, ...]
    Z: Array  # their columns, centred and scaled; for a long curve, its cosine coefficients
    part: Array  # for each column, the part that it belongs to
    owner: Array  # for each part its variable: a long curve has a level, outline and detail

    @classmethod
    def of(cls, subsample: Subsample, variables: tuple[Variable, ...], count: int) -> KernelFamily:
        """The family on the inputs of a subsample, to be learned from ``count`` curves."""
        cuts = BANDS[2 if count < FEW_CURVES else 3]
        inputs, parts, owner = subsample.inputs, [], []
        centred = inputs.values - inputs.mean
        for k, variable in enumerate(variables):
            own = [centred[:, in_order(variable)] * inputs.unit_factor(variable.columns)]
            if not variable.levels and len(variable.columns) >= 2 * cuts[-1]:
                own = np.split(dct(own[0], norm="ortho"), cuts, axis=1)
            parts += own
            owner += [k] * len(own)
        part = np.repeat(np.arange(len(parts)), [own.shape[1] for own in parts])
        return cls(subsample, variables, np.hstack(parts), part, np.array(owner))

    @property
    def prior(self) -> Array:
        """The logarithms that the prior centres on: all variables matter alike, and mildly."""
        weights = np.repeat([0.3, 0.3, 0.3, 0.1], len(self.owner)) / len(self.variables)
        return np.log(np.r_[weights, 1, 1, 0.3, 0.1, 0.1, 0.1, 0.1])

    @cached_property
    def covariance(self) -> Array:
        """That of the prior, in which a variable's weights move together."""
        owner = np.r_[np.tile(self.owner, 4), -1 - np.arange(7)]
        return _PRIOR_WIDTH**2 * (np.eye(len(owner)) + (owner[:, None] == owner))

    @cached_property
    def precision(self) -> Array:
        """That of the prior, which leaves the noises free."""
        return np.pad(np.linalg.inv(self.covariance[:-4, :-4]), (0, 4))

    @cached_property
    def numbers(self) -> Array:
        """For each part, whether it is a number beside input curves."""
        single = np.array([len(v.columns) == 1 and not v.boolean for v in self.variables])
        curves = any(len(v.columns) > 1 and not v.levels for v in self.variables)
        return single[self.owner] & curves

    def parameters(self, logarithms: Array) -> KernelParameters:
        """Those of a member of the family."""
        found = KernelParameters.of(logarithms)
        found.drift[~self.numbers] = 0
        found.amplitudes[2] *= self.numbers.any()
        return found

    @cached_property
    def mates(self) -> tuple[Array, ...]:
        """The pairs of rows that are held out together; none if all rows stand alone."""
        holdout = self.subsample.holdout
        return np.nonzero((holdout.codes[:, None] == holdout.codes) & (holdout.count < len(self.Z)))

    def start(self, earlier: Array | None = None) -> KernelEstimate:
        """The prior; or the prior with each variable as relevant as it was in ``earlier``.

        While irrelevant variables still blur the distances, a term can fade that would be useful
        without them. Starting again brings it back.
        """
        logarithms = self.prior
        if earlier is not None:
            shares = np.array([*self.relevance(earlier).values()])
            shares = np.maximum(shares * len(shares), _LEAST_START)
            logarithms[:-7] += np.tile(np.log(shares)[self.owner], 4)
            logarithms[-4:] = earlier[-4:]
        return KernelEstimate(logarithms, np.inf, np.linalg.cholesky(self.covariance) / 2)

    def relevance(self, logarithms: Array) -> dict[Variable, float]:
        """Each variable's share of what the kernel varies by."""
        *weights, amplitudes, _, _ = self.parameters(logarithms)
        *radial, linear = map(self.by_variable, weights)
        shares = amplitudes @ [own / (1 + own.sum()) for own in radial] + linear
        return dict(zip(self.variables, shares / (shares.sum() or 1.0), strict=True))

    def by_variable(self, weights: Array) -> Array:
        """The variance of each variable, when its parts have these weights."""
        variances = np.average(self.Z**2, axis=0, weights=self.subsample.inputs.weights)
        return np.bincount(self.owner[self.part], variances * weights[self.part])

    def gram(self, logarithms: Array) -> Array:
        """The Gram matrix, with the constant."""
        return self._terms(self.parameters(logarithms))[0]

    def learn(
        self, Y: Array, earlier: KernelEstimate, steps: int, count: Callable[[], object]
    ) -> KernelEstimate:
        """The most probable logarithms for some curves, starting from an ``earlier`` estimate."""
        weights, measure = self.subsample.inputs.weights, self.subsample.measure
        centred = (Y - centre(Y, weights, None)) * np.sqrt(np.outer(weights, measure))
        scores, sizes, _ = np.linalg.svd(centred, full_matrices=False)
        kept = np.flatnonzero(sizes[:_SCORES] > 1e-6 * sizes[0])
        if not len(kept):
            return earlier._replace(cost=0.0)
        low, high = self.prior - 12, self.prior + 12
        low[-4:], high[-4:] = np.log(_NOISES)

        @cache  # the optimiser begins where a start was tried
        def objective(*logarithms: float) -> tuple[float, Array]:
            count()
            inside = np.clip(logarithms, low, high)
            cost, gradient = self.objective(inside, scores[:, kept], sizes[kept] / sizes[0])
            return cost, gradient * (inside == logarithms)

        start, cost, axes = earlier
        if cost == np.inf:  # from a wide kernel, no slope leads to a quick oscillation
            smooth = np.arange(len(start)) < len(self.owner)
            starts = (start + smooth * np.log(factor) for factor in (1, 30, 1000))
            start = min(starts, key=lambda each: objective(*each)[0])

        def turned(step: Array) -> tuple[float, Array]:
            cost, gradient = objective(*(start + axes @ step))
            return cost, gradient @ axes

        options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-5}
        found = minimize(turned, 0 * start, jac=True, method="L-BFGS-B", options=options)
        values, vectors = np.linalg.eigh(found.hess_inv.todense())
        logarithms = (start + axes @ found.x).clip(low, high)
        return KernelEstimate(
            logarithms, float(found.fun), axes @ vectors * np.sqrt(np.abs(values))
        )

    def objective(self, logarithms: Array, scores: Array, shares: Array) -> tuple[float, Array]:
        """The negative log posterior and its gradient. Score k counts ``shares[k]`` times."""
        parameters, n = self.parameters(logarithms), len(scores)
        gram, radial = self._terms(parameters)
        roots = np.sqrt(self.subsample.inputs.weights)[:, None]
        gram *= (masses := roots * roots.T)
        slope = np.zeros((n, n))  # the derivative in the Gram matrix
        cost, by_noise, by_shared, (i, j) = 0.0, [], [], self.mates
        alone = gram[i, j]
        for own, noise, shared in zip((slice(1), slice(1, None)), *parameters[-2:], strict=True):
            gram[i, j] = alone + (common := shared * masses[i, j])
            inverse, log_determinant = inverse_and_log_determinant(gram, noise)
            duals = inverse @ scores[:, own]
            fits = np.sum(duals * scores[:, own], axis=0)  # n times each score's best amplitude
            cost += shares[own] @ (n * np.log(fits) + log_determinant) / 2
            duals *= np.sqrt(n / 2 * shares[own] / fits)
            inverse *= shares[own].sum() / 2
            inverse -= duals @ duals.T
            by_noise.append(noise * np.trace(inverse))
            by_shared.append(common @ inverse[i, j])
            slope += inverse
        slope *= masses
        by_weight, by_amplitude = np.zeros((3, len(self.owner))), np.zeros(3)
        for k, (term, distances) in enumerate(radial):
            term *= slope
            by_amplitude[k] = term.sum()
            if distances is not None:
                term /= distances
            by_weight[k] = -self._by_part(term, parameters[k]) / 2
        gradient = np.r_[
            by_weight.ravel(),
            np.bincount(self.part, (slope @ self.Z * self.Z).sum(axis=0)) * parameters.linear,
            by_amplitude,
            by_noise,
            by_shared,
        ]
        pull = self.precision @ (offset := logarithms - self.prior)
        return cost + offset @ pull / 2, gradient + pull

    def kernel(self, logarithms: Array) -> tuple[Kernel, float]:
        """The kernel as a value, with a diagonal of about 1; and the ``gamma`` that it needs."""
        *weights, amplitudes, _, _ = self.parameters(logarithms)
        totals = [self.by_variable(own).sum() or 1.0 for own in weights]
        factors = np.r_[amplitudes, totals[3]] / (amplitudes.sum() + totals[3])
        rough = (Matern(0.5, rounded(total / totals[0])) for total in totals[1:3])
        terms, gamma = [Gaussian(1), *rough, Linear()], totals[0] / 2
        factors = list(map(rounded, factors))
        if len(self.owner) == 1:  # there is nothing to weigh, so gamma is in X's own units
            unit = self.subsample.inputs.unit_factor(self.variables[0].columns) ** 2 or 1.0
            factors[3], gamma = factors[3] * unit, rounded(gamma) * unit
        else:
            named = (self._named(own / total) for own, total in zip(weights, totals, strict=True))
            terms = [t.weighted(w) if w else t for t, w in zip(terms, named, strict=True)]
            gamma = rounded(gamma)
        return KernelSum.of(*(f * t for f, t in zip(factors, terms, strict=True) if f)), gamma

    def _named(self, weights: Array) -> dict:
        """The weights by the name of their variable, where they are not negligible."""
        variances, named = self.by_variable(weights), {}
        for k in np.flatnonzero(variances >= _NEGLIGIBLE * variances.max()):
            own = tuple(map(rounded, weights[self.owner == k]))
            named[self.variables[k].name] = own if len(own) > 1 else own[0]
        return named

    def _terms(
        self, parameters: KernelParameters
    ) -> tuple[Array, list[tuple[Array, Array | None]]]:
        """The Gram matrix; and its radial terms, the rough ones with their distances."""
        gram, radial = (straight := self._scaled(parameters.linear)) @ straight.T + 1, []
        for k in np.flatnonzero(parameters.amplitudes):
            term, distances = squared_distances(z := self._scaled(parameters[k]), z), None
            if k:
                distances = np.sqrt(term)
                np.negative(distances, out=term)
                distances[distances == 0] = np.inf  # the term has no slope there
            else:
                term *= -0.5
            np.exp(np.maximum(term, -100, out=term), out=term)
            term *= parameters.amplitudes[k]
            gram += term
            radial.append((term, distances))
        return gram, radial

    def _scaled(self, weights: Array) -> Array:
        used = weights[self.part] > 0
        return self.Z[:, used] * np.sqrt(weights[self.part][used])

    def _by_part(self, table: Array, weights: Array) -> Array:
        """w_v Σ_ij table_ij·‖x_iv − x_jv‖² for each part v, where the table is symmetric."""
        Z, parts = self._scaled(weights), self.part[weights[self.part] > 0]
        sums = table.sum(axis=1) @ Z**2 - (table @ Z * Z).sum(axis=0)
        return 2 * np.bincount(parts, sums, len(weights))


def rounded(value: float) -> float:
    """Three significant digits: more would only make a kernel harder to read."""
    return float(f"{value:.3g}")
