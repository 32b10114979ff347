"""The kinds of outlier, each with its name, its evidence and its reason.

To add a kind, write a function from `Evidence` to the entries that show it, and make a `Kind` of it
with a new code. List it in `EXACT` if the values alone show it, or in `FAR` if it needs
predictions. The first kind that claims an entry gets it, so `UNUSUAL` stays last.

Kinds in `EXACT` are also looked for in X. Of those in `FAR`, ``inputs.py`` names the ones that it
looks for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from convfor.numerics import Array
from convfor.tuned.faults.habits import CLUSTERING, WIDER, Habits, improbable, neighbours, run_sums
from convfor.tuned.residuals import Residuals
from convfor.tuned.scale import MEDIAN_TO_SIGMA

Masking = bool | str | tuple[str, ...]  # a checked value of ``mask_outliers``

_USUAL_ZERO = 2 / 3  # where the chance of a zero is this high, a zero is no dropout
_SCALED = np.log10(2.5)  # a curve beyond this factor of its prediction is a multiple of it
_RARE = 0.01  # of the curves: more multiples than this are a trait of the process


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a kind may look at. An exact kind gets only ``table`` and ``habits``."""

    table: Residuals  # the curves to judge, without the entries that an earlier kind has claimed
    habits: Habits
    training: Residuals | None = None  # the training curves, beside their predictions
    far: Array | bool = False  # the entries of points, stretches and curves far from expected
    lone: Array | bool = False  # far entries whose neighbours do not share their residual

    def sparing(self, entries: Array) -> Evidence:
        """The evidence in which some entries are not far."""
        return replace(self, far=self.far & ~entries, lone=self.lone & ~entries)


@dataclass(frozen=True)
class Kind:
    """A kind of outlier."""

    name: str
    code: int  # stands for it in the flags, and so in saved models
    evidence: Callable[[Evidence], Array]  # the entries that show it
    reason: Callable[[Array, Array], str]  # words for a run of values, given what was expected


def _sentinels(evidence: Evidence) -> Array:
    """A value that stands for "no data"."""
    return evidence.habits.is_sentinel(evidence.table.Y)


def _dropouts(evidence: Evidence) -> Array:
    """Zeros that a curve jumps to or from, or stays at, at places where zero is not usual."""
    table = evidence.table
    zeros = table.Y == 0
    if not zeros.any():
        return zeros
    # How many usual steps each value is from zero: a real rest, like a night, is one step away.
    # Values are capped at their usual height, or a spike would make the zero beside it a jump.
    levels = np.minimum(np.abs(table.Y), evidence.habits.heights(table))
    heights = table.along(levels / evidence.habits.usual_steps(table, levels))
    runs = runs_of(table, zeros)
    # Both edges of a run count, as independent steps. At the end of a curve there is only one.
    edges = table.back(np.nansum(np.square(neighbours(heights)), axis=0))
    jumps = zeros & (run_sums(runs, edges) > (1 + 1e-6) * evidence.habits.jump**2)
    if jumps.any():
        jumps &= evidence.habits.zero_chances(table) < _USUAL_ZERO - 1e-9
    return jumps | (zeros & _stuck(evidence))


def _stuck(evidence: Evidence) -> Array:
    """Runs of one value that are longer than chance would make any in the training table."""
    table = evidence.table
    habits = evidence.habits
    if not habits.could_be_stuck(table):
        return np.zeros(table.Y.shape, bool)
    chances = CLUSTERING * habits.repeat_chances(table)
    found = improbable(table, chances, habits.size) & (habits.ceiling != table.Y)
    # A run of zeros may go on from a dropout into a real rest, such as the night. The rest is the
    # part where repeats of a common value are expected, and it is not flagged.
    following = table.back(neighbours(table.along(chances))[1])
    resting = np.isin(table.Y, habits.common_values) & (np.fmax(chances, following) > 1)
    return found & ~resting


def _wrong_units(evidence: Evidence) -> Array:
    """Curves and far stretches that a power of ten undoes.

    Snow and floods scale a curve too, and by chance tenfold. So there are no wrong units on a side
    where many training curves are off by other factors.
    """
    table = evidence.table
    training = evidence.training
    assert training is not None
    found = np.zeros(table.Y.shape, bool)
    for runs in (_whole_curves(table), runs_of(table, evidence.far & table.seen)):
        undone = _is_power_of_ten(table, runs, training)
        if undone.any():
            found |= undone & np.isin(np.sign(_log_ratios(table, runs)), _sides(training))
    return found


def _sides(training: Residuals) -> list[int]:
    """The sides, −1 for too small and 1 for too large, on which a wrong unit can be told."""
    runs = _whole_curves(training)
    powers = _log_ratios(training, runs)[:, 0]
    undone = _is_power_of_ten(training, runs, training)[:, 0]
    sides = []
    for side in (-1, 1):
        scaled = side * powers > _SCALED
        if np.mean(scaled & ~undone) <= max(np.mean(scaled & undone) / WIDER, _RARE):
            sides.append(side)
    return sides


def _is_power_of_ten(table: Residuals, runs: Array, training: Residuals) -> Array:
    """Whether a power of ten brings the level, the shape and the steps of a run to the expected."""
    powers = _log_ratios(table, runs)
    if not (np.abs(powers[run_sums(runs, table.seen) > 1]) > 1 - _SCALED).any():
        return np.zeros(runs.shape, bool)
    usual = MEDIAN_TO_SIGMA * np.median(np.abs(_log_ratios(training, _whole_curves(training))))
    level = np.abs(powers - powers.round()) < np.clip(WIDER * usual, _SCALED / 10, _SCALED)
    level &= WIDER * usual < 1  # or else ordinary curves are tenfold by chance
    factors = 10.0 ** powers.round()
    level &= factors != 1
    if not level.any():  # the usual case, which the costly tests below would not change
        return level
    misses = run_sums(runs, np.abs(table.Y / factors - table.predicted))
    shape = 1.5 * misses < run_sums(runs, np.abs(table.predicted) * table.seen)
    # A real shift can multiply the level too, but it leaves the steps as they were. A flood
    # multiplies them by far more than the level.
    noise = np.nanmedian(_steps(training, training.values, _whole_curves(training)))
    found = run_sums(runs, _steps(table, table.Y, runs))
    expected = run_sums(runs, np.hypot(_steps(table, table.predicted, runs), noise))
    scaled = np.where(powers > 0, found > WIDER * expected, WIDER * found < expected)
    scaled &= found < WIDER * np.maximum(factors, 1) * expected
    return level & shape & scaled


def _log_ratios(table: Residuals, runs: Array) -> Array:
    """The mean of log₁₀|y / ŷ| over each run, weighted by |ŷ|; 0 if there is no telling."""
    known = table.seen & (table.Y != 0) & (np.abs(table.predicted) > 0)
    weights = np.where(known, np.abs(table.predicted), 0.0)
    logs = np.log10(np.where(known, np.abs(table.Y), 1) / np.where(known, weights, 1))
    return run_sums(runs, weights * logs) / np.maximum(run_sums(runs, weights), 1e-300)


def _steps(table: Residuals, values: Array, runs: Array) -> Array:
    """How far each observed value is from the one before it in its run, or NaN."""
    steps = np.diff(table.along(np.where(table.seen, values, np.nan)), axis=1, prepend=np.nan)
    starts = np.diff(table.along(runs), axis=1, prepend=-1) != 0
    return table.back(np.where(starts, np.nan, np.abs(steps)))


def _spikes(evidence: Evidence) -> Array:
    """A value that is far from its prediction, and from the neighbours that it has."""
    return evidence.lone & (evidence.table.seen.sum(axis=1, keepdims=True) > 1)


def _unusual(evidence: Evidence) -> Array:
    """Whatever is far from its prediction, and shows no sign of a fault."""
    return evidence.far & evidence.table.seen


def _times_expected(values: Array, expected: Array) -> str:
    ratio = values @ expected / (expected @ expected or 1.0)
    return f"about {float(f'{ratio:.1g}'):g} times the expected curve"


def _how_far(values: Array, expected: Array) -> str:
    """Words for an unusual run, in which ``{what}`` stands for "whole curve" or "stretch"."""
    ratio = values @ expected / (expected @ expected or 1.0)
    alike = 2 * np.linalg.norm(values - ratio * expected) < ratio * np.linalg.norm(expected)
    if alike and len(values) > 2 and not 1 / WIDER < ratio < WIDER:
        return _times_expected(values, expected)
    if (values > expected).all():
        return "{what} far above expected"
    return "{what} far below expected" if (values < expected).all() else "{what} far from expected"


SENTINEL = Kind("sentinel", 2, _sentinels, lambda y, _: f"sentinel value {y[0]:g}")
DROPOUT = Kind("dropout", 5, _dropouts, lambda y, _: "dropout to zero")
STUCK = Kind("stuck", 1, _stuck, lambda y, _: f"stuck at {y[0]:g}")
UNIT = Kind("unit", 4, _wrong_units, lambda *run: f"{_times_expected(*run)}: wrong units?")
SPIKE = Kind("spike", 3, _spikes, lambda y, _: "spike")
UNUSUAL = Kind("unusual", 6, _unusual, _how_far)

# These show in the values alone, and are found before any fit. `outliers()` gives a line to each
# run of one value.
EXACT = (SENTINEL, DROPOUT, STUCK)
FAR = (UNIT, SPIKE, UNUSUAL)  # these need predictions
KINDS = EXACT + FAR
BY_CODE = {kind.code: kind for kind in KINDS}


def classify(evidence: Evidence, kinds: Iterable[Kind]) -> Array:
    """For each entry, the code of the first of the kinds that claims it, or 0."""
    codes = np.zeros(evidence.table.Y.shape, np.int8)
    for kind in kinds:
        found = kind.evidence(evidence) & evidence.table.seen
        if found.any():
            codes[found] = kind.code
            evidence = replace(evidence, table=evidence.table.without(found))
    return codes


def read_masking(setting: object) -> Masking:
    """Check ``mask_outliers``. The result is false only if no outliers are looked for."""
    names = [kind.name for kind in KINDS]
    if isinstance(setting, (bool, np.bool_, int)):
        return bool(setting)
    if isinstance(setting, str) and setting in ("report", "all"):
        return setting
    if isinstance(setting, (list, tuple, set, frozenset)) and all(k in names for k in setting):
        return tuple(setting) or "none"  # an empty list looks for outliers, but calls none a fault
    raise ValueError(
        f"mask_outliers must be True, False, 'report', 'all' or a list of kinds among {names}, "
        f"got {setting!r}."
    )


def fault_codes(masking: Masking) -> list[int]:
    """The codes of the kinds that are faults. The other kinds count as unusual."""
    if isinstance(masking, tuple):
        return [kind.code for kind in KINDS if kind.name in masking]
    if masking in (False, "none"):
        return []
    return [kind.code for kind in KINDS if kind is not UNUSUAL or masking == "all"]


def runs_of(table: Residuals, members: Array) -> Array:
    """A number for each entry, which neighbouring ``members`` along a curve share."""
    members = table.along(members)
    return table.back(table.stretches(members[:, 1:] & members[:, :-1]))


def _whole_curves(table: Residuals) -> Array:
    """Each curve as one run."""
    return np.broadcast_to(np.arange(len(table.Y))[:, None], table.Y.shape)
