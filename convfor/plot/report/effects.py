"""What the report says of the variables: which matter where, and whether that is chance."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from convfor import plot
from convfor.data.variables import Variable
from convfor.numerics import evenly
from convfor.plot.common import new_axes, plain
from convfor.plot.report.markup import Html, heading, paragraph, picture, table
from convfor.tuned.effects.contrast import Contrast
from convfor.tuned.effects.inspection import importance
from convfor.tuned.effects.study import NoAnswer, Study
from convfor.tuned.evaluation import Check
from convfor.tuned.model import TunedModel

_MOST_SHUFFLED, _MOST_TESTED, _MOST_DRAWN, _MOST_LEVELS = 300, 8, 4, 12
_LEVEL = 0.05


def effects(model: TunedModel, check: Check) -> Iterator[Html]:
    """The importance on the test curves, and the contrasts on the training curves."""
    yield heading("What matters where")
    if model.precomputed:
        yield paragraph("The kernel was precomputed, so the model does not know the variables.")
        return
    good, count = check.sample.without(~check.judged), len(model.tables.variables)
    some = good[evenly(np.flatnonzero(good.mass), _MOST_SHUFFLED)]
    rises = importance(check.model, some, 3 if count <= 20 else 1, 0, root=True)
    yield paragraph(
        "Each row shows how much the error on the unseen curves rises when that variable is "
        "shuffled. The darker a cell, the more the model relies on the variable there."
    )
    ax = plot.importance(rises, ax=new_axes(8, 2 + 0.2 * min(count, 20)))
    if bar := ax.images[0].colorbar:
        bar.set_label("rise in error")
    yield picture(ax, "A heat map of each variable's importance along the curve")
    yield heading("Is the effect real?")
    yield from _contrasts(model, list(rises.mean(axis=1).nlargest(_MOST_TESTED).index))


def _contrasts(model: TunedModel, names: list[Hashable]) -> Iterator[Html]:
    if model.record.groups is None:
        yield paragraph("An earlier release saved this model. Refit it to test its effects.")
        return
    study, lines, pictures = Study.of(model, "report"), [], list[Html]()
    for variable in map(model.variable, names):
        chance, result, note = _tested(study, variable)
        shown = "" if np.isnan(chance) else f"{chance:.2g}" if chance >= 0.001 else "< 0.001"
        lines.append([plain(variable.name), shown, note])
        if result and len(pictures) < _MOST_DRAWN:
            ax = plot.contrast(result, ax=new_axes(8, 2.8))
            pictures.append(picture(ax, f"The contrast of {plain(variable.name)}"))
    which = "each variable"
    if len(names) < len(study.variables):
        which = f"the {len(names)} variables that matter most"
    yield paragraph(
        f"All training curves test {which}, with the others held fixed. A small p-value says that "
        "chance is an unlikely explanation. It does not prove a cause."
    )
    yield table(["Variable", "p-value", ""], lines)
    if pictures:
        yield paragraph(
            "Below is what a level, or one more of a number, adds to the curve. The shade holds "
            "the whole effect with 95 % confidence, and bars mark where it excludes zero."
        )
    yield from pictures


def _tested(study: Study, variable: Variable) -> tuple[float, Contrast | None, str]:
    """The p-value, the contrast if there is one to draw, and a remark."""
    try:
        if len(variable.columns) > (_MOST_LEVELS if variable.levels else 1):
            return study.p_value(variable), None, ""
        result = study.contrast(variable)
        if result.p_value < _LEVEL:
            return result.p_value, result if study.locations.ndim == 1 else None, ""
        many = len(np.unique(study.X[:, variable.columns])) > 2 and not variable.levels
        bent = many and study.p_value(variable) < _LEVEL / 5
        return result.p_value, None, bent * "That is for a straight slope. It has a bent effect."
    except NoAnswer as cause:
        return np.nan, None, str(cause)
