"""Estimates of working memory, so that too large a fit or result is refused before it is made.

Limits are in bytes, as ``max_memory`` is. Estimates count numbers in double precision.
"""

from __future__ import annotations

import math

from convfor.data.sample import Sample
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet
from convfor.numerics import check_number

_DOUBLE = 8  # bytes
_COPIES_OF_X = 2  # as it was read, and as the kernel has prepared it
_COPIES_OF_Y = 7  # the centred curves, the dual, the weights, and temporaries
_COPIES_OF_COEF = 24  # L-BFGS keeps 16; the rest are the iterate, gradients and steps
_COPIES_OF_SQUARE = 5  # the eigendecomposition, and the map to new points
_COPIES_OF_CONCURRENT = 4  # of the features Ψ, while their Hessian is formed


def check_result_size(
    what: str, shape: tuple[float, ...], max_memory: float, remedy: str, copies: float = 1
) -> None:
    """Refuse to build an array of ``shape`` if so many ``copies`` of it pass ``max_memory``.

    ``what`` is the subject of the error's first sentence, and ``remedy`` follows
    "Raise max_memory, or".
    """
    check_number(max_memory, "max_memory", ends="(]")
    needed = _DOUBLE * copies * math.prod(map(float, shape))
    if needed > max_memory:
        raise ValueError(
            f"{what} needs about {needed / 1e9:.3g} GB of working memory, above the limit "
            f"max_memory={max_memory:.3g} bytes. Raise max_memory, or {remedy}."
        )


def check_data_size(X: object, Y: object, max_memory: float, besides: float = 0.0) -> None:
    """Refuse data whose working copies, and so many numbers ``besides``, pass the limit."""
    remedy = "fit fewer curves or a coarser grid; n_components shrinks only the kernel's share"
    check_result_size("This data", (data_memory(X, Y) + besides,), max_memory, remedy)


def data_memory(X: object, Y: object) -> int:
    """How many numbers any fit holds as working copies of its tables."""
    x_entries, y_entries = (math.prod(getattr(table, "shape", ())) for table in (X, Y))
    return _COPIES_OF_X * x_entries + _COPIES_OF_Y * y_entries


def spare_memory(recipe: Recipe, data: TrainingSet) -> float:
    """How many numbers fit in ``max_memory`` beside the working copies of the data."""
    return recipe.max_memory / _DOUBLE - data_memory(data.X, data.Y)


def concurrent_memory(data: TrainingSet, rank: int) -> int:
    """How many numbers a fit holds for a concurrent term with ``rank`` features of each entry."""
    return _COPIES_OF_CONCURRENT * data.Y.size * rank


def check_concurrent_size(recipe: Recipe, data: TrainingSet, rank: int) -> None:
    """Refuse concurrent terms whose ``rank`` features of each entry do not fit beside the data."""
    needed = data_memory(data.X, data.Y) + concurrent_memory(data, rank)
    check_result_size("Concurrent", (needed,), recipe.max_memory, "lower its n_components")


def conic_program_fits(n_coefficients: int, max_memory: float) -> bool:
    """Whether there is room for a CVXPY program with so many non-zero coefficients."""
    return 1000 * n_coefficients <= max_memory  # bytes for each, with its share of SCS's factors


def residual_memory(sample: Sample, n_anchors: int, n_noise_entries: int) -> int:
    """How many numbers a tuned model holds for its flags and bands, beside those of a fit.

    They are three tables of Y's size, the inputs with up to ``n_anchors`` features each, and the
    noise model's work on up to ``n_noise_entries`` entries.
    """
    n, m = sample.Y.shape
    return n * (3 * m + sample.X.shape[1] + min(n, n_anchors)) + 36 * min(n * m, n_noise_entries)


def largest_rank(doubles: float, rows: int, other_rank: int = 0) -> int:
    """The most features of ``rows`` points that fit in so many numbers.

    ``other_rank`` is the rank of the other kernel, with which the coefficients grow too.
    """
    # Rank r takes linear·r + _COPIES_OF_SQUARE·r² numbers. Solve that quadratic for r.
    linear = rows + _COPIES_OF_COEF * other_rank
    root = math.sqrt(linear**2 + 4 * _COPIES_OF_SQUARE * min(max(doubles, 0), 1e18))
    return max(1, int((root - linear) / (2 * _COPIES_OF_SQUARE)))
