"""What the report says of the variables: which matter where, and whether that is chance."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from contextlib import suppress

import numpy as np

from convfor import plot
from convfor.data.variables import Variable
from convfor.numerics import evenly
from convfor.plot.common import new_axes, plain
from convfor.plot.report.markup import Html, heading, paragraph, picture, table
from convfor.tuned.effects.contrast import Contrast, p_text
from convfor.tuned.effects.inspection import importance
from convfor.tuned.effects.study import NoAnswer, Study
from convfor.tuned.evaluation import Check
from convfor.tuned.model import TunedModel

# Limits on the work and on the length of the page.
_MOST_SHUFFLED = 300  # curves
_MOST_TESTED = 8  # variables
_MOST_LOCATIONS = 250  # that are tested; with gaps, each takes a regression of its own
_MOST_DRAWN = 4  # contrasts
_MOST_PANELS = 12  # of one contrast
_LEVEL = 0.05


def effects(model: TunedModel, check: Check) -> Iterator[Html]:
    """The importance on the test curves, and the contrasts on the training curves."""
    yield heading("What matters where")
    if model.precomputed:
        yield paragraph("The kernel was precomputed, so the model does not know the variables.")
        return
    count = len(model.tables.x.variables)
    good = check.sample.without(~check.judged)
    some = good[evenly(np.flatnonzero(good.mass), _MOST_SHUFFLED)]
    rises = importance(check.model, some, 3 if count <= 20 else 1, 0, root=True)
    yield paragraph(
        "Each row shows how much the error on the unseen curves rises when that variable is "
        "shuffled. The darker a cell, the more the model relies on the variable there."
    )
    ax = plot.importance(rises, ax=new_axes(8, 2 + 0.2 * min(count, 20)))
    ax.figure.axes[-1].set_ylabel("rise in error")  # of the colour bar
    yield picture(ax, "A heat map of each variable's importance along the curve")
    yield heading("Is the effect real?")
    yield from _contrasts(model, list(rises.mean(axis=1).nlargest(_MOST_TESTED).index))


def _contrasts(model: TunedModel, names: list[Hashable]) -> Iterator[Html]:
    """A table of tests, and pictures of the effects and interactions that are not chance."""
    try:
        study = Study.of({None: model}, "report").thinned(_MOST_LOCATIONS)
        questions = study.questions(list(map(model.variable, names)))
        tests = study.significance(questions)
    except ValueError as cause:  # too few groups, or an old file that does not know them
        yield paragraph(str(cause))
        return
    lines = []
    pictures: list[Html] = []
    # An interaction comes first, as it changes what its variables' own effects mean.
    for k in np.argsort([-len(asked) for asked in questions], kind="stable"):
        p_value, adjusted, note = tests.iloc[k]
        name = " × ".join(plain(each.name) for each in questions[k])
        if len(questions[k]) > 1:
            if not adjusted < _LEVEL:
                continue
            note = "The effect of each depends on the other. Their own effects are averages."
        result = _drawable(study, questions[k]) if p_value < _LEVEL else None
        if result and result.p_value >= _LEVEL:
            note = "Its effect is bent: a straight slope does not show it."
        elif result and len(pictures) < _MOST_DRAWN:
            ax = new_axes(8, 0.8 + 2 * math.ceil(len(result.estimate) / 3))
            pictures.append(picture(plot.contrast(result, ax=ax), f"The contrast of {name}"))
        texts = [p_text(p, 0).removeprefix("= ") if p >= 0 else "" for p in (p_value, adjusted)]
        lines.append([name, *texts, note])
    which = "each variable"
    if len(names) < len(study.variables):
        which = f"the {len(names)} variables that matter most"
    yield paragraph(
        f"All training curves test {which}, at {study.Y.shape[1]} locations, with the others held "
        "fixed. A small p-value says that chance is an unlikely explanation. It proves no cause. "
        "Among many tests, some are small by chance, and the adjusted p-value allows for that."
    )
    yield table(["Variable", "p-value", "Adjusted", ""], lines)
    if pictures:
        yield paragraph(
            "Below is what a level, or one more of a number, adds to the curve. The shade holds "
            "the whole effect with 95 % confidence, and bars mark where it excludes zero."
        )
    yield from pictures


def _drawable(study: Study, variables: tuple[Variable, ...]) -> Contrast | None:
    """The contrast of some variables, if there is one and it fits in a picture."""
    panels = math.prod(max(len(each.columns) - 1, 1) for each in variables)
    on_a_line = study.outputs[None][0].ndim == 1
    if on_a_line and panels <= _MOST_PANELS:
        with suppress(NoAnswer):
            return study.contrast(dict.fromkeys(variables))
    return None
