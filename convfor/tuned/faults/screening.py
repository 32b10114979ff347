"""Find the faults: exact repeats, then gross faults against the typical curve, then the rest."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convfor.fit.intercept import pooled_curve
from convfor.numerics import Array, first_least, row_blocks, typical_size
from convfor.tuned.faults import rules
from convfor.tuned.faults.camps import in_two_camps
from convfor.tuned.faults.flags import WILD, Flags
from convfor.tuned.faults.jumps import neighbours
from convfor.tuned.faults.kinds import Masking, fault_codes
from convfor.tuned.faults.model import FaultModel, fit_faults
from convfor.tuned.faults.pilot import Pilot, fit_pilot, from_distant_rows
from convfor.tuned.faults.repeats import find_repeats
from convfor.tuned.residuals import ENOUGH_ENTRIES, Residuals
from convfor.tuned.scale import medians

_STRIDES = (1, 1.3, 1.7)
_TAMED = (0.01, 0.99)  # quantiles at which a least-squares fit clips its data
_MAX_ROUNDS = 8
_SETTLED = 0.002  # the rounds end once one changes less than this share of the entries


@dataclass(frozen=True, eq=False)
class FaultSearch:
    """Curves without their repeated faults, ready to be compared with any predictions."""

    curves: Residuals
    repeats: Array  # the kind of each repeated fault, and 0 elsewhere
    rows: Array  # those that the laws are fitted to
    typical: Array  # the median curve, at every entry
    least: float  # the smallest σ that a flag may rest on
    quantile: float | None  # that the loss estimates

    @classmethod
    def of(cls, curves: Residuals, twins: Array, quantile: float | None) -> FaultSearch:
        """Take out the repeated faults. ``twins`` gives the row that each is a copy of."""
        repeats = find_repeats(curves)
        curves = curves.without(repeats > 0)
        rows = curves.thinned(np.unique(twins))
        part = curves[rows]
        points, place = part.domain.index(part.seen)
        place = np.broadcast_to(place, part.Y.shape)
        median = pooled_curve(part.Y, part.seen * 1.0, points, place, 0.5, part.domain.period)
        typical = np.broadcast_to(curves.domain.tabulate(median), curves.Y.shape)
        deviations = part.against(typical[rows]).values
        spread = typical_size(deviations)
        least = max(rules.NEGLIGIBLE * spread, part.resolution)
        return cls(curves, repeats, rows, typical, least, quantile)

    def model(self, predicted: Array, suspects: Array) -> FaultModel:
        """That of the residuals of held-out predictions. σ is taken from all but ``suspects``."""
        tables = self.curves[self.rows], predicted[self.rows], suspects[self.rows]
        return fit_faults(*tables, self.least, self.quantile)

    def first_flags(
        self, twins: Array, trusted: Array, masking: Masking
    ) -> tuple[Flags, Array, bool]:
        """The flags, the pilot's held-out predictions, and whether bad data may have misled it."""
        rows = self.rows
        pilot = _Alternation(
            self.curves[rows], self.typical[rows], trusted[rows], self.least, self.quantile
        )
        state, doubtful = pilot.second_opinion(pilot.settle(gross := pilot.gross(), pilot.typical))
        doubtful = doubtful if (camps := pilot.camps(gross & state.mask)) is None else camps
        gathered = state.ridge(self.curves.inputs.features)
        gathered[rows] = state.ridge.held_out
        predicted = self.typical + self.curves.scatter(gathered[twins])
        flags = verdict(state.model, self.curves, self.repeats, predicted, masking)
        return flags, predicted, doubtful

    def error(self, predicted: Array, mask: Array) -> float:
        """The root mean square error on what is not masked. In rain, that of the events."""
        part = self.curves[self.rows]
        errors = (part.Y - predicted[self.rows])[part.seen & ~(mask[self.rows] | part.tied)]
        return float(np.linalg.norm(errors) / np.sqrt(max(len(errors), 1)))


def verdict(
    model: FaultModel, curves: Residuals, repeats: Array, predicted: Array, masking: Masking
) -> Flags:
    """The flags of curves from which the ``repeats`` were taken out."""
    flags = Flags.none(predicted.shape)
    for rows in row_blocks(len(predicted), predicted.shape[1], ENOUGH_ENTRIES):
        part, found = curves[rows], repeats[rows]
        far = model.judge(part, predicted[rows])
        dead = found.any(axis=1) & ~part.free.any(axis=1)
        flags.curves[rows], flags.kinds[rows] = far.curves | dead, far.kinds + found
        flags.chances[rows] = np.where(found, 1.0, far.chances)
    # Far-off points side by side, and whole curves, have no sign of a fault.
    far = curves.along(flags.kinds == WILD)
    stretch = curves.back(far & (np.nansum(neighbours(far), axis=0) > 0))
    codes = np.where(stretch | (flags.mask & (flags.kinds == 0)), 6, flags.kinds)
    flags.faulty[:] = np.isin(codes, fault_codes(masking))
    flags.chances[flags.unusual] = 0

    return flags


@dataclass(frozen=True, eq=False)
class _Round:
    ridge: Pilot
    predicted: Array
    model: FaultModel
    mask: Array


@dataclass(frozen=True, eq=False)
class _Alternation:
    """Alternates between a regression without the suspects and the model of its residuals."""

    curves: Residuals
    typical: Array
    trusted: Array
    least: float
    quantile: float | None

    def share(self, mask: Array) -> float:
        return float(mask[self.curves.seen].mean())

    def gross(self) -> Array:
        """What is far from the typical curve. X plays no part, so no fault can hide behind it."""
        curves = self.curves
        model = fit_faults(
            curves, self.typical, ~curves.seen, self.least, self.quantile, by_input=False
        )
        return model.judge(curves, self.typical).mask

    def settle(self, mask: Array, predicted: Array) -> _Round:
        """Refit and flag until the flags stay as they are."""
        for count in range(_MAX_ROUNDS):
            suspects = self._unvouched(mask, predicted)
            # The first regression only sets the weights of the second.
            fitted, predicted = self._refit(suspects, self._refit(suspects, predicted)[1])
            state = self._judge(fitted, predicted, suspects)
            changed, mask = self.share(state.mask != mask), state.mask
            if count and changed < _SETTLED:
                break
        return state

    def second_opinion(self, state: _Round) -> tuple[_Round, bool]:
        """The better of a state and a fit to the half that fits best, and whether doubt remains.

        With about half of the data bad, a fit to everything lies between good and bad and flags
        neither. It shows in that the trimmed fit follows X more strongly, and far more closely.
        """
        Y, seen, typical = self.curves.Y, self.curves.seen, self.typical
        if not (free := self.curves.free).any():
            return state, False

        place, errors = self.curves.place, np.abs(Y - state.predicted)[seen] + self.least
        usual = medians(errors, place[seen], self.curves.width, np.array(self.least))[place]

        def misses(predicted: Array) -> Array:
            """Over the usual one at that place, or the nights would be the better half."""
            return (np.abs(Y - predicted) + self.least) / usual

        def error(predicted: Array) -> float:
            return float(np.quantile(misses(predicted)[free], 0.25))

        rival = state
        for _ in range(_MAX_ROUNDS):  # the steps of least trimmed squares, made longer
            starts = [typical + k * (rival.predicted - typical) for k in _STRIDES]
            start = starts[first_least([error(each) for each in starts])]
            misfit = misses(start) * _row_means(misses(start), seen)[:, None]
            mask = misfit > (1 + 1e-6) * np.median(misfit[seen])
            fitted, predicted = self._refit(mask, start)
            if error(predicted) >= (1 - 1e-6) * error(rival.predicted):
                break
            rival = _Round(fitted, predicted, state.model, mask)
        # A worse half that lies on one side is the tail of skewed noise, or the events in rain.
        misfit = misses(rival.predicted)[free]
        above = np.mean((rival.predicted < Y)[free][misfit >= (1 - 1e-6) * np.median(misfit)])
        if rival is state or not 0.1 < above < 0.9:
            return state, False
        rival = self._judge(rival.ridge, rival.predicted, rival.mask)
        if self.share(rival.mask) > 2 * self.share(state.mask) + _SETTLED:
            other = self.settle(rival.mask, rival.predicted)
            state = (state, other)[first_least([error(state.predicted), error(other.predicted)])]
        before, after = ((each.predicted - typical)[seen] for each in (state, rival))
        closer = rules.CLOSER * error(rival.predicted) < error(state.predicted)
        return state, bool(closer and before @ after > rules.CLEARLY * before @ before)

    def camps(self, mask: Array) -> bool | None:
        """Whether the curves fall into two camps, once the entries at ``mask`` are left out."""
        curves, kept = self.curves, self.curves.seen & ~mask
        if (rows := kept.any(axis=1)).sum() < 2:
            return None
        Y = curves.gather(np.where(kept, curves.Y - self.typical, np.nan))[rows]
        return in_two_camps(curves[rows], Y, self.least)

    def _unvouched(self, mask: Array, predicted: Array) -> Array:
        """The flags, less those that distant rows predict better when nothing is left out.

        A peak that moves with X looks like a fault, and a fit that leaves it out never learns it.
        Some faults are met by chance, so most flags must be.
        """
        if not mask[self.curves.seen].any():
            return mask
        ours, theirs = (
            np.abs(self.curves.against(each).values) for each in (predicted, self._distant)
        )
        vouched = rules.CLEARLY * theirs < ours
        return mask & ~vouched if vouched[mask & self.curves.seen].mean() > 0.5 else mask

    @cached_property
    def _distant(self) -> Array:
        curves, deviations = self.curves, self.curves.Y - self.typical
        tamed = np.nan_to_num(curves.gather(deviations.clip(*np.nanquantile(deviations, _TAMED))))
        predicted = from_distant_rows(curves.inputs.features, tamed, curves.holdout)
        # Faults draw the mean towards themselves, which is not yet predicting them.
        return self.typical + curves.scatter(predicted - np.median(predicted, axis=0))

    def _judge(self, fitted: Pilot, predicted: Array, suspects: Array) -> _Round:
        model = fit_faults(self.curves, predicted, suspects, self.least, self.quantile)
        # While bad curves blur the fit, no valley may show. So the pilot does not wait for one.
        mask = replace(model, valley=rules.WIDER / 2).judge(self.curves, predicted).mask
        return _Round(fitted, predicted, model, mask)

    def _refit(self, mask: Array, predicted: Array) -> tuple[Pilot, Array]:
        """Weigh each curve by the inverse square of its error, so a bad one hardly counts."""
        curves = self.curves
        kept = curves.seen & (~mask | self.trusted[:, None])
        kept = kept if kept.any() else curves.seen
        errors = _row_means(np.abs(curves.Y - predicted), kept)
        small = max(np.quantile(errors[kept.any(axis=1)], 0.25), self.least)
        weights = _row_means(kept, curves.seen) / np.maximum(errors / small, 1) ** 2
        deviations = curves.gather(np.where(kept, curves.Y - self.typical, np.nan))
        guess = np.nan_to_num(curves.gather(predicted - self.typical))
        fitted = fit_pilot(curves.inputs.features, deviations, curves.holdout, weights, guess)
        return fitted, self.typical + curves.scatter(fitted.held_out)


def _row_means(values: Array, used: Array) -> Array:
    return np.where(used, values, 0.0).sum(axis=1) / np.maximum(used.sum(axis=1), 1)
