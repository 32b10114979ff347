"""The self-tuning fit to Dask arrays: tune on a sample, and let the workers flag all rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from convfor.data.sample import TableSchema
from convfor.data.tables import Table
from convfor.fit.cluster import rounds
from convfor.fit.cluster.arrays import checked, map_blocks, weighted_blocks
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

# The size of the sample on which the search runs.
_MOST_CURVES = 30_000
_MOST_ENTRIES = 1_500_000
_FEWEST_CURVES = 3000
# The size of the part of that sample that stays in the model, and is sent to the workers with it.
_KEPT_ENTRIES = 150_000
_FEWEST_KEPT = 500
_RANKS = (100, 200, 400, 700, 1000)  # the candidates for n_components
_MOST_FEATURES = 1.2e9  # rows times rank, unless the user asks for a higher rank
_JUDGED_ENTRIES = 200_000  # the most values that a worker flags at a time


def tune_on_workers(
    settings: Settings, read: Reader, X: Table, Y: Table, sample_weight: Table | None
) -> tuple[Tuning, list[LazyArray], tuple[LazyArray, ...]]:
    """Tune on a sample, and flag all rows. ``read`` turns rows of the arrays into a sample.

    Returns the tuning with the parameters for all rows, the masked arrays to fit with them, and
    four lazy results: the flagged curves, the flagged points, the scores and the flagged inputs.
    """
    import dask
    import dask.array as da

    if settings.time_ordered:
        raise refusal("cannot take time_ordered=True")
    if not isinstance(settings.cv, Integral | None):
        raise refusal("takes a number as cv")
    arrays = weighted_blocks(0, X, Y, sample_weight)
    X, Y, weights = arrays
    # Refuse at once any candidate that the workers could not fit. What the search will choose gets
    # a placeholder value.
    for chosen, _ in settings.plan.cases:
        recipe = settings.recipe.updated(**chosen)
        blanks = [name for name, value in recipe.loss.parameters.items() if value is None]
        trial = {f"loss__{name}": 1.0 for name in blanks} | {
            "n_components": recipe.n_components or 1
        }
        measure = rounds.check(recipe.updated(**trial), read, arrays)

    n = len(Y)
    size = min(n // 3, _MOST_CURVES, _MOST_ENTRIES // _cost(X.shape[1], len(measure)))
    size = max(size, _FEWEST_CURVES)
    check_data_size(X[:size], Y[:size], recipe.max_memory)
    # The rows are drawn at random, as every k-th row could be the same site or weekday throughout.
    drawn = rounds.draw(arrays, measure, size, at_random=True)[1]
    sample, tables = read(*drawn)
    tuning = tune(settings, Rows.read(tables, sample, drawn[0], drawn[1]))
    tuning, quick = _for_all_rows(tuning, settings, n)

    # The workers flag all rows by the sample's model: first the inputs, and then the curves.
    model = replace(tuning.model, predictor=quick)
    inputs, faulty = _lazily(_input_flags, model, arrays)
    (faulty,) = dask.persist(faulty)
    if faulty.any().compute():
        (X,) = map_blocks(_filled, model.tables, [X, faulty], (model.record.sample.X,))
    curves, points = _lazily(_flags, model, [X, Y, weights])
    (scores,) = _lazily(_scores, model, [X, Y, weights])  # apart, as the fit needs no scores
    if settings.mask_outliers not in (False, "report"):
        (masked,) = dask.persist((curves[:, None] | points).reshape(Y.shape))
        Y = da.where(masked, np.nan, Y)

    # The search may have chosen a transform because the sample had no negative value.
    cases = [case._replace(free=case.free - {"output_transform"}) for case in settings.plan.cases]
    transformed = cases != settings.plan.cases and tuning.parameters.get("output_transform")
    if transformed and (Y < 0).any().compute():
        plain = replace(settings, plan=replace(settings.plan, cases=cases))
        return tune_on_workers(plain, read, *arrays)
    return tuning, [X, Y, weights], (curves, points, scores, inputs)


def _for_all_rows(tuning: Tuning, settings: Settings, n: int) -> tuple[Tuning, Predictor]:
    """A sample's tuning with λ and the rank for ``n`` curves, and a quick predictor for flags."""
    model = tuning.model
    cases = settings.plan.cases
    changes: dict[str, object] = {}
    if all("lam" in free for _, free in cases):  # λ is weighed against the mean loss
        changes["lam"] = tuning.recipe.lam * len(model.record.labels) / n
    quick = model.predictor
    if not any("n_components" in settings.plan.fixed | chosen for chosen, _ in cases):
        changes["n_components"], quick = _enough_rank(model, tuning.recipe.updated(**changes), n)
    parameters = tuning.parameters | changes
    recipe = tuning.recipe.updated(**changes)
    return Tuning(_thinned(model), parameters, recipe, None, None, tuning.selection), quick


def _cost(width: int, m: int) -> int:
    """What a row with ``width`` inputs and m outputs counts for, in entries of Y."""
    return m + width // 4  # X is held in fewer copies


def _enough_rank(model: TunedModel, recipe: Recipe, n: int) -> tuple[int, Predictor]:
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


def _thinned(model: TunedModel) -> TunedModel:
    """The model with so few of its training rows that it can travel with every computation."""
    record = model.record
    n, width = record.sample.X.shape
    count = max(_KEPT_ENTRIES // _cost(width, record.sample.Y.shape[1]), _FEWEST_KEPT)
    return replace(model, kept=replace(record[evenly(np.arange(n), count)], partial=True))


def _lazily(
    step: Callable[..., tuple[Array, ...]], model: TunedModel, arrays: list[LazyArray]
) -> tuple[LazyArray, ...]:
    """The results of a step for all blocks of X, Y and the weights. One row shows their shapes."""
    row = model.record.sample[np.arange(1)]
    return map_blocks(step, model, arrays, step(model, row.X, row.Y, row.sample_weight, 0))


def _input_flags(
    model: TunedModel, X: Array, Y: Array, weights: Array, start: int
) -> tuple[Array, Array]:
    """The flagged inputs of a block that begins at row ``start``, and the faults among them."""
    flags = model.input_flags(checked(X, Y, weights, start)[0])
    return flags.kinds > 0, flags.faulty


def _filled(tables: TableSchema, X: Array, faulty: Array, start: int) -> tuple[Array]:
    """A block of inputs, with its faults filled in as gaps are."""
    return (tables.x.filled(np.where(faulty, np.nan, X)),)


def _flags(
    model: TunedModel, X: Array, Y: Array, weights: Array, start: int
) -> tuple[Array, Array]:
    """The flagged curves and the flagged points of a block."""
    found = [model.flags(record) for record in _records(model, X, Y, weights, start)]
    return np.concatenate([f.curves for f in found]), np.concatenate([f.points for f in found])


def _scores(model: TunedModel, X: Array, Y: Array, weights: Array, start: int) -> tuple[Array]:
    """The outlier score of each curve of a block."""
    records = _records(model, X, Y, weights, start)
    return (np.concatenate([model.bands.scores_of(record) for record in records]),)


def _records(model: TunedModel, X: Array, Y: Array, weights: Array, start: int) -> Iterator[Record]:
    """A block with its forecasts, in parts that are small enough to judge."""
    X, Y, weights = checked(X, Y, weights, start)
    block = replace(model.tables.sample(X, Y), sample_weight=weights)
    for rows in row_blocks(len(X), block.Y.shape[1], _JUDGED_ENTRIES):
        sample = block[np.arange(len(X))[rows]]
        yield model.record.of_later(sample, model.predictor(sample.X, sample.domain))
