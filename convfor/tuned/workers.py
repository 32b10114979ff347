"""The self-tuning fit to Dask arrays: tune on a sample, and let the workers flag all rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from convfor.data.tables import Table
from convfor.fit.cluster import rounds
from convfor.fit.cluster.arrays import map_blocks, weighted_blocks
from convfor.fit.cluster.blocks import checked
from convfor.fit.cluster.rounds import Reader, refusal
from convfor.fit.fit import fit
from convfor.fit.memory import check_data_size
from convfor.fit.predictor import Predictor
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet
from convfor.numerics import Array, evenly, row_blocks
from convfor.tuned.model import TunedModel
from convfor.tuned.procedure import Rows, Settings, Tuning, tune
from convfor.tuned.record import Record

if TYPE_CHECKING:
    from dask.array import Array as LazyArray

_MOST_CURVES, _MOST_ENTRIES, _FEWEST_CURVES = 30_000, 1_500_000, 3000  # of the sample
_KEPT_ENTRIES, _FEWEST_KEPT = 150_000, 500  # of the sample, in the model that the workers get
_RANKS = (100, 200, 400, 700, 1000)
_MOST_FEATURES = 1.2e9  # that the workers store, unless the user asks for more
_JUDGED_ENTRIES = 200_000  # at a time


def refuse_arguments(**arguments: object) -> None:
    """Refuse any of these arguments of ``fit`` that was given."""
    for name, value in arguments.items():
        if value is not None:
            raise refusal(f"cannot take {name}")


def tune_on_workers(
    settings: Settings, read: Reader, X: Table, Y: Table, sample_weight: Table | None
) -> tuple[Tuning, list[LazyArray], tuple[LazyArray, ...]]:
    """Tune on a sample, and flag all rows. ``read`` turns rows of the arrays into a sample.

    Returns the tuning with the parameters for all rows, the masked arrays to fit with them, and
    the lazy flagged curves, flagged points and scores.
    """
    import dask
    import dask.array as da

    if settings.time_ordered:
        raise refusal("cannot take time_ordered=True")
    if not isinstance(settings.cv, Integral | None):
        raise refusal("takes a number as cv")
    arrays = weighted_blocks(0, X, Y, sample_weight)
    X, Y, weights = arrays
    for chosen, _ in settings.plan.cases:
        recipe = settings.recipe.updated(**chosen)
        measure = rounds.check(recipe.updated(n_components=recipe.n_components or 1), read, arrays)

    n = len(Y)
    size = min(n // 3, _MOST_CURVES, _MOST_ENTRIES // _cost(X.shape[1], len(measure)))
    size = max(size, _FEWEST_CURVES)
    check_data_size(X[:size], Y[:size], recipe.max_memory)
    # The rows are drawn at random, as every k-th row could be the same site or weekday throughout.
    drawn = rounds.draw(arrays, measure, size, at_random=True)[1]
    sample, tables = read(*drawn)
    tuning = tune(settings, Rows.read(tables, sample, *drawn[:2]))
    tuning, quick = _for_all_rows(tuning, settings, n)

    flags = flag_blocks(replace(tuning.model, predictor=quick), arrays)
    if settings.mask_outliers not in (False, "report"):
        curves, points, _ = flags
        (masked,) = dask.persist((curves[:, None] | points).reshape(Y.shape))
        Y = da.where(masked, np.nan, Y)
    if tuning.parameters.get("output_transform"):
        Y = da.maximum(Y, 0)
    return tuning, [X, Y, weights], flags


def _for_all_rows(tuning: Tuning, settings: Settings, n: int) -> tuple[Tuning, Predictor]:
    """A sample's tuning with λ and the rank for ``n`` curves, and a quick predictor for flags."""
    model = tuning.model
    cases = settings.plan.cases
    changes: dict[str, object] = {}
    if all("lam" in free for _, free in cases):  # λ is weighed against the mean loss
        changes["lam"] = tuning.recipe.lam * len(model.record.labels) / n
    quick = model.predictor
    if not any("n_components" in settings.plan.fixed | chosen for chosen, _ in cases):
        changes["n_components"], quick = enough_rank(model, tuning.recipe.updated(**changes), n)
    parameters = tuning.parameters | changes
    recipe = tuning.recipe.updated(**changes)
    return Tuning(thinned(model), parameters, recipe, None, None, tuning.selection), quick


def _cost(width: int, m: int) -> int:
    return m + width // 4  # X is held in fewer copies


def enough_rank(model: TunedModel, recipe: Recipe, n: int) -> tuple[int, Predictor]:
    """The rank for a fit to ``n`` curves, and a quick stand-in for the sample's predictor.

    A rank is enough if it misses the sample's fit by less than the fits of the folds do, which
    differ from it by chance.
    """
    record = model.record
    part = record[evenly(record.good_rows, 10 * _RANKS[-1])]
    curves = model.predictor(part.sample.X, part.sample.domain)
    chance = np.mean((curves - part.predicted)[part.good] ** 2)
    data = TrainingSet(replace(part.sample, Y=curves))
    ranks = [rank for rank in _RANKS if rank <= max(_MOST_FEATURES / n, _RANKS[1])]
    for rank in ranks[:-1] if len(curves) else ():
        quick = fit(recipe.updated(n_components=rank, tol=1e-4), data).predictor
        if np.mean((quick(data.sample.X, part.sample.domain) - curves)[part.good] ** 2) <= chance:
            return rank, quick
    return ranks[-1], model.predictor


def thinned(model: TunedModel) -> TunedModel:
    """The model with so few of its training rows that it can travel with every computation."""
    record = model.record
    (n, width), m = record.sample.X.shape, record.sample.Y.shape[1]
    kept = record[evenly(np.arange(n), max(_KEPT_ENTRIES // _cost(width, m), _FEWEST_KEPT))]
    sample = replace(kept.sample, ids=np.arange(len(kept.labels)))
    return replace(model, kept=replace(kept, sample=sample, partial=True))


def flag_blocks(model: TunedModel, arrays: list[LazyArray]) -> tuple[LazyArray, ...]:
    """The flagged curves, the flagged points and the scores of X, Y and their weights, lazily."""
    first = model.record.sample[np.arange(1)]
    trial, found = (first.X, first.Y, first.sample_weight, 0), list["LazyArray"]()
    for step in (_flags, _scores):  # apart, since the fit needs only the flags
        found += map_blocks(step, model, arrays, step(model, *trial))
    return tuple(found)


def _flags(model: TunedModel, X: Array, Y: Array, weights: Array, start: int) -> tuple[Array, ...]:
    found = map(model.flags, _records(model, *checked(X, Y, weights, start)))
    return tuple(map(np.concatenate, zip(*((f.curves, f.points) for f in found), strict=True)))


def _scores(model: TunedModel, X: Array, Y: Array, weights: Array, start: int) -> tuple[Array]:
    records = _records(model, *checked(X, Y, weights, start))
    return (np.concatenate([record.scores(model.bands) for record in records]),)


def _records(model: TunedModel, X: Array, Y: Array, weights: Array) -> Iterator[Record]:
    block = replace(model.tables.sample(X, Y), sample_weight=weights)
    for rows in row_blocks(len(X), block.Y.shape[1], _JUDGED_ENTRIES):
        sample = block[np.arange(len(X))[rows]]
        yield model.record.of_later(sample, model.predictor(sample.X, sample.domain))
