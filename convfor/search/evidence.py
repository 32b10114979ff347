"""The input kernel that makes the leading principal scores of Y most likely.

The kernel is  a·exp(−D/2) + b·exp(−√D') + Σ_v u_v⟨x_v, x_v'⟩,  where D = Σ_v w_v‖x_v − x_v'‖² and
D' is the same with weights of its own. Each score is a Gaussian process with that kernel plus 1,
and has its own amplitude and noise.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.optimize import minimize

from ..kernels import Gaussian, Kernel, Linear, Matern, Sum
from ..kernels.matern import squared_distances
from ..kernels.weighted import OUTLINE, in_order, unit_factor
from ..numerics import Array
from ..variables import Variable
from .overview import Overview

_SCORES = 8
_NOISES = np.logspace(-6, 3, 73)  # the ratios of noise to amplitude that a score may have
_PRIOR_WIDTH = 2.0  # of the normal prior on each logarithm
_NEGLIGIBLE = 2e-3  # a weight below this share of its term's largest is left out


class Parameters(NamedTuple):
    """The numbers in the kernel. The first three have an entry for each part of the inputs."""

    smooth: Array  # w
    rough: Array
    linear: Array  # u
    amplitudes: Array  # a and b

    @classmethod
    def of(cls, logarithms: Array) -> Parameters:
        """From the vector that the optimiser moves."""
        values = np.exp(logarithms)
        return cls(*np.split(values[:-2], 3), values[-2:])  # type: ignore[call-arg]


@dataclass(frozen=True)
class Family:
    """The kernels of one reading of the inputs as variables."""

    overview: Overview
    variables: tuple[Variable, ...]
    Z: Array  # their columns, centred and scaled; for a long curve, its cosine coefficients
    part: Array  # for each column, the part that it belongs to
    owner: Array  # for each part its variable: a long curve has an outline and a detail

    @classmethod
    def of(cls, overview: Overview, variables: tuple[Variable, ...]) -> Family:
        """The family on the inputs of an overview."""
        inputs, parts, owner = overview.inputs, [], []
        centred = inputs.values - inputs.mean
        for k, variable in enumerate(variables):
            own = [centred[:, in_order(variable)] * unit_factor(inputs, variable.columns)]
            if not variable.levels and len(variable.columns) >= 2 * OUTLINE:
                own = np.split(dct(own[0], norm="ortho"), [OUTLINE], axis=1)
            parts += own
            owner += [k] * len(own)
        part = np.repeat(np.arange(len(parts)), [own.shape[1] for own in parts])
        return cls(overview, variables, np.hstack(parts), part, np.array(owner))

    @property
    def prior(self) -> Array:
        """The logarithms that the prior centres on: all variables matter alike, and mildly."""
        weights = np.repeat([0.3, 0.3, 0.1], len(self.owner)) / len(self.variables)
        return np.log(np.r_[weights, 1, 1])

    def by_variable(self, weights: Array) -> Array:
        """The variance of each variable, when its parts have these weights."""
        variances = np.average(self.Z**2, axis=0, weights=self.overview.inputs.weights)
        return np.bincount(self.owner[self.part], variances * weights[self.part])

    def gram(self, logarithms: Array) -> Array:
        """The Gram matrix, with the constant."""
        return self._terms(Parameters.of(logarithms))[0]

    def learn(
        self, Y: Array, start: Array | None, steps: int, count: Callable[[], object]
    ) -> tuple[Array, float]:
        """The most probable logarithms for some curves, and their negative log posterior."""
        centred = self.overview.centred(Y) * np.sqrt(self.overview.measure)
        scores, sizes, _ = np.linalg.svd(centred, full_matrices=False)
        kept = np.flatnonzero(sizes[:_SCORES] > 1e-6 * sizes[0])
        if not len(kept):
            return self.prior, 0.0

        def objective(logarithms: Array) -> tuple[float, Array]:
            count()
            return self.objective(logarithms, scores[:, kept], sizes[kept] / sizes[0])

        if start is None:  # from a wide kernel, no slope leads to a quick oscillation
            smooth = np.arange(len(self.prior)) < len(self.owner)
            starts = (self.prior + smooth * np.log(factor) for factor in (1, 30, 1000))
            start = min(starts, key=lambda each: objective(each)[0])
        bounds = np.c_[self.prior - 12, self.prior + 12]
        options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-5}
        found = minimize(objective, start, jac=True, bounds=bounds, options=options)
        return found.x, float(found.fun)

    def objective(self, logarithms: Array, scores: Array, shares: Array) -> tuple[float, Array]:
        """The negative log posterior and its gradient. Score k counts ``shares[k]`` times."""
        parameters, n = Parameters.of(logarithms), len(scores)
        gram, smooth, rough, distances = self._terms(parameters)
        values, vectors = self.overview.diagonalise(gram)
        rotated, variances = vectors.T @ scores, values[:, None] + _NOISES
        # The best amplitude has a closed form, and the best noise is picked from a list.
        fits = (rotated**2).T @ (1 / variances)
        costs = (n * np.log(fits) + np.log(variances).sum(axis=0)) / 2
        best = np.arange(len(shares)), costs.argmin(axis=1)
        inverses = 1 / variances[:, best[1]]

        vectors *= np.sqrt(self.overview.inputs.weights)[:, None]
        duals = vectors @ (rotated * inverses) * np.sqrt(n * shares / fits[best])
        vectors *= np.sqrt(inverses @ shares)
        slope = (vectors @ vectors.T - duals @ duals.T) / 2  # the derivative in the Gram matrix
        smooth *= slope
        rough *= slope
        by_distance = np.divide(rough, distances, out=np.zeros((n, n)), where=distances > 0)
        gradient = np.r_[
            -self._by_part(smooth) / 2 * parameters.smooth,
            -self._by_part(by_distance) / 2 * parameters.rough,
            np.bincount(self.part, (slope @ self.Z * self.Z).sum(axis=0)) * parameters.linear,
            smooth.sum(),
            rough.sum(),
        ]
        offset = (logarithms - self.prior) / _PRIOR_WIDTH
        return shares @ costs[best] + offset @ offset / 2, gradient + offset / _PRIOR_WIDTH

    def kernel(self, logarithms: Array) -> tuple[Kernel, float]:
        """The kernel as a value, with a diagonal of about 1; and the ``gamma`` that it needs."""
        *weights, amplitudes = Parameters.of(logarithms)
        totals = [self.by_variable(own).sum() or 1.0 for own in weights]
        factors = np.r_[amplitudes, totals[2]] / (amplitudes.sum() + totals[2])
        terms = [Gaussian(1), Matern(0.5, rounded(totals[1] / totals[0])), Linear()]
        gamma = totals[0] / 2
        if len(self.owner) == 1:  # there is nothing to weigh, so gamma is in X's own units
            unit = unit_factor(self.overview.inputs, self.variables[0].columns) ** 2 or 1.0
            factors[2], gamma = rounded(factors[2]) * unit, rounded(gamma) * unit
            return rounded(factors[0]) * terms[0] + rounded(factors[1]) * terms[1] + factors[
                2
            ] * terms[2], gamma
        weighted = (
            rounded(factor) * term.weighted(self._named(own / total))
            for factor, term, own, total in zip(factors, terms, weights, totals, strict=True)
        )
        return Sum.of(*weighted), rounded(gamma)

    def _named(self, weights: Array) -> dict:
        """The weights by the name of their variable, where they are not negligible."""
        variances, named = self.by_variable(weights), {}
        for k in np.flatnonzero(variances >= _NEGLIGIBLE * variances.max()):
            own = tuple(map(rounded, weights[self.owner == k]))
            named[self.variables[k].name] = own if len(own) > 1 else own[0]
        return named

    def _terms(self, parameters: Parameters) -> tuple[Array, Array, Array, Array]:
        """The Gram matrix, its smooth and its rough term, and √D'."""
        near, far, straight = (self.Z * np.sqrt(weights[self.part]) for weights in parameters[:3])
        distances = np.sqrt(squared_distances(far, far))
        a, b = parameters.amplitudes
        smooth = a * np.exp(np.minimum(squared_distances(near, near), 200) / -2)
        rough = b * np.exp(-np.minimum(distances, 100))
        return 1 + smooth + rough + straight @ straight.T, smooth, rough, distances

    def _by_part(self, table: Array) -> Array:
        """Σ_ij table_ij·‖x_iv − x_jv‖² for each part v, where the table is symmetric."""
        Z = self.Z
        return 2 * np.bincount(self.part, table.sum(axis=1) @ Z**2 - (table @ Z * Z).sum(axis=0))


def rounded(value: float) -> float:
    """Three significant digits: more would only make a kernel harder to read."""
    return float(f"{value:.3g}")
