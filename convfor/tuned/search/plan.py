"""What the user asks of a search: what is fixed, the candidates, and how they are scored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import ParameterGrid

from convfor.data.sample import Sample
from convfor.fit.recipe import TRANSFORMS, Transform, link_of
from convfor.functions.base import ConvexFunction
from convfor.functions.losses import Huber, usable_loss
from convfor.numerics import Array

# The error of predictions for some held-out curves. Lower is better.
Score = Callable[[Sample, Array], float]

THRESHOLD = "loss__kappa"  # of the default loss
_LEARNED = ("kernel", "output_transform")  # "auto" leaves these free, and None the others
_SEARCHED = ("lam", "gamma", "output_gamma", "fit_intercept")


class Case(NamedTuple):
    """One combination of the user's candidates, and the parameters that it leaves free."""

    chosen: dict[str, Any]
    free: set[str]


@dataclass(frozen=True)
class Plan:
    """The parameters of `FunctionalRegressor` that are fixed, and the cases to try."""

    fixed: dict[str, Any]
    cases: list[Case]
    score: Score | None  # None leaves the score to the search

    @classmethod
    def of(
        cls, loss: Any, param_grid: Any, parameters: dict[str, Any], scoring: Any = None
    ) -> Plan:
        """Read the arguments of `FunctionalRegressorCV`."""
        for name in (*_SEARCHED, "kernel", "n_components"):
            if isinstance(parameters[name], (list, tuple, np.ndarray)):
                raise ValueError(
                    f"{name} takes one value. Pass candidates as param_grid={{{name!r}: [...]}}."
                )
        free = _automatic(parameters) | {name for name in _SEARCHED if parameters[name] is None}
        fixed = {k: v for k, v in parameters.items() if v is not None and k not in free}
        grids = ParameterGrid(param_grid or {}).param_grid
        if any(grid.keys() & {"grid", "quadrature", "variables"} for grid in grids):
            raise ValueError(
                "grid and quadrature describe the data, and cannot be in param_grid; nor can "
                "variables."
            )
        if isinstance(loss, (list, tuple)):
            grids = [{"loss": loss, **grid} for grid in grids]
        if loss is None or isinstance(loss, (list, tuple)):
            loss = Huber(1.0)
            free.add(THRESHOLD)
        cases = [_case(combination, free) for combination in ParameterGrid(grids)]
        return cls(fixed | {"loss": loss}, cases, _read_scoring(scoring))


def _case(combination: dict[str, Any], free: set[str]) -> Case:
    """The case of one combination from ``param_grid``, whose values override what is ``free``."""
    automatic = _automatic(combination)
    chosen = {name: value for name, value in combination.items() if name not in automatic}
    free = (free - {THRESHOLD if name == "loss" else name for name in chosen}) | automatic
    if "kernel" in free and "gamma" not in free:  # a given gamma is the Gaussian kernel's width
        free.remove("kernel")
        chosen |= {"kernel": "rbf"} if "kernel" in combination else {}
    return Case(chosen, free)


def _automatic(parameters: dict[str, Any]) -> set[str]:
    """The names of the parameters that are "auto", and so are to be learned."""
    return {
        k for k, v in parameters.items() if k in _LEARNED and isinstance(v, str) and v == "auto"
    }


def _read_scoring(scoring: Any) -> Score | None:
    """The score that the parameter ``scoring`` stands for."""
    if isinstance(scoring, ConvexFunction):
        return partial(mean_loss, usable_loss(scoring), TRANSFORMS[None])
    if not (scoring is None or callable(scoring)):
        raise TypeError(
            "scoring must be a loss, such as Norm(1), or a function of Y and the predictions for "
            f"which lower is better, such as convfor.metrics.nmse. Got {scoring!r}."
        )
    return None if scoring is None else partial(_by_function, scoring)


def mean_loss(loss: ConvexFunction, transform: Transform, held: Sample, predicted: Array) -> float:
    """The weighted mean of a loss over held-out curves, with Y on the scale of ``transform``."""
    y = transform.forward(held.Y)
    likelihood = loss.simplify().likelihood
    fitted = link_of(likelihood).forward(predicted) if likelihood else transform.forward(predicted)
    values = loss(y - fitted, held.weights(), held.domain.locations, y)
    return float(np.average(values, weights=held.mass))


def bounded_error(limit: float, held: Sample, predicted: Array) -> float:
    """The mean of r² / (1 + r²/limit²), Geman and McClure's loss: no outlier can sway it."""
    squares = np.nan_to_num(held.Y - predicted) ** 2
    return float(np.average(squares / (1 + squares / limit**2), weights=held.weights()))


def _by_function(function: Callable[[Array, Array], Any], held: Sample, predicted: Array) -> float:
    """A user's function of Y and the predictions. It meets no NaN: a gap has no error."""
    # Past the end of a curve with its own locations, nothing is predicted either.
    predicted = np.where(np.isnan(predicted), np.nanmean(predicted, 1, keepdims=True), predicted)
    error = function(np.where(held.weights() > 0, held.Y, predicted), predicted)
    if np.ndim(error) or not np.isfinite(error):
        raise ValueError(f"scoring must return one finite number, got {error!r}.")
    return float(error)
