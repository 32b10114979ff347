"""The predictive distribution, of which bands, quantiles, intervals and samples are views.

A possible curve is ŷ + σ·z, where z is drawn from the held-out residual curves over their own σ.
Where X has gaps, ŷ and σ are those of a draw of what is missing. Where part of a curve has been
observed, z is its expected error given that part, plus what such parts left unexplained before.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial

import numpy as np
from numpy.random import RandomState

from convfor.numerics import Array, check_number, patterns
from convfor.tuned.scale import BALANCE
from convfor.tuned.uncertainty.conditioning import regression
from convfor.tuned.uncertainty.error_curves import ErrorCurves, consecutive
from convfor.tuned.uncertainty.errors import check_enough, group_count
from convfor.tuned.uncertainty.prediction import Prediction

_BLOCK_ENTRIES = 2_000_000
_CURVES = 1000  # possible curves behind a view
_FAR_OUT = 0.02  # a level with a smaller chance beyond it takes ten times as many curves
_BANDWIDTH = 0.25  # of the kernel density of white noise, in its standard deviations
_AVERAGED = 400  # possible curves, for their mean


class Distribution:
    """The joint law of one or more outputs of the same rows, which stand side by side in results.

    In time order, ``steps`` numbers each row's date. By default each row follows the one before.
    """

    def __init__(self, outputs: Sequence[Prediction], steps: Array | None = None) -> None:
        self.outputs = outputs
        self.rows = np.arange(len(outputs[0].X))
        self.steps = self.rows if steps is None else steps
        self.width = sum(output.domain.width for output in outputs)
        self.informed = np.any([output.informed for output in outputs], axis=0)
        self.uncertain = np.broadcast_to(outputs[0].uncertain, len(self.rows))

    def point(self) -> Array:
        """The prediction, moved by what was observed: shape (n, m).

        A model that estimates a quantile gives that quantile.
        """
        curves = np.hstack([output.centre for output in self.outputs])
        rows = self.rows[self.informed | self.uncertain]
        level = self.outputs[0].errors.record.quantile if len(rows) else None
        if level is not None:
            curves[rows] = self._quantiles(np.array([level]), rows)[:, 0]
            return curves
        for case in self._cases(self.rows[self.informed]):
            curves[case.rows] = case.allowed(case.point[:, None], signed=True)[:, 0]
        return curves

    def repaired(self) -> Array:
        """The good observed values, and the mean given those in place of all others."""
        curves = np.empty((len(self.rows), self.width))
        for case in self._cases(self.rows):
            curves[case.rows] = case.allowed(case.mean, signed=False)[:, 0]
        return curves

    def samples(self, count: int, rng: RandomState) -> Array:
        """Curves drawn at random: shape (n, count, m). In time order the rows are drawn jointly."""
        samples = np.empty((len(self.rows), count, self.width))
        # Rows with the same model of the errors share one call, which is what ties them together.
        picks_of = cache(partial(ErrorCurves.picks, steps=self.steps, count=count, rng=rng))
        for case in self._cases(self.rows):
            for part in case.blocks(count):
                errors = part.drawn([each[part.rows] for each in picks_of(case.errors)], rng)
                samples[part.rows] = part.finished(errors, rng)
        return samples

    def quantiles(self, levels: Array) -> Array:
        """The quantiles at each location: shape (n, levels, m)."""
        self._check(max(levels.max(), 1 - levels.min()), "a quantile so far out")
        return self._quantiles(levels, self.rows)

    def interval(self, of: Callable[..., Array], coverage: float) -> Array:
        """The central interval of one number of each curve: shape (2, n)."""
        check_number(coverage, "coverage", 0, 1, ends="()")
        levels = np.array([1 - coverage, 1 + coverage]) / 2
        self._check(levels[1], f"an interval with coverage={coverage:g}")
        ends = np.empty((2, len(self.rows)))
        for case in self._cases(self.rows):
            for part, errors in case.possible(_curves_needed(levels[0])):
                numbers = _numbers(of, part.finished(errors))
                ends[:, part.rows] = _quantile(numbers, levels).T
        return ends

    def band(self, coverage: float, pointwise: bool = False) -> Array:
        """Edges centre ∓ q·unit that hold a share of the possible curves: shape (2, n, m).

        With ``pointwise`` they hold that share of the points. For a plain row, which has no gap in
        X and nothing observed, q is the conformal multiplier of the held-out curves themselves.
        """
        check_number(coverage, "coverage", 0, 1, ends="()")
        edges = np.full((len(self.rows), 2, self.width), np.nan)
        plain = ~(self.informed | self.uncertain)
        if plain.any() and (pointwise or len(self.outputs) == 1):
            edges = np.dstack([o.calibrated_band(coverage, pointwise, plain) for o in self.outputs])
        rows = self.rows[np.isnan(edges).all(axis=(1, 2))]
        if len(rows):
            self._check(coverage, f"coverage={coverage:g}", refuse=True)
        for case in self._cases(rows):
            for part, errors in case.possible(_curves_needed(1 - coverage), all_at_once=True):
                edges[part.rows] = part.band(errors, coverage, pointwise)
        return edges.swapaxes(0, 1)

    def _quantiles(self, levels: Array, rows: Array) -> Array:
        """The quantiles of some rows."""
        quantiles = np.empty((len(self.rows), len(levels), self.width))
        count = 3 * _curves_needed(min(levels.min(), 1 - levels.max()))
        # Unless it is rounded or constrained, a value rises with its own error and with no other.
        rising = not any(output.whole or output.constraints for output in self.outputs)
        for case in self._cases(rows):
            for part, errors in case.possible(count, all_at_once=rising):
                curves = part.finished(_quantile(errors, levels) if rising else errors)
                quantiles[part.rows] = curves if rising else _quantile(curves, levels)
        return quantiles[rows]

    def _cases(self, rows: Array) -> Iterator[_Rows]:
        """The rows in sets of which the same is known."""
        if not len(rows):  # then the model may lack its record, and no residual is needed
            return
        familiar = np.all([output.familiar for output in self.outputs], axis=0)
        seen = ~np.isnan(np.hstack([output.residuals for output in self.outputs]))
        for key, same in patterns(np.c_[familiar, self.uncertain, seen][rows]):
            errors = ErrorCurves.of([output.errors_for(key[0]) for output in self.outputs])
            yield _Rows(self.outputs, rows[same], errors, bool(key[1]), key[2:])

    def _check(self, level: float, what: str, refuse: bool = False) -> None:
        """Warn or refuse if the held-out curves are too few for a level."""
        holdouts = [case.errors.holdout for case in self._cases(self.rows)]
        fewest = min(holdouts, key=lambda holdout: holdout.count)
        check_enough(len(fewest.units), group_count(fewest), level, what, refuse)


class _Rows:
    """The distribution of rows of which the same is known.

    Their X has gaps if they are ``uncertain``, and they were observed at the ``seen`` knots.
    ``remainders`` gives `ErrorCurves.remainders`, which the blocks of a set compute only once.
    """

    def __init__(
        self,
        outputs: Sequence[Prediction],
        rows: Array,
        errors: ErrorCurves,
        uncertain: bool,
        seen: Array,
        remainders: Callable[[], tuple[Array, Array]] | None = None,
    ) -> None:
        self.outputs = outputs
        self.rows = rows
        self.errors = errors
        self.uncertain = uncertain
        self.seen = seen
        self.widths = [output.domain.width for output in outputs]
        self.columns = consecutive(self.widths)
        self.sigma = np.hstack([output.sigma[rows] for output in outputs])  # the unit of an error
        # Whether all rows have the same errors, in units of their σ.
        self.alike = all(output.domain.shared for output in outputs) and not uncertain
        # The variance of the white noise, at the knots of outputs that are asked between them.
        between = np.repeat([output.between_knots for output in outputs], errors.widths)
        self.white = between * errors.white_variance if between.any() else np.zeros(len(between))
        self.remainders = remainders or cache(partial(errors.remainders, seen, self.white))

    def possible(self, count: int, all_at_once: bool = False) -> Iterator[tuple[_Rows, Array]]:
        """Blocks of the rows, and ``count`` errors for each row.

        All rows get the same draws, so that no row's answer depends on another. Where that makes
        their errors the same, ``all_at_once`` gives a single block.
        """
        picks = self.errors.picks(np.zeros(1), count, RandomState(0))
        common = self.drawn(picks, RandomState(0)) if self.alike else None
        for part in [self] if self.alike and all_at_once else self.blocks(count):
            yield part, part.drawn(picks, RandomState(0)) if common is None else common

    def blocks(self, count: int) -> Iterator[_Rows]:
        """Parts that are small enough to hold ``count`` curves for each row."""
        size = max(_BLOCK_ENTRIES // (count * sum(self.widths)), 1)
        for rows in np.split(self.rows, range(size, len(self.rows), size)):
            yield _Rows(self.outputs, rows, self.errors, self.uncertain, self.seen, self.remainders)

    @cached_property
    def point(self) -> Array:
        """The prediction, moved by what was observed."""
        centre = np.hstack([output.centre[self.rows] for output in self.outputs])
        if not self.seen.any():
            return centre
        X = self.outputs[0].X[self.rows]
        expected = self.errors.expected(self._observed, self.seen, X, self.white)
        return centre + self.sigma * (self._at_entries(expected) + self._offsets.mean(axis=1))

    @cached_property
    def mean(self) -> Array:
        """The mean of the possible curves before their limits apply: shape (rows, 1, m)."""
        return (self.point + self.sigma * self._at_entries(self.errors.bias[None]))[:, None]

    def curves(self, errors: Array, signed: bool = False) -> Array:
        """The allowed curves that are nearest to those with these errors: (rows, count, m)."""
        return self.allowed(self.mean + self.sigma[:, None] * errors, signed)

    def allowed(self, curves: Array, signed: bool) -> Array:
        """`Prediction.allowed` for all outputs."""
        pairs = zip(self.outputs, self.columns, strict=True)
        return np.dstack([o.allowed(curves[..., each], self.rows, signed) for o, each in pairs])

    def drawn(self, picks: Sequence[Array], rng: RandomState) -> Array:
        """Errors in units of σ, of shape (rows or 1, count, m).

        Between knots the part that neighbours share is interpolated, and white noise is drawn anew.
        """
        left, noise = self.remainders()
        at_knots = self.errors.drawn(left, picks, rng)
        parts = []
        for output, columns in zip(self.outputs, self.errors.columns, strict=True):
            knots = output.errors.record.knots
            domain = output.domain[self.rows]
            errors = knots.spread(at_knots[..., columns], domain)
            if output.between_knots:
                pool = noise[:, columns].ravel()
                white = rng.choice(pool - pool.mean(), (*at_knots.shape[:2], domain.width))
                # A long curve reaches as far as the pool does, so the pool's tail is smoothed.
                white += _BANDWIDTH * pool.std() * rng.standard_normal(white.shape)
                errors = errors * knots.regain(left[:, columns], domain) + white
            parts.append(errors)
        errors = _side_by_side(parts)
        if not self.uncertain:
            return errors
        offsets = self._offsets - self._offsets.mean(axis=1, keepdims=True)
        sigmas = np.dstack([o.drawn(o.draws.sigma, self.rows) for o in self.outputs if o.draws])
        # Each draw of X is used equally often.
        order = np.argsort(rng.random(picks[0].shape), axis=1) + rng.randint(offsets.shape[1])
        place = np.arange(len(self.rows))[:, None], order % offsets.shape[1]
        return offsets[place] + sigmas[place] / self.sigma[:, None] * errors

    def band(self, errors: Array, coverage: float, pointwise: bool) -> Array:
        """The edges that hold a share of these errors, or of their points: shape (rows, 2, m)."""
        # Only the entries that have a location and were not observed can leave the band.
        observed = np.hstack([output.observed[self.rows] for output in self.outputs])
        unknown = np.isnan(observed) & ~np.isnan(self.sigma)
        unknown = unknown.any(axis=0)[None, None] if self.alike else unknown[:, None]
        deviation = self._deviation()[:, None]
        errors = np.where(unknown, errors / deviation, 0.0)

        # Each side and output has its own unit, so that about as many curves leave by each edge.
        starts = [columns.start for columns in self.columns]
        peaks = np.maximum.reduceat([-errors, errors], starts, axis=3)
        units = np.quantile(peaks, BALANCE, axis=2, keepdims=True)
        units = np.maximum(units, units.max(axis=0).clip(0) / 10 + 1e-300)
        below, above = np.repeat(units, self.widths, axis=3)

        sizes = (peaks / units).max(axis=(0, 3))
        if pointwise:  # a row with nothing unknown keeps its zeros
            counted = unknown | ~unknown.any(axis=2, keepdims=True)
            sizes = np.where(counted, np.maximum(-errors / below, errors / above), np.nan)
        multiplier = np.nanquantile(sizes.reshape(len(sizes), -1), coverage, axis=1)[:, None, None]
        return self.curves(multiplier * np.hstack([-below, above]) * deviation, signed=True)

    def finished(self, errors: Array, rng: RandomState | None = None) -> Array:
        """The possible curves with these errors. Counts are whole, and rates keep their mean."""
        curves = self.curves(errors)
        for output, columns in zip(self.outputs, self.columns, strict=True):
            if output.whole or output.errors.record.rates:
                part = self._with_mean(curves[..., columns], output, columns)
                if output.whole:  # a fraction is the chance to be rounded up
                    unit = 1.0 if output.exposure is None else output.exposure[self.rows, None]
                    shape = part.shape if rng else part.shape[1:]
                    part = np.floor(part * unit + (rng or RandomState(0)).random(shape)) / unit
                curves[..., columns] = output.allowed(part, self.rows, signed=False)
        return curves

    def _deviation(self) -> Array:
        """The factor on σ from what was observed and from gaps in X: shape (rows or 1, m)."""
        left, noise = self.remainders()
        usual = self.errors.usual
        before = np.mean(self.errors.curves[usual] ** 2, axis=0)
        after = np.mean(left[usual] ** 2 + noise[usual] ** 2, axis=0)
        shares = np.divide(after, before, out=np.ones_like(after), where=after * before > 0)
        # σ is the unit of a band, which is about twice the standard deviation of an error.
        return np.sqrt(self._at_entries(shares[None]) + 4 * self._offsets.var(axis=1))

    def _with_mean(self, curves: Array, output: Prediction, columns: slice) -> Array:
        """Shrink curves towards a limit, to undo the shift of their mean by clipping there."""
        clipped = self._clipped_mean[:, None, columns]
        mean = np.abs(self.mean[..., columns]).clip(max=output.limits[1])
        limit = np.where(mean > clipped, np.nan_to_num(output.limits[1], posinf=0), 0)
        factor = np.divide(
            mean - limit, clipped - limit, out=np.ones_like(clipped), where=clipped != limit
        )
        return limit + factor * (curves - limit)

    @cached_property
    def _clipped_mean(self) -> Array:
        """The mean of the possible curves, once they are clipped at their limits."""
        means = [
            part.curves(errors - errors.mean(axis=1, keepdims=True)).mean(axis=1)
            for part, errors in self.possible(_AVERAGED)
        ]
        return np.vstack(means)

    @cached_property
    def _offsets(self) -> Array:
        """How each draw of X moves the curve, in units of σ: shape (rows, draws, m).

        What was observed tells of the missing inputs too, by an ensemble Kalman update.
        """
        if not self.uncertain:
            return np.zeros((1, 1, 1))
        offsets = np.dstack([_draw_offsets(output, self.rows) for output in self.outputs])
        if not self.seen.any():
            return offsets
        count = offsets.shape[1]
        at_knots = np.dstack([_offsets_at_knots(o, self.rows, count) for o in self.outputs])
        at_seen = at_knots[..., self.seen]
        covariance = self.errors.covariance
        offsets -= self._at_entries(at_seen @ regression(covariance, self.seen, self.white))
        weighted = at_seen @ np.linalg.inv(covariance[np.ix_(self.seen, self.seen)]) / count
        values, vectors = np.linalg.eigh(np.eye(count) + weighted @ at_seen.swapaxes(1, 2))
        root = vectors / np.sqrt(values[:, None]) @ vectors.swapaxes(1, 2)
        shares = root @ root @ weighted @ self._observed[..., None]
        return root @ offsets + shares.swapaxes(1, 2) @ offsets

    @property
    def _observed(self) -> Array:
        """The errors at the seen knots, less their bias."""
        residuals = np.hstack([output.residuals[self.rows] for output in self.outputs])
        return (residuals - self.errors.bias)[:, self.seen]

    def _at_entries(self, values: Array) -> Array:
        """Values at the knots of all outputs, interpolated to their entries."""
        parts = [
            output.errors.record.knots.spread(values[..., columns], output.domain[self.rows])
            for output, columns in zip(self.outputs, self.errors.columns, strict=True)
        ]
        return _side_by_side(parts)


def _side_by_side(parts: list[Array]) -> Array:
    """Join the columns of tables, some of which may have one row for all."""
    n = max(map(len, parts))
    return np.concatenate([np.broadcast_to(p, (n, *p.shape[1:])) for p in parts], axis=-1)


def _draw_offsets(output: Prediction, rows: Array) -> Array:
    """How far each draw of X moves an output's curves, in units of σ: shape (rows, draws, m)."""
    assert output.draws is not None
    curves = output.drawn(output.draws.centre, rows)
    return (curves - curves.mean(axis=1, keepdims=True)) / output.sigma[rows, None]


def _offsets_at_knots(output: Prediction, rows: Array, count: int) -> Array:
    """`_draw_offsets` where the rows were observed, gathered at the knots."""
    there = output.source or output
    repeated = np.repeat(rows, count)
    offsets = _draw_offsets(there, rows).reshape(len(repeated), -1)
    offsets[np.isnan(there.observed[repeated])] = np.nan
    gathered = output.errors.record.knots.gather(offsets, there.domain[repeated])
    return gathered.reshape(len(rows), count, -1)


def _curves_needed(tail: float) -> int:
    """How many possible curves stand for all, at a level with this chance beyond it."""
    return _CURVES if tail >= _FAR_OUT else 10 * _CURVES


def _quantile(values: Array, levels: Array) -> Array:
    """Quantiles along the second axis. They are among the values, so counts stay whole."""
    ordered = np.sort(np.ascontiguousarray(np.moveaxis(values, 1, -1)))
    ranks = np.round(levels * values.shape[1] - 0.5).astype(int).clip(0, values.shape[1] - 1)
    return np.moveaxis(ordered[..., ranks], -1, 1)


def _numbers(of: Callable[..., Array], curves: Array) -> Array:
    """One number for each curve. A curve with its own locations is passed without its padding."""
    numbers = np.empty(curves.shape[:2])
    for given, rows in patterns(~np.isnan(curves[:, 0])):
        try:
            found = np.asarray(of(curves[rows][..., given], axis=-1))
        except TypeError as error:
            raise TypeError(
                f"of is called as of(curves, axis=-1), which failed: {error}. Pass a function "
                "such as numpy.max, or lambda curves, axis: curves[..., 12:].sum(axis)."
            ) from error
        if found.shape != numbers[rows].shape or np.isnan(found).any():
            raise ValueError(
                "of(curves, axis=-1) must give one number for each curve, as numpy.sum does, but "
                f"for shape {curves[rows].shape} it gave "
                + ("NaN." if found.shape == numbers[rows].shape else f"shape {found.shape}.")
            )
        numbers[rows] = found
    return numbers
