"""The columns that the curves are regressed on: those of a question, and those held fixed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, khatri_rao, orth
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

from convfor.data.holdout import Holdout
from convfor.data.labels import places_among
from convfor.data.variables import Variable
from convfor.fit.linalg.ridge import SpectralRidge
from convfor.numerics import Array, first_least, standardiser
from convfor.tuned.baselines import components
from convfor.tuned.effects.slopes import totals

_PENALTIES = np.logspace(1, -6, 8)
_UNDERSMOOTHING = 0.05  # features are held fixed down to this share of the best penalty
_ANCHORS = 100  # the rank of the Gaussian kernel that models interactions
_KNOTS = (6, 14)  # of the splines that are tried
_UNITS_A_KNOT = 4  # a spline needs so many independent units for each knot
_MOST_PAIRED = 12  # columns that are multiplied with each other
_MOST_CURVED = 20  # numbers that get a curve of their own; more are replaced by their components
_MOST_PREDICTED = 24  # components of Y, by which the features are chosen
_DETERMINED = 0.01  # the share of a variable's variance that the others must leave


class Term(NamedTuple):
    """One variable of a question, as columns."""

    columns: Array  # a number, or an indicator of each level but the reference
    contrasts: Array  # a row of weights on the columns for each comparison
    comparisons: list[tuple[Hashable, Hashable]]  # (level, reference), or (name, None) for a number
    members: dict[Hashable, Array]  # the rows of each level, the reference first


def term_of(variable: Variable, X: Array, reference: Hashable = None, pairs: bool = False) -> Term:
    """A number as it is; a category's levels against the reference, or all against each other."""
    values = X[:, variable.columns]
    levels = variable.levels
    if levels is None:
        if reference is None and not variable.boolean:
            return Term(values - values.mean(axis=0), np.eye(1), [(variable.name, None)], {})
        distinct = np.unique(values)
        if len(distinct) > 2:
            raise ValueError(
                f"{variable.name!r} is a number, whose contrast is for one unit more. Leave out "
                "reference, or convert the column with .astype('category') and fit again."
            )
        levels = (False, True) if variable.boolean else tuple(distinct.tolist())
        values = 1.0 * (values == np.array(levels))
    first = 0 if reference is None else _place(reference, levels, variable.name)
    order = [first, *np.delete(np.arange(len(levels)), first)]
    compared = [pair for pair in combinations(order, 2) if pairs or pair[0] == first]
    indicators = np.eye(len(levels))[:, order[1:]]
    return Term(
        values @ indicators,
        np.array([indicators[level] - indicators[base] for base, level in compared]),
        [(levels[level], levels[base]) for base, level in compared],
        {levels[level]: values[:, level] > 0 for level in order},
    )


def _place(level: Hashable, levels: tuple[Hashable, ...], name: Hashable) -> int:
    """The number of a level that the user names, perhaps in another spelling."""
    places = places_among((level,), levels)
    if places is None:
        raise ValueError(f"{name!r} has no level {level!r}. Pass one of {list(levels)}.")
    return places[0]


def factorial(blocks: Sequence[Array], count: int) -> tuple[Array, Array]:
    """The product of the first ``count`` blocks of columns, and all other products of the blocks.

    With the others in the model, the slope of the first is an effect where the later blocks are 0.
    """
    products = {
        subset: reduce(khatri_rao, [blocks[k].T for k in subset]).T  # all products, row by row
        for size in range(1, len(blocks) + 1)
        for subset in combinations(range(len(blocks)), size)
    }
    tested = products.pop(tuple(range(count)))
    return tested, np.hstack([np.zeros((len(tested), 1)), *products.values()])


def shapes(block: Array, most: int) -> Array:
    """A number, or a curve's main components; and the square of the first, for a bent effect."""
    left, sizes, _ = np.linalg.svd(components(block, most), full_matrices=False)
    main = left[:, sizes > 1e-6 * sizes[0]]
    square = main[:, :1] ** 2
    bend = square - square.mean() - main @ (main.T @ square)
    if most < 2 or np.linalg.norm(bend) < 1e-6 * np.linalg.norm(square):
        return main if block.shape[1] > 1 else block
    return np.c_[main, bend]


def candidates(
    X: Array, others: Sequence[Variable], additive: Sequence[Variable], holdout: Holdout
) -> Iterator[Array]:
    """Features of the other variables: straight, bent, freely curved, and with interactions.

    The ``additive`` variables enter only by their own curves, as their products are in question.
    With few units the more flexible tables are not offered: held-out errors could not choose among
    them, and they would widen the band.
    """
    room = (len(X) if holdout.in_order else holdout.count) / _UNITS_A_KNOT
    blocks = {each: _standardised(X[:, each.columns]) for each in [*others, *additive]}
    straight = np.hstack([np.zeros((len(X), 1)), *(blocks[each] for each in others)])
    yield straight
    numbers = [
        components(block, 2)
        for each, block in blocks.items()
        if each.levels is None and len(np.unique(block)) > 2
    ]
    bent = straight
    if numbers:
        curved = components(np.hstack(numbers), _MOST_CURVED)
        bent = np.c_[straight, curved**2]
        yield bent
        for knots in (count for count in _KNOTS if count <= room):
            yield np.c_[bent, 3 * SplineTransformer(knots).fit_transform(curved)]
    if room >= _KNOTS[0] and (len(others) > 1 or (numbers and straight.shape[1] > 2)):
        main = components(straight[:, 1:], _MOST_PAIRED)
        pairs = PolynomialFeatures(include_bias=False).fit_transform(main)
        yield np.c_[straight, pairs]
        kernel = Nystroem(
            gamma=0.5 / len(others), n_components=min(_ANCHORS, len(X)), random_state=0
        )
        yield np.c_[bent, pairs / 2, 4 * kernel.fit_transform(straight)]


def _standardised(block: Array) -> Array:
    """A variable's columns, centred and with a total variance of 1."""
    centre, factors = standardiser(block, None, [range(block.shape[1])])
    return (block - centre) * factors


def ridge_on(table: Array, required: Array, weights: Array) -> SpectralRidge:
    """A ridge regression on a table, in which the ``required`` columns are hardly penalised."""
    roots = np.sqrt(weights / weights.sum())[:, None]
    centre, factors = standardiser(required, weights)
    basis = orth(roots * (required - centre) * factors, 1e-9)
    rest = table - basis @ (basis.T @ (roots * table)) / roots
    return SpectralRidge.of_features(np.c_[100 * basis / roots, rest], weights)


def adjust(
    tested: Array, Y: Array, ridges: Sequence[SpectralRidge], holdout: Holdout
) -> tuple[Array, float, Array]:
    """Choose what to hold fixed, by the ridge that best predicts held-out ``tested`` and Y.

    A slope's bias is the product of what the features miss of the two, and no band allows for it.
    So more features are kept than predict best, and they are not shrunk.

    It returns the features, the correlation of the errors within a unit, and the combinations of
    the tested columns that the other variables do not determine.
    """
    weights = ridges[0].weights
    roots = np.sqrt(weights)[:, None]
    centred = roots * (tested - weights @ tested)
    targets = np.c_[tested, components(Y, _MOST_PREDICTED)]
    free = np.eye(tested.shape[1])
    choices = []
    for ridge in ridges:
        # Penalties far under the least variance of a feature all give the same fit.
        penalties = _PENALTIES[ridge.spectrum[1:].min(initial=1e4) / 1e3 <= _PENALTIES]
        for penalty in penalties:
            residuals = ridge.residuals(targets, penalty, holdout)
            left, errors = np.hsplit(roots * residuals, [tested.shape[1]])
            errors = errors - left @ np.linalg.lstsq(left, errors, rcond=None)[0]
            shares, axes = eigh(left.T @ left, centred.T @ centred)
            if np.sum(shares > _DETERMINED) < free.shape[1]:
                free = axes[:, shares > _DETERMINED]
            cost = np.log([*shares.clip(1e-12), np.sum(errors**2) + 1e-300]).sum()
            choices.append((cost, ridge, penalty, np.sum(left**2), errors))
    _, ridge, penalty, unexplained, errors = choices[first_least([cost for cost, *_ in choices])]

    # Each needless feature explains some of the tested columns by chance, which widens the band.
    # So further features are kept only while a third of the unexplained variance remains.
    spectrum = ridge.spectrum[:0:-1]
    scores = ridge.scores[:, :0:-1]
    taken = np.cumsum(np.sum((centred.T @ (roots * scores)) ** 2, axis=0) / spectrum)
    affordable = np.sum(centred**2) - taken > unexplained / 3
    kept = spectrum > penalty * np.where(affordable, _UNDERSMOOTHING, 1)
    return scores[:, kept], _correlation(errors, holdout), free


def _correlation(errors: Array, holdout: Holdout) -> float:
    """The mean correlation of the errors of two rows of one unit, between 0 and 0.9."""
    sizes = np.bincount(holdout.codes)
    squares = np.sum(errors**2)
    if sizes.max() == 1 or not squares:
        return 0.0
    products = np.sum((totals(holdout.codes) @ errors) ** 2) - squares
    return float(np.clip(products / (sizes @ (sizes - 1)) / (squares / len(errors)), 0, 0.9))
