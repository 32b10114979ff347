"""Projections on a ball of rows that change little from one call to the next."""

from __future__ import annotations

import numpy as np

from convfor.functions.measure import integral
from convfor.functions.proximal.projections import project_ball
from convfor.numerics import Array

_MAX_STEPS = 8  # after which a row starts afresh


class BallTracker:
    """`project_ball` under one measure, by Newton's method from the last call's solution."""

    def __init__(self, q: float, mu: Array) -> None:
        self.q, self.mu = q, np.ascontiguousarray(mu)
        self.multipliers = np.zeros(len(mu))
        self.roots = np.zeros(mu.shape)

    def __call__(self, R: Array, radius: float) -> Array:
        q = self.q
        if q == 2 or q > 100 or 1 < q < 1.01 or not radius:
            return project_ball(R, q, radius, self.mu)
        sizes = np.abs(R)
        sizes *= 1 / radius
        with np.errstate(all="ignore"):
            result, failed = self._on_diamond(sizes) if q == 1 else self._on_sphere(sizes)
            if failed.any():
                result[failed] = project_ball(sizes[failed], q, 1.0, self.mu[failed])
                self._remember(sizes[failed], result[failed], failed)
        result *= radius
        return np.copysign(result, R, out=result)

    def _remember(self, a: Array, x: Array, rows: Array) -> None:
        # a − x = ν·x^(q−1), and ∫ x^q dμ = 1.
        self.multipliers[rows] = integral((a - x) * x, self.mu[rows])
        self.roots[rows] = x ** min(self.q - 1, 1)

    def _on_diamond(self, a: Array) -> tuple[Array, Array]:
        """Solve ∫ max(a − ν, 0) dμ = 1, which is convex and piecewise linear in ν."""
        nu, ones = self.multipliers, np.ones(a.shape[1])
        above, failed = a > nu[:, None], np.zeros(len(a), dtype=bool)
        for _ in range(_MAX_STEPS):
            weights, last = self.mu * above, above
            nu = np.fmax((integral(weights, a) - 1) / (weights @ ones), 0.0)
            if np.array_equal(above := a > nu[:, None], last):
                break
        else:
            failed = (above != last).any(axis=1)
        self.multipliers = nu
        # Where ν dwarfs the radius, a − ν has lost its digits.
        return np.maximum(a - nu[:, None], 0.0), failed | (nu > 1e4)

    def _on_sphere(self, a: Array) -> tuple[Array, Array]:
        """Solve x + ν·x^(q−1) = a and ∫ x^q dμ = 1 together, for the rows outside the ball.

        The unknown t is whichever of x and x^(q−1) makes the other a power tᵉ with e > 1.
        """
        q, result, failed = self.q, a.copy(), np.zeros(len(a), dtype=bool)
        outside = integral(a**q, self.mu) > 1
        rows = slice(None) if outside.all() else np.flatnonzero(outside)
        a, mu, t, nu = a[rows], self.mu[rows], self.roots[rows], self.multipliers[rows, None]
        e = max(q - 1, 1 / (q - 1))
        for _ in range(_MAX_STEPS):
            lower = t ** (e - 1)
            power = lower * t
            if q > 2:
                error, slope, pull = t + nu * power - a, 1 + (e * nu) * lower, power
            else:
                error, slope, pull = power + nu * t - a, e * lower + nu, t
            weights = mu * power
            excess = (integral(weights, t) - 1) / (e + 1)
            weights /= slope
            move = ((excess - integral(weights, error)) / integral(weights, pull))[:, None]
            change = (error + move * pull) / slope
            t, nu = np.maximum(t - change, 0.0), nu + move
            # The error squares with each step.
            lengths = np.abs(change).max(axis=1)
            if not (lengths > 1e-6).any():
                break
        self.roots[rows], self.multipliers[rows] = t, nu[:, 0]
        result[rows] = t if q > 2 else t**e
        failed[rows] = ~((lengths <= 1e-6) & (nu[:, 0] >= 0))
        return result, failed
