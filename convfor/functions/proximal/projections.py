"""Projections of rows on balls, in the inner product of μ. Rows are zero wherever μ is."""

from __future__ import annotations

import numpy as np

from convfor.functions.measure import dual_exponent, integral, norm
from convfor.numerics import Array

_MAX_STEPS = 200  # bisection alone reaches rounding level in fewer


def project_ball(R: Array, q: float, radius: float, mu: Array) -> Array:
    """Project each row on {‖x‖_q ≤ radius}, for any q in [1, ∞]."""
    if q > 1e12 or radius == 0:
        return R.clip(-radius, radius)
    if q == 2:
        return R * (radius / np.maximum(norm(R, 2, mu), radius))[:, None]
    outside = norm(R, q, mu) > radius * (1 + 1e-15)
    result = R.copy()
    if outside.any():
        rows, mu = R[outside], np.broadcast_to(mu, R.shape)[outside]
        if q < 1 + 1e-12:
            magnitudes = _on_diamond(np.abs(rows), radius, mu)
        else:
            magnitudes = radius * _on_sphere(np.abs(rows) / radius, q, mu)
        result[outside] = np.copysign(magnitudes, rows)
    return result


def _on_diamond(a: Array, radius: float, mu: Array) -> Array:
    """Solve ∫ max(a − τ, 0) dμ = radius exactly, by sorting, and return max(a − τ, 0)."""
    # Depths below the row's top keep their digits even where a dwarfs the radius.
    depth = a.max(axis=1, keepdims=True) - a
    order = depth.argsort(axis=1)
    weight = np.take_along_axis(mu, order, axis=1)
    moment = (weight * np.take_along_axis(depth, order, axis=1)).cumsum(axis=1)
    level = ((radius + moment) / weight.cumsum(axis=1)).min(axis=1, keepdims=True)
    return np.clip(level - depth, 0.0, a)


def _on_sphere(a: Array, q: float, mu: Array) -> Array:
    """Solve x + ν·x^(q−1) = a with ‖x‖_q = 1, for rows a ≥ 0 outside the unit ball.

    Newton's method finds log ν inside a bracket, and bisects when it leaves the bracket or is
    slow. All powers are taken as logarithms, so no q and no size of a overflows.
    """
    log_a = np.log(np.maximum(a, 1e-300))
    # At the solution ν = ‖a − x‖_p, which gives the bracket and, for x ∝ a, a first guess.
    size = norm(a, q, mu)
    excess = np.maximum(size - 1, 1e-17)
    high = np.log(norm(a, dual_exponent(q), mu)) + 1e-9
    low = np.log(excess * np.where(mu > 0, mu, 1.0).min(axis=1) / 2)
    log_nu = np.clip(high + np.log(excess / size), low, high)

    log_x, limit = log_a, 2 * (high - low)
    for _ in range(_MAX_STEPS):
        log_x, sensitivity = _shrink(log_a, log_nu[:, None], q, log_x)
        top = log_x.max(axis=1, keepdims=True)
        share = mu * np.exp(q * (log_x - top))
        total = share.sum(axis=1)
        log_size = top[:, 0] + np.log(total) / q
        move = log_size / np.maximum(integral(sensitivity, share) / total, 1e-300)

        low, high = np.where(log_size > 0, log_nu, low), np.where(log_size > 0, high, log_nu)
        at_rest = (np.abs(log_size) <= 2e-15) | (high - low <= 4e-16 * (1 + np.abs(log_nu)))
        move[at_rest] = 0
        # The error squares with each step, so a step this small is the last one needed.
        done = np.abs(move) <= 3e-8 * min(q - 1, 1)
        if done.all():
            log_x -= sensitivity * move[:, None]
            break
        # Newton's step in ν is nearly exact close to the ball, the one in log ν far from it.
        move = np.minimum(move, np.log1p(np.abs(move)))
        length, target = np.abs(move), log_nu + move
        trusted = done | ((target >= low) & (target <= high) & (length < limit))
        move = np.where(trusted, move, (low + high) / 2 - log_nu)
        log_x -= sensitivity * move[:, None]
        log_nu, limit = log_nu + move, np.where(trusted, 0.9 * length, high - low)
    x = np.exp(log_x) * (a > 0)
    return x / norm(x, q, mu)[:, None]


def _shrink(log_a: Array, log_nu: Array, q: float, log_x: Array) -> tuple[Array, Array]:
    """Solve x + ν·x^(q−1) = a for log x, from a guess; also return −d log x / d log ν.

    The logarithm of the left side is convex and increasing in log x, so after its first step
    Newton's method descends to the root.
    """
    offset = log_nu - log_a
    ceiling = np.minimum(log_a, -offset / (q - 1))
    floor = np.minimum(log_a - 0.7, -(offset + 0.7) / (q - 1))  # one term is at least a / 2
    log_x = np.minimum(np.maximum(log_x, floor), ceiling)
    enough = 1e-8 * min(q - 1, 1 / (q - 1)) ** 0.5 + 1e-12
    for _ in range(_MAX_STEPS):
        linear, power = np.exp(log_x - log_a), np.exp(offset + (q - 1) * log_x)
        total, derivative = linear + power, linear + (q - 1) * power
        excess = np.log(total)
        log_x = np.minimum(log_x - excess * total / derivative, ceiling)
        # The error squares with each step, so the one just taken has reached rounding level.
        if np.abs(excess).max() < enough:
            break
    return log_x, power / derivative


def project_box_and_ball(R: Array, lower: float, upper: float, radius: float, mu: Array) -> Array:
    """Project each row on {lower ≤ x ≤ upper, ‖x‖₂ ≤ radius}.

    The projection is clip(t·r) for some t ≤ 1. Its squared norm is concave and piecewise linear
    in t², so Newton's method from below ends exactly, once the set of clipped entries is stable.
    """
    result = R.clip(lower, upper)
    outside = norm(result, 2, mu) > radius
    if outside.any():
        rows, mu = R[outside], np.broadcast_to(mu, R.shape)[outside]
        squares, caps = rows**2, np.where(rows > 0, upper, lower) ** 2
        clipped = np.zeros(rows.shape, dtype=bool)
        while True:
            room = np.maximum(radius**2 - integral(np.where(clipped, caps, 0.0), mu), 0.0)
            free = integral(squares * ~clipped, mu)
            t2 = np.divide(room, free, out=np.ones(len(rows)), where=free > 0)[:, None]
            newly = (t2 * squares > caps) & ~clipped
            if not newly.any():
                break
            clipped |= newly
        result[outside] = np.where(clipped, result[outside], np.sqrt(t2) * rows)
    return result
