"""Find the faults of X, in training and in later rows. They are the kinds that Y has too.

Each input curve is judged as a table of curves that has no inputs of its own. A single number can
only be a sentinel: any other value may be real, however far it is beyond the training range.
No row's verdict depends on the rows that it comes with.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convfor.data.domains import Grid
from convfor.data.holdout import Holdout
from convfor.data.variables import Variable, guess_from_values, in_order
from convfor.numerics import Array, evenly, row_blocks
from convfor.tuned.faults.flags import InputFlags
from convfor.tuned.faults.habits import WIDER, Habits, sentinel_values
from convfor.tuned.faults.kinds import (
    EXACT,
    SENTINEL,
    SPIKE,
    UNIT,
    Evidence,
    Masking,
    classify,
    fault_codes,
)
from convfor.tuned.inputs import InputFeatures
from convfor.tuned.residuals import ENOUGH_ENTRIES, Residuals
from convfor.tuned.scale import curve_scores

_WINDOW = 5  # values of a curve, whose median predicts each of them
_ROWS = (10, 2000)  # the fewest that show the habits of a curve, and the most that are needed
_GROSS = 2 * WIDER  # inputs have no model of their noise, so only gross faults are looked for
_ROUGH = 0.8  # the quantile of the rows' largest residuals that a spike must dwarf


def find_input_faults(X: Array, variables: tuple[Variable, ...], masking: Masking) -> InputFlags:
    """The faults of encoded training inputs, which have NaN at their gaps."""
    return InputDetector.of(InputFlags.none(X), variables, masking)(X)


@dataclass(frozen=True, eq=False)
class InputDetector:
    """Finds the faults of inputs, by the habits of the training inputs."""

    sentinels: dict[int, Array]  # those of each column that is a number of its own
    curves: list[tuple[Array, Habits, Residuals, float]]  # see `_learn_curve`
    masking: Masking

    @classmethod
    def of(
        cls, training: InputFlags, variables: tuple[Variable, ...], masking: Masking
    ) -> InputDetector:
        """Learn from the training inputs as they were read."""
        X = evenly(training.X, _ROWS[1])
        sentinels = {}
        curves = []
        for variable in _with_curves(X, variables):
            columns = in_order(variable)
            if variable.levels or np.isnan(X[:, columns]).all():
                continue
            if len(columns) >= _WINDOW and len(X) >= _ROWS[0]:
                curves.append((columns, *_learn_curve(X[:, columns])))
                continue
            for column in columns:
                sentinels[column] = sentinel_values(X[~np.isnan(X[:, column]), column], X[:0])
        return cls(sentinels, curves, masking)

    def __call__(self, X: Array) -> InputFlags:
        """The faults of encoded inputs, which have NaN at their gaps."""
        kinds = np.zeros(X.shape, np.int8)
        for column, values in self.sentinels.items():
            kinds[:, column] = SENTINEL.code * np.isin(X[:, column], values)
        for columns, habits, training, limit in self.curves:
            for rows in row_blocks(len(X), len(columns), ENOUGH_ENTRIES):
                kinds[rows, columns] = _judge_curve(
                    _as_table(X[rows, columns]), habits, training, limit
                )
        faulty = np.isin(kinds, fault_codes(self.masking)) & (self.masking != "report")
        return InputFlags(X, kinds, faulty)


def _with_curves(X: Array, variables: tuple[Variable, ...]) -> tuple[Variable, ...]:
    """The variables. If the user named no curve, runs of columns that look like one are joined."""
    if any(len(variable.columns) > 1 and not variable.levels for variable in variables):
        return variables
    # Clipping keeps the faults from hiding that neighbouring columns go together.
    middle = _column_quantile(X, 0.5)
    tamed = X.clip(_column_quantile(X, 0.1), _column_quantile(X, 0.9))
    return guess_from_values(np.where(np.isnan(X), middle, tamed), variables)[-1]


def _column_quantile(X: Array, level: float) -> Array:
    """A quantile of the observed values of each column; 0 if there are none."""
    ranks = level * (np.sum(~np.isnan(X), axis=0) - 1)
    return np.nan_to_num(np.sort(X, axis=0)[ranks.round().astype(int), np.arange(X.shape[1])])


def _as_table(values: Array) -> Residuals:
    """An input curve as a table of curves, without inputs or predictions."""
    n, m = values.shape
    nothing = InputFeatures(np.empty((n, 0)), np.empty((n, 0)), np.ones(n))
    grid = Grid.of(np.linspace(0, 1, m)[:, None], "uniform")
    return Residuals.of(values, values, grid, nothing, Holdout(np.arange(n)), np.ones((n, 1)))


def _learn_curve(values: Array) -> tuple[Habits, Residuals, float]:
    """An input curve's habits, its table against the median curve, and the limit for a spike."""
    table = _as_table(values)
    table = table[table.thinned(np.arange(len(values)))]
    habits = Habits(table, jump=_GROSS)
    table = table.without(classify(Evidence(table, habits), EXACT) > 0)
    typical = _column_quantile(table.Y, 0.5)
    peaks = _against_neighbours(table, habits, typical)[1].max(axis=1)
    usual = np.quantile(peaks, _ROUGH)
    limit = _GROSS * max(usual, WIDER / 2)
    if 2 * usual > _GROSS:  # curves that often jump, as cloud cover does, may also jump to zero
        habits = replace(habits, jump=2 * usual)
    return habits, table.against(np.broadcast_to(typical, table.Y.shape)), limit


def _judge_curve(table: Residuals, habits: Habits, training: Residuals, limit: float) -> Array:
    """The code of each entry's fault, or 0."""
    kinds = classify(Evidence(table, habits), EXACT)
    # The median curve shows a wrong unit in a whole curve, and the rest of the curve shows one in
    # a stretch.
    typical = training.predicted[0]
    shifted = typical + _column_quantile((table.Y - typical).T, 0.5)[:, None]
    for expected in (np.broadcast_to(typical, table.Y.shape), shifted):
        table = table.without(kinds > 0).against(expected)
        far = np.abs(table.Y) > WIDER * np.maximum(np.abs(expected), np.abs(typical) / 2)
        kinds += classify(Evidence(table, habits, training, far), [UNIT])
    table, sizes = _against_neighbours(table.without(kinds > 0), habits, typical)
    far = sizes > limit
    return kinds + classify(Evidence(table, habits, training, far, far), [SPIKE])


def _against_neighbours(
    table: Residuals, habits: Habits, typical: Array
) -> tuple[Residuals, Array]:
    """Predict each value by a running median along its curve. Give the residuals in steps too."""
    deviations = table.along(table.Y - typical)
    counts = table.seen.sum(axis=1, keepdims=True)
    # At the ends the window moves inwards, so the last reading is judged like any other.
    starts = np.minimum(np.arange(table.width) - _WINDOW // 2, counts - _WINDOW).clip(0)
    windows = [np.take_along_axis(deviations, starts + k, axis=1) for k in range(_WINDOW)]
    table = table.against(typical + table.back(np.sort(windows, axis=0)[_WINDOW // 2]))
    sigma = habits.usual_steps(table, table.predicted)
    # A curve that is rough throughout, as on a stormy day, sets its own scale.
    steps = table.back(np.abs(np.diff(deviations, axis=1, prepend=np.nan)))
    roughness = np.fmax(curve_scores(steps / sigma, sigma), 1)
    # So does a steep part, such as the onset of a flood. A spike makes the two largest steps of a
    # window, so the third largest gives the slope.
    slopes = np.sort(np.abs(np.diff(windows, axis=0)), axis=0)[-3]
    sigma = np.fmax(sigma * roughness[:, None], table.back(slopes) / 2)
    sizes = np.nan_to_num(np.abs(table.values) / sigma)
    # Where a curve mostly rests at zero, as rain and events do, it is spiky by nature.
    return table, sizes * (typical != 0)
