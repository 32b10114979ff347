"""Estimates of a fit's working memory, so that too large a fit is refused before it starts."""

from __future__ import annotations

import math

from sklearn.utils import check_random_state

from convfor.fit.linalg.factor import Factor
from convfor.fit.linalg.gram import Gram, RankTooLarge
from convfor.fit.recipe import Recipe
from convfor.numerics import check_number

_DOUBLE = 8
_COPIES_OF_Y = 7  # the centred curves, the dual, the weights, and temporaries
_COPIES_OF_COEF = 24  # L-BFGS keeps 16; the rest are the iterate, gradients and steps
_COPIES_OF_SQUARE = 5  # the eigendecomposition, and the map to new points


def spare_doubles(x_entries: int, y_entries: int, max_memory: float) -> float:
    """How many numbers fit in ``max_memory`` bytes beside the working copies of the data."""
    return max_memory / _DOUBLE - 2 * x_entries - _COPIES_OF_Y * y_entries


def check_data_size(X: object, Y: object, max_memory: float, besides: float = 0.0) -> None:
    """Refuse data whose working copies, and so many numbers ``besides``, pass the limit."""
    check_number(max_memory, "max_memory", ends="(]")
    x_entries, y_entries = (math.prod(getattr(data, "shape", ())) for data in (X, Y))
    spare = spare_doubles(x_entries, y_entries, max_memory) - besides
    if spare <= 0:
        raise ValueError(
            f"This data needs about {(max_memory - _DOUBLE * spare) / 1e9:.3g} GB of working "
            f"memory, above the limit max_memory={max_memory:.3g} bytes. Raise max_memory, or "
            "fit fewer curves or a coarser grid; n_components shrinks only the kernel's share."
        )


def largest_rank(doubles: float, rows: int, other_rank: int = 0) -> int:
    """The most features of ``rows`` points that fit in so many numbers."""
    linear = rows + _COPIES_OF_COEF * other_rank
    root = math.sqrt(linear**2 + 4 * _COPIES_OF_SQUARE * min(max(doubles, 0), 1e18))
    return max(1, int((root - linear) / (2 * _COPIES_OF_SQUARE)))


def factor_within(
    gram: Gram, recipe: Recipe, parameter: str, accuracy: float, room: int, smallest: float = 0.0
) -> Factor:
    """Factor a kernel to the rank that ``parameter`` names, or else to ``accuracy``; or refuse."""
    rank, offset = getattr(recipe, parameter), 0.5
    if rank and recipe.random_state is not None:
        offset = check_random_state(recipe.random_state).uniform()
    try:
        return gram.factor(accuracy, room, rank, offset, smallest)
    except RankTooLarge:
        what = "curves" if parameter == "n_components" else "locations"
        raise ValueError(
            f"The kernel of {len(gram.points):,} {what} needs more working memory than max_memory="
            f"{recipe.max_memory:.3g} bytes, which has room for rank {room}. Pass {parameter}="
            f"{min(room, 500)} to fit with a low-rank kernel, or raise max_memory."
        ) from None
