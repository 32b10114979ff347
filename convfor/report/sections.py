"""What the report says."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

from .. import plot
from .._version import __version__
from ..fitting import TrainingSet
from ..fitting.intercept import typical_curve
from ..inspection import importance
from ..model import TunedModel, tuned
from ..noise.record import Record
from ..numerics import Array, evenly
from ..plot.common import new_axes, plain
from ..plot.flags import flagged_curve, line_of, worst_curves
from .markup import Html, heading, page, paragraph, picture, table, tile, tiles

_MOST_PICTURES, _MOST_LINES = 24, 1000
_MOST_SHUFFLED = 500  # curves behind the heat map


def write_report(search: BaseEstimator, path: str | os.PathLike[str], title: str) -> None:
    """Write the page of a fitted `FunctionalRegressorCV`."""
    record, target = (model := tuned(search)).record, Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    errors = _squared_errors(record)
    parts = [
        *_summary(record, errors),
        *_accuracy(record, errors),
        *_importance(model, search),
        *_flags(model),
        *_chosen(search),
    ]
    target.write_text(page(title, parts), encoding="utf-8")


def _squared_errors(record: Record) -> Array:
    """Those of the model and of the mean curve, masked where an entry is flagged or not scored."""
    good = record.sample.without(record.flagged | np.isnan(record.predicted))
    if np.isnan(good.Y).all():
        raise ValueError("No curve was held out, so there is nothing to report. Fit more curves.")
    data = TrainingSet(good)
    mean = good.domain.tabulate(typical_curve(data, data.Y, None))
    return np.ma.masked_invalid([(good.Y - record.predicted) ** 2, (good.Y - mean) ** 2])


def _summary(record: Record, errors: Array) -> Iterator[Html]:
    (n, m), (own, typical) = record.sample.Y.shape, errors.mean(axis=(1, 2))
    yield paragraph(
        f"convfor {__version__} was fitted to {n:,} curves of up to {m:,} points. Each curve was "
        "judged by a model that had not seen it."
    )
    if record.warning:
        yield paragraph(record.warning, warning=True)
    yield tiles(
        [
            tile(_number(own**0.5), f"usual error, against {_number(typical**0.5)} with no model"),
            tile(
                f"{record.flagged.any(axis=1).sum():,}", f"of {n:,} curves have something flagged"
            ),
        ]
    )


def _accuracy(record: Record, errors: Array) -> Iterator[Html]:
    own, typical = errors.mean(axis=(1, 2))
    share = f" The model's squared error is {own / typical:.1%} of that one's." if typical else ""
    yield heading("How well it predicts")
    yield paragraph(
        "The error is the root of the mean squared difference between a held-out curve and its "
        "prediction, in the units of the curves. Flagged values are left out. To compare with, "
        "the typical curve is the mean of all curves, whatever the inputs." + share
    )
    places, seen = line_of(record), ~np.ma.getmaskarray(errors[0])
    centres = np.unique(places[seen])
    centres = centres if record.sample.domain.shared else evenly(centres, 20)
    bins = np.searchsorted((centres[1:] + centres[:-1]) / 2, places[seen])
    ax = new_axes(8, 2.8)
    for squares, name, colour in ((errors[0], "model", "C0"), (errors[1], "typical curve", "0.5")):
        means = np.bincount(bins, squares[seen]) / np.bincount(bins)
        ax.plot(centres, means**0.5, ".-", ms=3, color=colour, label=name)
    ax.set(xlabel="location", ylabel="error", ylim=(0, None))
    ax.legend()
    yield picture(ax, "The error of the model and of the typical curve, along the curve")


def _importance(model: TunedModel, search: BaseEstimator) -> Iterator[Html]:
    yield heading("What matters where")
    if search.best_estimator_.__sklearn_tags__().input_tags.pairwise:
        yield paragraph("The kernel was precomputed, so the model does not know the variables.")
        return
    good = model.record.sample.without(model.record.flagged)
    rises = importance(model, good[evenly(np.flatnonzero(good.mass), _MOST_SHUFFLED)], 3, 0)
    yield paragraph(
        "Each row shows how much the squared error on the training curves rises when that "
        "variable is shuffled. The darker a cell, the more the model relies on the variable there."
    )
    ax = plot.importance(rises, ax=new_axes(8, 2 + 0.2 * min(len(rises), 20)))
    yield picture(ax, "A heat map of each variable's importance along the curve")


def _flags(model: TunedModel) -> Iterator[Html]:
    yield heading("Flagged curves")
    worst = worst_curves(record := model.record, flags := model.findings())
    if not worst:
        yield paragraph("Nothing was flagged.")
        return
    shown = "" if len(worst) <= _MOST_PICTURES else f" The {_MOST_PICTURES} worst are shown."
    yield paragraph(
        f"{record.flagged.sum():,} values in {len(worst):,} curves were flagged, and "
        f"{record.masked.sum():,} were left out of the fit.{shown} The dashed line is what the "
        "model expected, and red dots are the flagged values."
    )
    pictures = []
    for row, reason in worst[:_MOST_PICTURES]:
        flagged_curve(ax := new_axes(2.8, 1.8), record, row)
        pictures.append(picture(ax, f"{plain(record.labels[row])}: {reason}", caption=True))
    yield tiles(pictures)
    rest = len(flags) - _MOST_LINES
    yield paragraph(
        "Every flagged stretch follows. Its score is its distance from what was expected, in "
        "multiples of the usual one." + (rest > 0) * f" model.outliers() lists the last {rest:,}."
    )
    columns = flags[["row", "from", "to", "score", "reason", "masked"]][:_MOST_LINES]
    yield table(
        ["Curve", "From", "To", "Score", "Reason", "Left out"],
        (
            [*map(plain, places), _number(score), reason, "yes" if masked else "no"]
            for *places, score, reason, masked in columns.itertuples(index=False)
        ),
    )


def _chosen(model: BaseEstimator) -> Iterator[Html]:
    best = model.best_estimator_
    yield heading("The model and its certificate")
    yield paragraph(
        f"Of {len(model.cv_results_['params'])} candidates, cross-validation chose these "
        "parameters of FunctionalRegressor."
    )
    chosen = {"loss": best.loss} | model.best_params_
    written = ([k, plain(v) if isinstance(v, float) else repr(v)] for k, v in chosen.items())
    yield table(["Parameter", "Value"], written)
    yield paragraph("The duality gap proves how close the final fit is to the exact solution.")
    if not best.duality_gap_ <= best.tol:
        yield paragraph(f"The gap does not meet the tolerance of {best.tol:g}.", warning=True)
    yield table(
        ["Solver", "Iterations", "Relative duality gap", "Most that a fitted value can be off"],
        [[best.solver_, best.n_iter_, f"{best.duality_gap_:.1e}", f"{best.error_bound_:.2g}"]],
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _percent(share: float) -> str:
    return "too few curves" if np.isnan(share) else f"{100 * share:.0f} %"
