"""The questions of a study: what a variable does with the others held fixed, and is it real."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations, product
from math import comb, prod

import numpy as np
import pandas as pd

from convfor.data.domains import Domain
from convfor.data.holdout import Holdout
from convfor.data.notice import warn
from convfor.data.variables import Variable
from convfor.numerics import Array, check_number, evenly, is_constant, standardiser
from convfor.tuned.effects import design
from convfor.tuned.effects.contrast import Contrast, JointContrast
from convfor.tuned.effects.inspection import check_variables
from convfor.tuned.effects.slopes import FEWEST_UNITS, Design, Slopes, rests_on_one_unit, totals
from convfor.tuned.knots import Knots
from convfor.tuned.model import TunedModel

_FEWEST_BLOCKS = 12  # the stretches of time into which rows in time order are cut
_MOST_COMPONENTS = 5  # of an input curve that is tested
_MOST_CROSSED = 6  # with more numbers and categories, their pairs are not tested unasked
_LEVEL = 0.05


class NoAnswer(ValueError):
    """The data cannot say what a variable does."""


@dataclass(frozen=True, eq=False)
class Study:
    """Rows with their curves at common locations, in units that are independent of each other."""

    X: Array
    Y: Array  # all outputs side by side
    weights: Array  # of Y's entries; 0 at gaps and faults
    variables: tuple[Variable, ...]
    holdout: Holdout
    guessed: Array  # whether each variable of each row was filled in
    faults: Array  # the number of faulty values in each row
    # Each output's locations and column labels. The only output of a model has the name None.
    outputs: dict[Hashable, tuple[Array, pd.Index]]

    @classmethod
    def of(cls, models: Mapping[Hashable, TunedModel], question: str) -> Study:
        """The training rows of the models, one for each output."""
        curves, weights, faults, locations, labels = zip(
            *(_training_table(model, question) for model in models.values()), strict=True
        )
        records = [model.record for model in models.values()]
        units = [record.holdout.units for record in records]
        return cls(
            records[0].sample.X,
            np.hstack(curves),
            np.hstack(weights),
            records[0].sample.variables,
            Holdout.tying(*units, in_order=records[0].holdout.in_order),
            records[0].sample.guessed,
            np.sum(faults, axis=0),
            dict(zip(models, zip(locations, labels, strict=True), strict=True)),
        )

    def __getitem__(self, rows: Array) -> Study:
        names = ("X", "Y", "weights", "holdout", "guessed", "faults")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def contrast(
        self,
        asked: Mapping[Variable, Hashable],
        at: Mapping[Variable, Hashable] | None = None,
        pairs: bool = False,
        coverage: float = 0.95,
        simultaneous: bool = True,
    ) -> Contrast:
        """The effect of one variable or the interaction of several, each with its reference."""
        check_number(coverage, "coverage", 0, 1, ends="()")
        at = at or {}
        for each in [*asked, *at]:
            if not _is_simple(each):
                raise NoAnswer(
                    f"{each.name!r} is an input curve, which has no single contrast. "
                    "significance() tests whether it matters, and effect() shows how."
                )
        used, slopes = self._answer(asked, at, pairs, True, None if simultaneous else coverage)
        least = float(np.nanmin(slopes.least_p))
        if least >= min(_LEVEL, 1 - coverage):
            warn(
                f"This design is too small for any p-value under {least:.2g}, and a band of more "
                f"than {100 * (1 - least):.4g} % is endless. Add groups, or lower coverage."
            )
        empty = np.sum(~self.weights.any(axis=1))
        left_out = {
            "curves with a missing input": len(self.Y) - len(used.Y) - empty,
            "curves without a usable value": empty,
            "faulty values": used.faults.sum(),
            "locations with too few groups": np.isnan(slopes.estimate).all(axis=0).sum(),
        }
        terms = [design.term_of(each, used.X, base, pairs) for each, base in asked.items()]
        names = [each.name for each in asked]
        references = [term.comparisons[0][1] for term in terms]
        facts = {
            "least_p_value": least,
            "n_curves": len(used.Y),
            "n_groups": used._units().count,
            "left_out": {why: int(count) for why, count in left_out.items() if count},
            "variable": names if len(names) > 1 else names[0],
            "reference": references if len(names) > 1 else references[0],
            "at": {each.name: value for each, value in at.items()},
            "coverage": coverage,
            "simultaneous": simultaneous,
            "comparisons": list(product(*(term.comparisons for term in terms))),
        }
        margins, p_values = slopes.band(coverage, simultaneous)
        tables = {
            "estimate": slopes.estimate,
            "standard_error": slopes.standard_error,
            "lower": slopes.estimate - margins,
            "upper": slopes.estimate + margins,
            "p_values": p_values,
        }
        return self._labelled(tables, _row_labels(names, terms, pairs), facts)

    def thinned(self, count: int) -> Study:
        """The study of a single output at no more than so many locations, evenly spread."""
        locations, labels = self.outputs[None]
        kept = evenly(np.arange(len(labels)), count)
        outputs: dict = {None: (locations[kept], labels[kept])}
        return replace(self, Y=self.Y[:, kept], weights=self.weights[:, kept], outputs=outputs)

    def p_value(self, *variables: Variable) -> float:
        """The p-value for no effect of a variable, straight or bent; or for no interaction."""
        slopes = self._answer(dict.fromkeys(variables), {}, False, False, None)[1]
        if np.nanmin(slopes.least_p) >= _LEVEL:
            raise NoAnswer(
                f"This design is too small for any p-value under {_LEVEL}: it takes "
                f"{FEWEST_UNITS} groups in which {variables[0].name!r} can show an effect."
            )
        return slopes.p_value

    def questions(self, variables: Sequence[Variable]) -> list[tuple[Variable, ...]]:
        """Each of the variables alone, and each pair of numbers and categories if they are few."""
        simple = list(filter(_is_simple, variables))
        pairs = combinations(simple, 2) if len(simple) <= _MOST_CROSSED else ()
        return [*zip(variables), *pairs]

    def significance(self, questions: Sequence[tuple[Variable, ...]]) -> pd.DataFrame:
        """Each question's p-value, plain and by Holm's method, or a note on why it has none."""
        self[np.any(self.weights, axis=1)]._units()  # too few groups are an error, not a note
        lines = []
        for variables in questions:
            try:
                lines.append((self.p_value(*variables), ""))
            except NoAnswer as cause:
                lines.append((np.nan, str(cause)))
        table = pd.DataFrame(lines, columns=["p_value", "note"])
        rising = table["p_value"].dropna().sort_values()
        table.insert(1, "adjusted", (rising * np.arange(len(rising), 0, -1)).cummax().clip(upper=1))
        names = [
            " × ".join(str(each.name) for each in asked) if len(asked) > 1 else asked[0].name
            for asked in questions
        ]
        return table.set_axis(pd.Index(names, name="variable", tupleize_cols=False))

    def _answer(
        self,
        asked: Mapping[Variable, Hashable],
        at: Mapping[Variable, Hashable],
        pairs: bool,
        whole: bool,
        pointwise: float | None,
    ) -> tuple[Study, Slopes]:
        """The rows that are used, and their slopes. The arguments are those of `_slopes`.

        A filled-in value cannot be held fixed, so its row is left out while enough rows remain.
        """
        # An input curve with a few gaps is still known well enough.
        guessed = self.guessed & np.array(list(map(_is_simple, self.variables)))
        involved = [self.variables.index(each) for each in [*asked, *at]]
        known = self.weights.any(axis=1) & ~guessed[:, involved].any(axis=1)
        complete = known & ~guessed.any(axis=1)
        if known.sum() > complete.sum() >= known.sum() / 2:
            with suppress(NoAnswer):
                return self[complete]._slopes(asked, at, pairs, whole, pointwise)
        answer = self[known]._slopes(asked, at, pairs, whole, pointwise)
        if known.sum() > complete.sum():
            worst = self.variables[guessed[known].sum(axis=0).argmax()]
            warn(
                f"{worst.name!r} is missing in too many rows to leave them out, so its gaps were "
                f"filled in. Some of its effect may be put down to {_named(asked)}."
            )
        return answer

    def _slopes(
        self,
        asked: Mapping[Variable, Hashable],
        at: Mapping[Variable, Hashable],
        pairs: bool,
        whole: bool,
        pointwise: float | None,
    ) -> tuple[Study, Slopes]:
        """The study itself, and the slopes of the ``asked`` variables in all of its rows.

        With ``whole``, every comparison needs an answer, as in a contrast. Otherwise any effect
        will do, as in a test. ``pointwise`` is the coverage of a pointwise band, if one is wanted.
        """
        units = self._units()
        tested, required, contrasts = self._columns(asked, at, pairs, whole, units)
        lonely = rests_on_one_unit(tested, units.codes)
        if lonely.any() if whole else lonely.all():
            raise NoAnswer(
                f"{_named(asked)} varies in a single {self._unit}, so its effect cannot be told "
                "from chance. It takes at least two."
            )
        tested = tested[:, ~lonely]

        others = [each for each in self.variables if each not in {*asked, *at}]
        additive = [*asked, *at] if len(asked) > 1 else [*at]
        ridges = [
            design.ridge_on(table, required, self.weights.max(axis=1))
            for table in design.candidates(self.X, others, additive, units)
        ]
        curves = pd.DataFrame(self.Y).where(self.weights > 0)
        deviations = curves - curves.mean()
        outputs = []
        for columns in self._output_columns():
            table = deviations[columns]
            if table.isna().any(axis=None):  # the gaps are filled only to choose the features
                table = table.interpolate(axis=1, limit_direction="both").fillna(0)
            fixed, correlation, free = design.adjust(tested, table.to_numpy(), ridges, units)
            if free.shape[1] < (tested.shape[1] if whole else 1) or self._separated(tested, others):
                raise NoAnswer(
                    f"The other variables determine {_named(asked)}, so its effect cannot be told "
                    "from theirs. Drop one that says the same, or join a curve's columns with "
                    "variables=."
                )
            wanted = contrasts if whole else np.eye(free.shape[1])
            model = Design(tested @ free, fixed, wanted, correlation)
            outputs.append((self.Y[:, columns], self.weights[:, columns], model))

        # Units are numbered by their data, so that the order of the rows does not choose the flips.
        data = np.c_[self.X, deviations.fillna(0)]
        centre, factors = standardiser(data)
        sizes = totals(units.codes) @ np.sum(((data - centre) * factors) ** 2, axis=1)
        slopes = Slopes.of(outputs, sizes.argsort().argsort()[units.codes], pointwise)
        if np.isnan(slopes.estimate).all():
            raise NoAnswer(
                f"No location was observed in enough groups to say what {_named(asked)} does. It "
                f"takes {FEWEST_UNITS}, two of each level, and more than there are variables."
            )
        return self, slopes

    def _columns(
        self,
        asked: Mapping[Variable, Hashable],
        at: Mapping[Variable, Hashable],
        pairs: bool,
        whole: bool,
        units: Holdout,
    ) -> tuple[Array, Array, Array]:
        """The tested columns, the other columns of the question, and the comparisons' weights."""
        for each in [*asked, *at]:
            if is_constant(self.X[:, each.columns]).all():
                raise NoAnswer(
                    f"{each.name!r} is the same in every row, so its effect cannot be seen."
                )
        terms = {each: design.term_of(each, self.X, base, pairs) for each, base in asked.items()}
        blocks = [term.columns for term in terms.values()]
        levels = {
            each.name: list(term.members.items()) for each, term in terms.items() if term.members
        }
        if not whole and len(blocks) == 1 and not levels:
            blocks = [design.shapes(blocks[0], min(_MOST_COMPONENTS, units.count // FEWEST_UNITS))]
        for each, value in at.items():
            if each.levels or each.boolean:
                term = design.term_of(each, self.X, value)
                blocks.append(term.columns)
                levels[each.name] = list(term.members.items())[:1]
            else:
                check_number(value, f"at[{each.name!r}]", -np.inf, ends="()")
                blocks.append(self.X[:, each.columns] - value)
        if len(blocks) > 1 and prod(block.shape[1] + 1 for block in blocks) > len(self.X) / 2:
            raise NoAnswer(
                f"There are too few curves for all combinations of {_named([*asked, *at])}. It "
                "takes two of each: merge some levels."
            )
        # A test of an interaction makes do with the combinations of levels that occur.
        if whole or len(blocks) == 1:
            self._check_levels(levels, units)
        contrasts = reduce(np.kron, [term.contrasts for term in terms.values()])
        return *design.factorial(blocks, len(asked)), contrasts

    def _check_levels(self, levels: dict[Hashable, list], units: Holdout) -> None:
        """Refuse a level, or a combination of levels, that fewer than two units have."""
        for cell in product(*levels.values()) if levels else ():
            count = units[np.all([rows for _, rows in cell], axis=0)].count
            if count < 2:
                named = zip(levels, cell, strict=True)
                which = " with ".join(f"{level!r} of {name!r}" for name, (level, _) in named)
                raise NoAnswer(
                    f"The level {which} occurs in {'only one' if count else 'no'} {self._unit}, so "
                    "its effect cannot be told from chance. It takes at least two: merge it with "
                    "another level, or drop its rows."
                )

    def _separated(self, tested: Array, others: list[Variable]) -> bool:
        """Whether a 0/1 variable is a threshold on another column, beyond what chance could do."""
        if not others or tested.shape[1] > 1 or len(np.unique(tested)) > 2:
            return False
        table = self.X[:, [column for each in others for column in each.columns]]
        high = tested[:, 0] > tested.min()
        above = table[high].min(axis=0) > table[~high].max(axis=0)
        below = table[high].max(axis=0) < table[~high].min(axis=0)
        sizes = self.holdout[high].count, self.holdout[~high].count
        return bool(np.any(above | below)) and comb(sum(sizes), sizes[0]) > 20_000 * table.shape[1]

    def _units(self) -> Holdout:
        """The independent units. Neighbours in time are alike, so only long stretches count."""
        units = self.holdout
        if units.count < FEWEST_UNITS:
            raise NoAnswer(
                f"There are too few independent curves or groups to judge an effect: "
                f"{units.count}, which is too small a design for any p-value under {_LEVEL}. It "
                f"takes at least {FEWEST_UNITS}."
            )
        if not units.in_order:
            return units
        # A longer series gets more stretches, and longer ones.
        count = min(units.count, max(_FEWEST_BLOCKS, round(units.count**0.4)))
        return Holdout(units.codes * count // units.count, in_order=True)

    @property
    def _unit(self) -> str:
        """What a message calls one of the independent units."""
        if self.holdout.in_order:
            return "stretch of time"
        return "group" if self.holdout.count < len(self.Y) else "curve"

    def _output_columns(self) -> list[Array]:
        """The columns of Y that belong to each output."""
        ends = np.cumsum([len(labels) for _, labels in self.outputs.values()])
        return np.split(np.arange(ends[-1]), ends[:-1])

    def _labelled(self, tables: dict[str, Array], rows: pd.Index, facts: dict) -> Contrast:
        """A contrast of these tables, with the labels of each output."""

        def frames(columns: Array | slice, labels: pd.Index) -> dict[str, pd.DataFrame]:
            return {
                name: pd.DataFrame(table[:, columns], rows, labels)
                for name, table in tables.items()
            }

        outputs = zip(self.outputs.items(), self._output_columns(), strict=True)
        parts = {
            name: Contrast(**frames(columns, labels), locations=locations, **facts)
            for (name, (locations, labels)), columns in outputs
        }
        if list(parts) == [None]:
            return parts[None]
        both = [(name, label) for name, (_, labels) in self.outputs.items() for label in labels]
        joint = frames(slice(None), pd.MultiIndex.from_tuples(both, names=["output", None]))
        return JointContrast(**joint, locations=np.arange(len(both)), data=parts, **facts)


def _is_simple(variable: Variable) -> bool:
    """Whether a variable is a number or a category, and not an input curve."""
    return bool(variable.levels) or len(variable.columns) == 1


def _named(variables: Mapping[Variable, Hashable] | list[Variable]) -> str:
    """The names of some variables for a message, as in 'group' × 'speed'."""
    return " × ".join(repr(each.name) for each in variables)


def _row_labels(names: list[Hashable], terms: list[design.Term], pairs: bool) -> pd.Index:
    """A level of the index for each variable, and with ``pairs`` one for its reference."""
    rows = list(product(*(term.comparisons for term in terms)))
    levels = []
    for name, term, compared in zip(names, terms, zip(*rows, strict=True), strict=True):
        own, references = zip(*compared, strict=True)
        levels.append(pd.Index(own, name=name if term.members else None, tupleize_cols=False))
        if pairs and term.members:
            label = "reference" if len(names) == 1 else f"{name} reference"
            levels.append(pd.Index(references, name=label, tupleize_cols=False))
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def _training_table(
    model: TunedModel, question: str
) -> tuple[Array, Array, Array, Array, pd.Index]:
    """A model's curves on common columns: values, weights, each row's faults, locations, labels.

    Faults get no weight. Values that are only unusual count as they were read.
    """
    check_variables(model)
    record = model.whole(question)
    _ = model.groups  # it refuses an old file, which does not say which rows are independent
    faulty = record.faults.faulty & ~np.isnan(record.sample.Y)
    sample = record.sample.without(faulty)
    weights = sample.given_weights.reshape(len(sample.Y), -1) * (sample.weights() > 0)
    schema = model.tables.y
    if sample.domain.shared:
        values = sample.Y
        points = sample.domain.locations
    else:
        # The mean curve is taken off first, or its steep parts would move between locations.
        middle = np.broadcast_to(sample.X.mean(axis=0), sample.X.shape)
        deviations = np.where(
            weights > 0, sample.Y - model.predictor(middle, sample.domain), np.nan
        )
        points = schema.grid.points if schema.grid else _tested_points(sample.domain, weights > 0)
        values, weights = _at_points(
            deviations, weights, sample.domain, Knots(points, record.period)
        )
    labels = schema.columns(None if schema.grid else points)
    return (
        values,
        weights,
        faulty.sum(axis=1),
        points[:, 0] if points.shape[1] == 1 else points,
        labels,
    )


def _tested_points(domain: Domain, seen: Array) -> Array:
    """Evenly spread locations, and those that most curves share, such as birth."""
    points, counts = np.unique(domain.locations[seen], axis=0, return_counts=True)
    shared = points[2 * counts > seen.any(axis=1).sum()]
    return np.unique(np.r_[Knots.of(domain, seen).points, shared], axis=0)


def _at_points(values: Array, weights: Array, domain: Domain, knots: Knots) -> tuple[Array, Array]:
    """Curves with their own locations, and their weights, at the knots."""
    seen = weights > 0
    table = knots.gather(values, domain)
    gathered = np.nan_to_num(knots.gather(np.where(seen, weights, np.nan), domain))
    line = knots.points[:, 0]
    places = domain.locations[..., 0]
    if domain.dimension > 1 or np.isin(places[seen], line).all():
        return table, gathered
    for row in np.flatnonzero(seen.sum(axis=1) > 1):
        entries = np.flatnonzero(seen[row])
        entries = entries[np.argsort(places[row, entries])]
        visits = places[row, entries]
        # A curve speaks for the knots that are within half its usual step of one of its locations.
        near = np.abs(line[:, None] - visits).min(axis=1) <= np.median(np.diff(visits)) / 2
        table[row] = np.interp(line, visits, values[row, entries])
        gathered[row] = np.interp(line, visits, weights[row, entries]) * (
            near | (gathered[row] > 0)
        )
    return table, gathered
