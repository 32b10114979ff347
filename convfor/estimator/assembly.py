"""Pose the problem that an estimator's parameters describe, at the accuracy that it needs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .. import solvers
from ..functions import ConvexFunction
from ..functions.calculus import as_envelope
from ..kernels import Factor, Gram, RankTooLarge
from ..losses import usable_loss
from ..numerics import Array, check_count, check_number
from ..problem import Problem
from .intercept import TypicalCurve, typical_level
from .memory import largest_rank, rank_refusal, spare_doubles
from .training import Training

# What each factor leaves out may add this share of `tol` to the relative gap.
_TRUNCATION = 0.2
# Features whose spectra sum to less than this share of λ need no rotation: λ dominates them.
_UNROTATED = 0.3


@dataclass(frozen=True)
class Assembly:
    """A problem, its solver, and what turns its solution into a model."""

    problem: Problem
    solver: str
    inputs: Factor
    outputs: Factor | None
    intercept: TypicalCurve | None
    largest: float  # the largest diagonal entry of K_X ⊗ K_Θ


def check_parameters(model: Any) -> None:
    """Check the numeric parameters of a `FunctionalRegressor`."""
    check_number(model.lam, "lam", ends="()")
    check_number(model.tol, "tol", ends="()")
    check_number(model.max_cvxpy_size, "max_cvxpy_size", ends="(]")
    for name in ("max_iter", "n_basis", "n_components", "n_output_components"):
        check_count(getattr(model, name), name)
    if model.fit_intercept not in (True, False, "constant"):
        raise ValueError(
            f"fit_intercept must be True, False or 'constant', got {model.fit_intercept!r}."
        )


def assemble(
    model: Any, data: Training, solver: str | None = None, orthogonal: bool = False
) -> Assembly:
    """Pose the problem, for the model's own solver unless another is named."""
    check_parameters(model)
    loss = usable_loss(model.loss)
    envelope = as_envelope(loss)
    if solver is None:
        solver = solvers.choose(model.solver, loss, envelope, data.complete)
        if solver == "cvxpy":
            _check_cvxpy_size(model, data, solvers.applicable(loss, envelope, data.complete)[0])

    input_gram = data.input_gram(model.kernel, model.gamma, model.fit_intercept)
    output_gram = data.output_gram(model.output_kernel, model.output_gamma)
    input_top = max(input_gram.largest, 1e-300)
    output_top = max(
        output_gram.largest if output_gram else data.identity_scales.max() ** 2, 1e-300
    )
    ridge = model.lam * envelope.delta if envelope else 0.0
    allowed = 0.0 if solver == "cvxpy" else _TRUNCATION * model.tol * ridge

    basis = None
    if model.n_basis is None:
        outputs = factor_outputs(model, data, output_gram, allowed / input_top)
    else:
        outputs, basis = _eigenbasis(model, data, loss, output_gram)
    inputs = factor_inputs(model, data, input_gram, allowed / output_top, outputs)
    neglected = 0.0 if model.n_components else inputs.residual * output_top
    if outputs and not model.n_output_components:
        neglected += outputs.residual * input_top

    above = 0.0 if orthogonal or solver != "lbfgs" else _UNROTATED * ridge
    outputs = outputs and outputs.rotated(data.point_weights, above / input_top)
    stiffest = outputs.spectrum.max() if outputs else 1.0
    inputs = inputs.rotated(data.weights.curves, above / max(stiffest, 1e-300))

    output_kernel = output_gram.kernel if output_gram else None
    intercept = data.typical_curve(typical_level(loss), output_kernel, model.fit_intercept)
    Y = data.targets(intercept)
    if basis is not None:
        Y = (Y * data.point_weights) @ basis @ basis.T
    problem = data.problem(Y, loss, envelope, float(model.lam), inputs, outputs, neglected)
    return Assembly(problem, solver, inputs, outputs, intercept, input_top * output_top)


def factor_outputs(model: Any, data: Training, gram: Gram | None, accuracy: float) -> Factor | None:
    """Factor the output kernel, in at most half of the memory."""
    if gram is None:
        if model.n_output_components:
            raise ValueError("n_output_components cannot approximate output_kernel='identity'.")
        return None
    room = largest_rank(_spare(model, data) / 2, _output_rows(data))
    return _factor(model, gram, accuracy, room, "n_output_components")


def factor_inputs(
    model: Any, data: Training, gram: Gram, accuracy: float, outputs: Factor | None
) -> Factor:
    """Factor the input kernel, in the memory that the output factor leaves."""
    rank = len(outputs.spectrum if outputs else data.points)
    spare = _spare(model, data) - (_output_rows(data) * rank if outputs else 0)
    return _factor(model, gram, accuracy, largest_rank(spare, len(data.X), rank), "n_components")


def _factor(model: Any, gram: Gram, accuracy: float, room: int, parameter: str) -> Factor:
    rank, phase = getattr(model, parameter), 0.5
    if rank and model.random_state is not None:
        phase = check_random_state(model.random_state).uniform()
    try:
        return gram.factor(accuracy, room, rank, phase)
    except RankTooLarge:
        raise rank_refusal(parameter, len(gram.points), room, model.max_memory) from None


def _spare(model: Any, data: Training) -> float:
    return spare_doubles(data.X.size, data.Y.size, model.max_memory)


def _output_rows(data: Training) -> int:
    """How many rows of output features a fit holds."""
    if data.sample.locations is None:
        return len(data.points)
    return len(data.points) + 2 * int(np.sum(data.weights.observed))  # type: ignore[arg-type]


def _eigenbasis(
    model: Any, data: Training, loss: ConvexFunction, gram: Gram | None
) -> tuple[Factor, Array]:
    m = len(data.points)
    if not loss.radial:
        obstacle = f"holds only for losses built from 2-norms, and {model.loss!r} is not one"
    elif not data.complete:
        obstacle = "needs complete curves on one grid, but Y has gaps or its own locations"
    elif gram is None:
        obstacle = "needs leading eigenfunctions, and output_kernel='identity' has none"
    elif model.n_output_components:
        obstacle = "and n_output_components both set the output rank"
    elif model.n_basis > m:
        obstacle = f"is {model.n_basis}, but {m} locations have only {m} eigenfunctions"
    elif largest_rank(_spare(model, data), m) < m:
        obstacle = f"needs the whole {m} × {m} output kernel, which passes max_memory"
    else:
        return gram.eigenbasis(model.n_basis)
    raise ValueError(
        f"n_basis {obstacle}. Leave n_basis=None; n_output_components lowers the rank of the "
        "output kernel for any loss."
    )


def _check_cvxpy_size(model: Any, data: Training, fastest: str) -> None:
    n, m = data.Y.shape
    if n * m > model.max_cvxpy_size:
        other = f"use the fast solver={fastest!r}"
        if fastest == "cvxpy":
            other = "choose a loss that the fast solver='lbfgs' takes, such as Huber"
        raise ValueError(
            f"The problem has {n} × {m} = {n * m} dual variables, above the CVXPY limit "
            f"max_cvxpy_size={model.max_cvxpy_size}. Raise max_cvxpy_size, or {other}."
        )
