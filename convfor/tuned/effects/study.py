"""The questions of a study: what one variable does with the others held fixed, and is it real."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import comb
from typing import TYPE_CHECKING

import numpy as np

from convfor.data.holdout import Holdout
from convfor.data.labels import places_among
from convfor.data.notice import warn
from convfor.data.variables import Variable
from convfor.numerics import Array, check_number, is_constant
from convfor.tuned.baselines import components
from convfor.tuned.effects.adjustment import Adjustment
from convfor.tuned.effects.contrast import Contrast
from convfor.tuned.effects.inspection import check_variables
from convfor.tuned.effects.placing import common_table
from convfor.tuned.effects.slopes import FEWEST_UNITS, Slopes, thin
from convfor.tuned.model import TunedModel

if TYPE_CHECKING:
    from pandas import DataFrame, Index

_FEWEST_BLOCKS = 12
_MOST_COMPONENTS = 5  # of an input curve that is tested


class NoAnswer(ValueError):
    """The data cannot say what a variable does."""


@dataclass(frozen=True, eq=False)
class Study:
    """Rows with their curves at common locations, in units that are independent of each other."""

    X: Array
    Y: Array
    weights: Array  # of Y's entries; 0 at gaps and faults
    variables: tuple[Variable, ...]
    holdout: Holdout
    guessed: Array  # whether each variable of each row was filled in
    locations: Array
    columns: Index

    @classmethod
    def of(cls, model: TunedModel, question: str) -> Study:
        """That of a model's training rows."""
        check_variables(model)
        record, (Y, weights, points, columns) = model.whole(question), common_table(model)
        _ = model.groups  # it refuses an old file, which does not say which rows are independent
        sample, guessed = record.sample, record.sample.guessed
        if guessed is None:
            guessed = np.zeros((len(Y), len(sample.variables)), bool)
        points = points[:, 0] if points.shape[1] == 1 else points
        study = cls(
            sample.X, Y, weights, sample.variables, record.holdout, guessed, points, columns
        )
        return study[np.flatnonzero(weights.any(axis=1))]

    def __getitem__(self, rows: Array) -> Study:
        names = ("X", "Y", "weights", "holdout", "guessed")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def contrast(
        self,
        variable: Variable,
        reference: Hashable = None,
        coverage: float = 0.95,
        simultaneous: bool = True,
    ) -> Contrast:
        """The effect of each level against the reference, or that of one unit of a number."""
        import pandas as pd

        check_number(coverage, "coverage", 0, 1, ends="()")
        if len(variable.columns) > 1 and variable.levels is None:
            raise NoAnswer(
                f"{variable.name!r} is an input curve, which has no single contrast. "
                "significance() tests whether it matters, and effect() shows how."
            )
        slopes, levels, reference = self._answer(variable, reference, whole=True)
        margins = slopes.margins(coverage, bool(simultaneous))
        index = pd.Index(
            levels, name=None if reference is None else variable.name, tupleize_cols=False
        )
        middle = slopes.estimate
        estimate, error, lower, upper = (
            pd.DataFrame(table, index, self.columns)
            for table in (middle, slopes.standard_error, middle - margins, middle + margins)
        )
        asked = variable.name, reference, coverage, bool(simultaneous)
        return Contrast(estimate, error, lower, upper, slopes.p_value, *asked, self.locations)

    def p_value(self, variable: Variable) -> float:
        """That for no effect of the variable, straight or bent, anywhere."""
        return self._answer(variable, None, whole=False)[0].p_value

    def significance(self) -> DataFrame:
        """Each variable's p-value, or a note that says why it has none."""
        import pandas as pd

        self._units()
        lines = []
        for variable in self.variables:
            try:
                lines.append((self.p_value(variable), ""))
            except NoAnswer as cause:
                lines.append((np.nan, str(cause)))
        if notes := [note for _, note in lines if note]:
            warn(
                f"{len(notes)} variable(s) have no p-value; the column 'note' says why. {notes[0]}"
            )
        names = pd.Index([v.name for v in self.variables], name="variable", tupleize_cols=False)
        return pd.DataFrame(lines, names, ["p_value", "note"])

    def _answer(
        self, variable: Variable, reference: Hashable, whole: bool
    ) -> tuple[Slopes, list[Hashable], Hashable]:
        """A filled-in value cannot be held fixed, so its row is left out while enough remain."""
        single = np.array([bool(v.levels) or len(v.columns) == 1 for v in self.variables])
        guessed = self.guessed & single
        known, complete = ~guessed[:, self.variables.index(variable)], ~guessed.any(axis=1)
        if complete.sum() == known.sum():
            return self[known]._slopes(variable, reference, whole)
        if 2 * complete.sum() >= known.sum():
            with suppress(NoAnswer):
                return self[complete]._slopes(variable, reference, whole)
        answer = self[known]._slopes(variable, reference, whole)
        worst = self.variables[guessed[known].sum(axis=0).argmax()]
        warn(
            f"{worst.name!r} is missing in too many rows to leave them out, so its gaps were "
            f"filled in. Some of its effect may be put down to {variable.name!r}."
        )
        return answer

    def _slopes(
        self, variable: Variable, reference: Hashable, whole: bool
    ) -> tuple[Slopes, list[Hashable], Hashable]:
        """With ``whole``, every level needs an answer. Without, any sign of an effect counts."""
        import pandas as pd

        units, name, own = self._units(), variable.name, self.X[:, variable.columns]
        if is_constant(own).all():
            raise NoAnswer(f"{name!r} is the same in every row, so its effect cannot be seen.")
        D, levels, reference = self._design(variable, reference, units)
        if not whole and reference is None:
            D = _shapes(own, min(_MOST_COMPONENTS, units.count // FEWEST_UNITS))
        if (lonely := thin(D, units.codes)[: D.shape[1]]).all():
            raise NoAnswer(
                f"{name!r} varies in a single {self._unit}, so its effect cannot be told from "
                "chance. It takes at least two."
            )
        others = [each for each in self.variables if each != variable]
        Y = np.where(self.weights > 0, self.Y, np.nan)
        filled = pd.DataFrame(Y).pipe(lambda table: table - table.mean())
        if np.isnan(Y).any():
            filled = filled.interpolate(axis=1, limit_direction="both").fillna(0)
        D, weights = D[:, ~lonely], self.weights.max(axis=1)
        adjustment = Adjustment.of(D, filled.to_numpy(), self.X, others, weights, units)
        left = adjustment.free.shape[1]
        if left < (D.shape[1] if whole else 1) or self._separated(D, others):
            raise NoAnswer(
                f"The other variables determine {name!r}, so its effect cannot be told from "
                "theirs. Drop one that says the same, or join a curve's columns with variables=."
            )
        D = D if left == D.shape[1] else D @ adjustment.free
        slopes = Slopes.of(D, self.Y, self.weights, units.codes, adjustment)
        if np.isnan(slopes.estimate).all():
            raise NoAnswer(
                f"No location was observed in enough groups to say what {name!r} does. It takes "
                f"{FEWEST_UNITS}, and two of each level."
            )
        return slopes, levels, reference

    def _design(
        self, variable: Variable, reference: Hashable, units: Holdout
    ) -> tuple[Array, list[Hashable], Hashable]:
        """The columns to regress on, their names, and the level that is left out, if any."""
        own, name, levels = self.X[:, variable.columns], variable.name, variable.levels
        if levels is None:
            if reference is None and not variable.boolean:
                return own, [name], None
            if len(values := np.unique(own)) > 2:
                raise ValueError(
                    f"{name!r} is a number, whose contrast is for one unit more. Leave out "
                    "reference, or convert the column with .astype('category') and fit again."
                )
            levels = (False, True) if variable.boolean else tuple(values.tolist())
            own = 1.0 * (own == values)
        if reference is None or reference in levels:
            first = 0 if reference is None else levels.index(reference)
        elif (places := places_among((reference,), levels)) is not None:
            first = places[0]
        else:
            raise ValueError(f"{name!r} has no level {reference!r}. Pass one of {list(levels)}.")
        for level, rows in zip(levels, own.T > 0, strict=True):
            if (count := units[rows].count) < 2:
                raise NoAnswer(
                    f"The level {level!r} of {name!r} occurs in {'only one' if count else 'no'} "
                    f"{self._unit}, so its effect cannot be told from chance. It takes at least "
                    "two: merge it with another level, or drop its rows."
                )
        return np.delete(own, first, 1), [*levels[:first], *levels[first + 1 :]], levels[first]

    def _separated(self, D: Array, others: list[Variable]) -> bool:
        """Whether a 0/1 variable is a threshold on another column, beyond what chance could do."""
        if not others or D.shape[1] > 1 or len(np.unique(D)) > 2:
            return False
        table, high = self.X[:, [c for each in others for c in each.columns]], D[:, 0] > D.min()
        first, second = table[high], table[~high]
        apart = (first.min(axis=0) > second.max(axis=0)) | (first.max(axis=0) < second.min(axis=0))
        sizes = self.holdout[high].count, self.holdout[~high].count
        return bool(apart.any()) and comb(sum(sizes), sizes[0]) > 20_000 * table.shape[1]

    def _units(self) -> Holdout:
        """Neighbours in time are alike, so only long stretches count as independent."""
        units = self.holdout
        if units.count < FEWEST_UNITS:
            raise NoAnswer(
                f"There are too few independent curves or groups to judge an effect: "
                f"{units.count}, where it takes at least {FEWEST_UNITS}. Add more."
            )
        if not units.in_order:
            return units
        count = min(units.count, max(_FEWEST_BLOCKS, round(units.count**0.4)))
        return Holdout(units.codes * count // units.count, in_order=True)

    @property
    def _unit(self) -> str:
        if self.holdout.in_order:
            return "stretch of time"
        return "group" if self.holdout.count < len(self.Y) else "curve"


def _shapes(block: Array, most: int) -> Array:
    """A number, or a curve's main components; and the square of the first, for a bent effect."""
    left, sizes, _ = np.linalg.svd(components(block, most), full_matrices=False)
    main = left[:, sizes > 1e-6 * sizes[0]]
    square = main[:, :1] ** 2
    bend = square - square.mean() - main @ (main.T @ square)
    if most < 2 or np.linalg.norm(bend) < 1e-6 * np.linalg.norm(square):
        return main if block.shape[1] > 1 else block
    return np.c_[main, bend]
