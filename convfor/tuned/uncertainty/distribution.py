"""The law of new curves: each prediction, plus σ times a held-out residual curve."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convfor.numerics import Array, evenly
from convfor.tuned.knots import Knots
from convfor.tuned.uncertainty.covariance import patterns
from convfor.tuned.uncertainty.predictive_scale import PredictiveScale
from convfor.tuned.uncertainty.scenarios import Scenarios

_BLOCK_ENTRIES = 2_000_000
_AVERAGED = 300  # curves, for the mean of all


class Part(NamedTuple):
    """One output."""

    outlook: PredictiveScale
    knots: Knots
    columns: slice  # its place among the knots of all outputs
    whole: bool = False  # its values are counts or events

    def curves(self, case: _Case, errors: Array, source: Scenarios | None = None) -> Array:
        """Its curves with these errors. Those drawn from a ``source`` keep its variance."""
        domain = self.outlook.domain[case.rows]
        own = self.knots.spread(errors[..., self.columns], domain)
        if source is not None:
            own = own * self.knots.regain(source.curves[:, self.columns], domain)
        shifts = self.knots.spread(case.shifts[:, None, self.columns], domain)
        return self.outlook.curves(shifts + own, case.rows)


class _Case(NamedTuple):
    """Rows of which the same is known."""

    rows: Array
    scenarios: Scenarios
    seen: Array  # the knots that they were observed at
    shifts: Array  # what that says of their errors


@dataclass(frozen=True, eq=False)
class Distribution:
    """The joint law of one or more outputs, given what was observed of them.

    Results hold the outputs side by side in their last axis.
    """

    parts: tuple[Part, ...]
    X: Array
    observed: Array  # believed residuals at the knots, in units of σ; NaN where none is known
    scenarios: Callable[[bool], Scenarios]  # of rows from a known group, or from a new one
    familiar: Array  # whether each row's group is known

    def expected(self) -> Array:
        """The prediction, moved by what was observed: shape (n, m)."""
        return self._gathered(1, lambda case: np.zeros((1, 1, len(case.seen))))[:, 0]

    def quantiles(self, levels: Array) -> Array:
        """The quantiles at each location: shape (n, levels, m)."""

        def errors(case: _Case) -> Array:
            left = case.scenarios.given(case.seen)
            left.tally.warn_beyond(max(levels.max(), 1 - levels.min()), "a quantile so far out")
            return left.quantiles(left.curves, levels)[None]

        return self._gathered(len(levels), errors)

    def band(self, coverage: float, pointwise: bool) -> Array:
        """Edges that hold all that was not observed: shape (n, 2, m)."""

        def errors(case: _Case) -> Array:
            whole, open_ = case.scenarios, ~case.seen | case.seen.all()
            return whole.given(case.seen).band(whole, open_, coverage, pointwise)[None]

        return self._gathered(2, errors)

    def samples(self, count: int, rng: np.random.RandomState) -> Array:
        """Curves drawn at random: shape (n, count, m)."""
        samples = np.empty((len(self.observed), count, self._width))
        for case in self._cases():
            left = case.scenarios.given(case.seen)
            for block in self._blocks(case, max(count, _AVERAGED)):
                drawn = left.drawn((len(block.rows), count), rng)
                samples[block.rows] = self._drawn(block, drawn, left, rng)
        return samples

    def interval(self, of: Callable[..., Array], coverage: float) -> Array:
        """The central interval of one number of each curve: shape (2, n)."""
        ends, levels = np.empty((2, len(self.observed))), (1 + coverage * np.array([-1, 1])) / 2
        rng = np.random.RandomState(0)
        for case in self._cases():
            left = case.scenarios.given(case.seen)
            left.tally.warn_beyond(levels[1], f"an interval with coverage={coverage:g}")
            for block in self._blocks(case, len(left.curves)):
                numbers = _numbers(of, self._drawn(block, left.curves[None], left, rng))
                ends[:, block.rows] = left.quantiles(numbers.T, levels, outwards=True)
        return ends

    @property
    def _width(self) -> int:
        return sum(part.outlook.domain.width for part in self.parts)

    def _cases(self) -> Iterator[_Case]:
        values = self.observed
        for key, rows in patterns(np.c_[self.familiar, ~np.isnan(values)]):
            scenarios, seen, shifts = self.scenarios(key[0]), key[1:], np.zeros_like(values[rows])
            if seen.any():
                shifts = scenarios.expected(values[np.ix_(rows, seen)], seen, self.X[rows])
            yield _Case(rows, scenarios, seen, shifts)

    def _blocks(self, case: _Case, count: int) -> Iterator[_Case]:
        size = max(_BLOCK_ENTRIES // (count * self._width), 1)
        for start in range(0, len(case.rows), size):
            own = slice(start, start + size)
            yield case._replace(rows=case.rows[own], shifts=case.shifts[own])

    def _gathered(self, count: int, errors: Callable[[_Case], Array]) -> Array:
        curves = np.empty((len(self.observed), count, self._width))
        for case in self._cases():
            own = errors(case)
            curves[case.rows] = np.dstack([part.curves(case, own) for part in self.parts])
        return curves

    def _drawn(
        self, case: _Case, errors: Array, source: Scenarios, rng: np.random.RandomState
    ) -> Array:
        """The possible curves with these errors from the ``source``, whose variance they keep."""
        each = []
        for part in self.parts:
            curves = part.curves(case, errors, source)
            if part.whole:
                usual = part.curves(case, evenly(source.curves, _AVERAGED)[None], source)
                mean = part.curves(case, 0 * errors[:1, :1])
                curves = part.outlook.counts(curves, usual.mean(1)[:, None], mean, case.rows, rng)
            each.append(curves)
        return np.concatenate(each, axis=2)


def _numbers(of: Callable[..., Array], curves: Array) -> Array:
    """One number for each curve. A curve with its own locations is passed without its padding."""
    numbers = np.empty(curves.shape[:2])
    for given, rows in patterns(~np.isnan(curves[:, 0])):
        try:
            own = np.asarray(of(curves[rows][..., given], axis=-1))
        except TypeError as error:
            raise TypeError(
                f"of is called as of(curves, axis=-1), which failed: {error}. Pass a function "
                "such as numpy.max, or lambda curves, axis: curves[..., 12:].sum(axis)."
            ) from error
        if own.shape != numbers[rows].shape or np.isnan(own).any():
            raise ValueError(
                "of(curves, axis=-1) must give one number for each curve, as numpy.sum does, but "
                f"for shape {curves[rows].shape} it gave "
                + ("NaN." if own.shape == numbers[rows].shape else f"shape {own.shape}.")
            )
        numbers[rows] = own
    return numbers
