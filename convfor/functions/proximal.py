"""The algorithms behind the proximal maps that have no closed form.

All work in the inner product of μ, on all rows at once. Rows are zero wherever μ is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from convfor.functions.measure import dual_exponent, integral, norm
from convfor.functions.sites import Polyline
from convfor.numerics import Array

if TYPE_CHECKING:
    from convfor.functions.base import ConvexFunction

_MAX_STEPS = 200  # of a projection from scratch; bisection alone reaches rounding level in fewer
_MAX_WARM_STEPS = 8  # from the last solution, after which a row starts from scratch
# In `Fusion`, changing every wrong interval at once is fast, but may cycle. From this round on
# only the first of each row changes, which is Murty's rule and always ends.
_BOLD_ROUNDS = 100
_ROOT_ACCURACY = 2e-15  # relative
_MAX_ROOT_STEPS = 100
_MAX_GRADIENT_STEPS = 5000
_PATIENCE = 30  # gradient steps without progress, after which rounding is taken to be the limit


def project_ball(R: Array, q: float, radius: float, mu: Array) -> Array:
    """Project each row on {‖x‖_q ≤ radius}, for any q in [1, ∞]."""
    if q > 1e12 or radius == 0:
        return R.clip(-radius, radius)
    if q == 2:
        return R * (radius / np.maximum(norm(R, 2, mu), radius))[:, None]
    outside = norm(R, q, mu) > radius * (1 + 1e-15)
    result = R.copy()
    if outside.any():
        rows = R[outside]
        mu = np.broadcast_to(mu, R.shape)[outside]
        if q < 1 + 1e-12:
            magnitudes = _on_l1_sphere(np.abs(rows), radius, mu)
        else:
            magnitudes = radius * _on_lq_sphere(np.abs(rows) / radius, q, mu)
        result[outside] = np.copysign(magnitudes, rows)
    return result


def _on_l1_sphere(a: Array, radius: float, mu: Array) -> Array:
    """Solve ∫ max(a − τ, 0) dμ = radius exactly, by sorting, and return max(a − τ, 0)."""
    # Work with each entry's distance below the row's largest. Unlike a − τ, that loses no digits
    # where a is far larger than the radius.
    depth = a.max(axis=1, keepdims=True) - a
    order = depth.argsort(axis=1)
    weight = np.take_along_axis(mu, order, axis=1)
    moment = (weight * np.take_along_axis(depth, order, axis=1)).cumsum(axis=1)
    level = ((radius + moment) / weight.cumsum(axis=1)).min(axis=1, keepdims=True)
    return np.clip(level - depth, 0.0, a)


def _on_lq_sphere(a: Array, q: float, mu: Array) -> Array:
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

    log_x = log_a
    limit = 2 * (high - low)  # on the next Newton step; each must be shorter than the last
    for _ in range(_MAX_STEPS):
        log_x, sensitivity = _shrink(log_a, log_nu[:, None], q, log_x)
        top = log_x.max(axis=1, keepdims=True)
        share = mu * np.exp(q * (log_x - top))
        total = share.sum(axis=1)
        log_size = top[:, 0] + np.log(total) / q
        move = log_size / np.maximum(integral(sensitivity, share) / total, 1e-300)

        low = np.where(log_size > 0, log_nu, low)
        high = np.where(log_size > 0, high, log_nu)
        at_rest = (np.abs(log_size) <= 2e-15) | (high - low <= 4e-16 * (1 + np.abs(log_nu)))
        move[at_rest] = 0
        # The error squares with each step, so a step this small is the last one needed.
        done = np.abs(move) <= 3e-8 * min(q - 1, 1)
        if done.all():
            log_x -= sensitivity * move[:, None]
            break
        # Newton's step in ν is nearly exact close to the ball, the one in log ν far from it.
        move = np.minimum(move, np.log1p(np.abs(move)))
        length = np.abs(move)
        target = log_nu + move
        trusted = done | ((target >= low) & (target <= high) & (length < limit))
        move = np.where(trusted, move, (low + high) / 2 - log_nu)
        log_x -= sensitivity * move[:, None]
        log_nu = log_nu + move
        limit = np.where(trusted, 0.9 * length, high - low)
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
        linear = np.exp(log_x - log_a)
        power = np.exp(offset + (q - 1) * log_x)
        total = linear + power
        derivative = linear + (q - 1) * power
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
        rows = R[outside]
        mu = np.broadcast_to(mu, R.shape)[outside]
        squares = rows**2
        caps = np.where(rows > 0, upper, lower) ** 2
        clipped = np.zeros(rows.shape, dtype=bool)
        while True:
            remaining = np.maximum(radius**2 - integral(np.where(clipped, caps, 0.0), mu), 0.0)
            free = integral(squares * ~clipped, mu)
            t2 = np.divide(remaining, free, out=np.ones(len(rows)), where=free > 0)[:, None]
            newly = (t2 * squares > caps) & ~clipped
            if not newly.any():
                break
            clipped |= newly
        result[outside] = np.where(clipped, result[outside], np.sqrt(t2) * rows)
    return result


class BallTracker:
    """`project_ball` under one measure, by Newton's method from the last call's solution."""

    def __init__(self, q: float, mu: Array) -> None:
        self.q = q
        self.mu = np.ascontiguousarray(mu)
        # The last solution: the multiplier ν of each row, and the unknown t of each entry.
        self.multipliers = np.zeros(len(mu))
        self.roots = np.zeros(mu.shape)

    def __call__(self, R: Array, radius: float) -> Array:
        q = self.q
        # There is a closed form, or the powers are too steep to take without logarithms.
        if q == 2 or q > 100 or 1 < q < 1.01 or not radius:
            return project_ball(R, q, radius, self.mu)
        sizes = np.abs(R) * (1 / radius)
        with np.errstate(all="ignore"):
            result, failed = self._on_l1_sphere(sizes) if q == 1 else self._on_lq_sphere(sizes)
            if failed.any():
                x = result[failed] = project_ball(sizes[failed], q, 1.0, self.mu[failed])
                # The next call starts here. As a − x = ν·x^(q−1) and ∫ x^q dμ = 1, ν = ⟨a − x, x⟩.
                self.multipliers[failed] = integral((sizes[failed] - x) * x, self.mu[failed])
                self.roots[failed] = x ** min(q - 1, 1)
        result *= radius
        return np.copysign(result, R, out=result)

    def _on_l1_sphere(self, a: Array) -> tuple[Array, Array]:
        """Solve ∫ max(a − ν, 0) dμ = 1, which is convex and piecewise linear in ν."""
        ones = np.ones(a.shape[1])
        above = a > self.multipliers[:, None]
        for _ in range(_MAX_WARM_STEPS):
            last = above
            weights = self.mu * above
            nu = np.fmax((integral(weights, a) - 1) / (weights @ ones), 0.0)
            above = a > nu[:, None]
            failed = (above != last).any(axis=1)
            if not failed.any():
                break
        self.multipliers = nu
        # Where ν is far larger than the radius, a − ν has lost too many digits.
        return np.maximum(a - nu[:, None], 0.0), failed | (nu > 1e4)

    def _on_lq_sphere(self, a: Array) -> tuple[Array, Array]:
        """Solve x + ν·x^(q−1) = a and ∫ x^q dμ = 1 together, for the rows outside the ball.

        The unknown t is whichever of x and x^(q−1) makes the other a power tᵉ with e > 1.
        """
        q = self.q
        result = a.copy()
        failed = np.zeros(len(a), dtype=bool)
        outside = integral(a**q, self.mu) > 1
        rows = slice(None) if outside.all() else np.flatnonzero(outside)
        a = a[rows]
        mu = self.mu[rows]
        t = self.roots[rows]
        nu = self.multipliers[rows, None]
        e = max(q - 1, 1 / (q - 1))
        for _ in range(_MAX_WARM_STEPS):
            lower = t ** (e - 1)
            power = lower * t
            # The error of each entry's equation, and its derivatives in ν and in t.
            by_nu = power if q > 2 else t
            error = (t if q > 2 else power) + nu * by_nu - a
            by_t = 1 + (e * nu) * lower if q > 2 else e * lower + nu
            weights = mu * power
            excess = (integral(weights, t) - 1) / (e + 1)
            weights /= by_t
            move = ((excess - integral(weights, error)) / integral(weights, by_nu))[:, None]
            change = (error + move * by_nu) / by_t
            t = np.maximum(t - change, 0.0)
            nu = nu + move
            # The error squares with each step.
            lengths = np.abs(change).max(axis=1)
            if not (lengths > 1e-6).any():
                break
        self.roots[rows] = t
        self.multipliers[rows] = nu[:, 0]
        result[rows] = t if q > 2 else t**e
        failed[rows] = ~((lengths <= 1e-6) & (nu[:, 0] >= 0))
        return result, failed


class Fusion:
    """The map r ↦ argmin_u step·Σ max(upper·d, lower·d) + ½‖u − r‖², over the jumps d of u.

    The solution is constant on stretches. The running sum p of μ·(u − r) stays between
    step·lower and step·upper, and touches the upper bound where u rises and the lower where it
    falls. So a guess of the rises and falls gives u and p by sums over the stretches, and shows
    which intervals were guessed wrongly: a primal–dual active set method, which ends exactly.
    Each call starts from the rises and falls of the one before.
    """

    def __init__(self, line: Polyline, lower: Array | float, upper: Array | float) -> None:
        # One entry for each node, about what follows it. The end of a row is a cut at which p = 0.
        self.line = line
        self.ends = np.diff(line.row, append=-1) != 0
        self.bounds = np.zeros((2, len(line.mass)))
        self.bounds[0, line.left] = lower
        self.bounds[1, line.left] = upper
        self.signs: Array | None = None  # 1 at a rise, −1 at a fall and 0 inside a stretch

    def __call__(self, R: Array, step: float) -> Array:
        if not len(self.line.left):
            return R
        y = self.line.values(R)
        mass = self.line.mass
        moments = mass * y
        lower, upper = step * self.bounds
        if self.signs is None:
            jumps = np.diff(y, append=0.0)
            rises = (jumps > 0) & (upper < np.inf)
            falls = (jumps < 0) & (lower > -np.inf)
            self.signs = (rises.astype(np.int8) - falls) * ~self.ends
        signs = self.signs
        rounds = 0
        while True:
            # The level of each stretch, from the values that p is held at on its two ends.
            cuts = np.logical_or(signs, self.ends).nonzero()[0]
            starts = np.concatenate(([0], cuts[:-1] + 1))
            sides = signs[cuts]
            held = np.where(sides > 0, upper[cuts], lower[cuts])
            before = np.concatenate(([0.0], held[:-1]))
            sizes = cuts - starts + 1
            levels = np.add.reduceat(moments, starts) + held - before
            levels /= np.add.reduceat(mass, starts)

            # Join the stretches whose levels contradict the guess.
            wrong = cuts[:-1][sides[:-1] * (levels[1:] - levels[:-1]) < 0]
            if len(wrong) and rounds < _BOLD_ROUNDS:
                signs[wrong] = 0
                continue
            rounds += 1  # joining alone cannot cycle, so it does not count

            # Break a stretch inside which p leaves its bounds by more than rounding.
            u = levels.repeat(sizes)
            p = (mass * u - moments).cumsum()
            p -= (p[cuts] - held).repeat(sizes)
            excess = np.maximum(p - upper, lower - p)
            excess[cuts] = 0
            broken = (excess > 0).nonzero()[0]
            if len(broken):
                noise = 1e-14 * (np.add.reduceat(np.abs(moments), starts) + abs(held) + abs(before))
                broken = broken[excess[broken] > noise[cuts.searchsorted(broken)]]
            if not (len(broken) or len(wrong)):
                return self.line.moved(R, u)
            if rounds < _BOLD_ROUNDS:  # a stretch breaks where the excess peaks
                wrong = broken[excess[broken] >= np.maximum(excess[broken - 1], excess[broken + 1])]
            else:
                wrong = np.union1d(wrong, broken)
                wrong = wrong[np.diff(self.line.row[wrong], prepend=-1) > 0]
            signs[wrong] = np.where(signs[wrong], 0, np.where(p[wrong] > upper[wrong], 1, -1))


def increasing_root(function: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """For each entry, where an increasing function of that entry crosses zero; it may jump there.

    If it keeps one sign from ``low`` to ``high``, the result is the nearer end. The method is
    Chandrupatla's (1997): inverse quadratic interpolation where that is safe, else bisection.
    """
    # a is the latest point, b the other end of the bracket, and c the end that a has replaced.
    with np.errstate(all="ignore"):
        fa = function(low)
        fb = function(high)
        a = np.where(fb <= 0, high, low)
        b = np.where(fa >= 0, a, high)
        share = np.nan_to_num(fa / (fa - fb), nan=0.5).clip(0.01, 0.99)  # of the way from a to b
        floor = _ROOT_ACCURACY * np.minimum(high - low, 1e-3 * (np.abs(low) + np.abs(high)))
        for _ in range(_MAX_ROOT_STEPS):
            x = a + share * (b - a)
            fx = function(x)
            same_side = (fx < 0) == (fa < 0)
            c = np.where(same_side, a, b)
            fc = np.where(same_side, fa, fb)
            b = np.where(fx == 0, x, np.where(same_side, b, a))
            fb = np.where(same_side, fb, fa)
            a = x
            fa = fx
            margin = (_ROOT_ACCURACY * np.abs(a) + floor) / np.abs(b - a)
            if not (margin < 0.5).any():
                break
            place = (a - b) / (c - b)
            rise = (fa - fb) / (fc - fb)
            safe = (rise**2 < place) & ((1 - rise) ** 2 < 1 - place)
            quadratic = fc / (fb - fc) / (fb - fa) + (c - a) / (b - a) * fb / (fc - fa) / (fc - fb)
            margin = np.fmin(margin, 0.5)
            share = np.fmin(np.fmax(np.where(safe, fa * quadratic, 0.5), margin), 1 - margin)
    return np.where(np.abs(fa) <= np.abs(fb), a, b)


def prox_by_gradient(function: ConvexFunction, R: Array, step: float, mu: Array) -> Array:
    """Solve u + step·∇f(u) = r for each row, by Barzilai–Borwein steps.

    The left side is strongly monotone, so its error bounds that of u. A step that raises the
    error a hundredfold, or overshoots the least cost along its line by far, is taken back.
    """
    seen = mu > 0

    def error(U: Array) -> Array:
        return np.where(seen, U - R + step * function.gradient(U, mu), 0.0)

    U = best = np.zeros_like(R)
    E = error(U)
    lengths = np.full(len(R), 0.5)
    scale = np.maximum(integral(R * R, mu), 1e-300)
    sizes = least = integral(E * E, mu) / scale
    idle = 0
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(_MAX_GRADIENT_STEPS):
            if least.max() <= 1e-29 or (idle > _PATIENCE and least.max() <= 1e-18):
                return best
            trial = U - lengths[:, None] * E
            new = error(trial)
            along = integral(E * (E - new), mu)
            squares = integral((E - new) ** 2, mu)
            kept = (along <= 2 * sizes * scale) & (squares <= 1e4 * sizes * scale)
            # 1 is the step of a flat function, and the longest that can be right.
            ratio = np.divide(along, squares, out=np.full(len(R), 2.0), where=along * squares > 0)
            lengths = np.minimum(lengths * np.where(kept, ratio, 0.25), 1.0)
            U = np.where(kept[:, None], trial, U)
            E = np.where(kept[:, None], new, E)
            sizes = integral(E * E, mu) / scale
            idle = 0 if ((sizes < least / 2) & (least > 1e-29)).any() else idle + 1
            best = np.where((sizes < least)[:, None], U, best)
            least = np.minimum(sizes, least)
    raise ValueError(
        f"The proximal map of {function!r} could not be found from its gradient, which must be "
        "that of a smooth convex function. Run check_function, or define proximal()."
    )
