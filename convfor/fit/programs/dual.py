"""The dual problem as a CVXPY program that users can read, and solve again for new parameters."""

from __future__ import annotations

import itertools
from functools import lru_cache

import numpy as np

from convfor.fit.intercept import find_targets
from convfor.fit.posing import Posed
from convfor.functions.conic import Expression, cp
from convfor.functions.custom.adapter import user_atoms
from convfor.functions.losses import live_loss
from convfor.functions.node import Node
from convfor.numerics import Array


def dual_program(posed: Posed) -> cp.Problem:
    """Maximise ⟨Ω∘A, Y⟩ − Σ_i c_i L*(a_i) − (λ/2)‖C‖², where λC = Φᵀ(Ω∘A).

    With C as a variable, λ multiplies and never divides, which keeps the program within CVXPY's
    rules for parameters (DPP).
    """
    problem = posed.problem
    data = posed.data
    loss = live_loss(posed.recipe.loss, posed.sites)
    A: Expression = cp.Variable(problem.Y.shape, name="A")
    if data.domain.shared and (np.diff(data.columns) < 0).any():
        # The variable has the order of the user's columns, and the problem that of the locations.
        A = A[:, np.argsort(np.argsort(data.columns))]
    mu = np.broadcast_to(problem.weights.mu, problem.Y.shape)
    conjugate = loss.conjugate().simplify().form(A, mu)

    lam = cp.Parameter(name="lam", value=problem.lam, pos=True)
    C = cp.Variable(problem.shape, name="C")
    # Weights with a mean of 1 keep the constraints well scaled, whatever λ is set to.
    count = problem.Y.size
    weighted = cp.multiply(cp.Constant(count * problem.weights.table(), name="weights"), A)
    pullback, constraints = problem.design.adjoint_conic(weighted, 1.0)
    constraints += [count * lam * C == pullback, *conjugate.constraints]
    if not data.observed.all():
        constraints.append(cp.multiply(cp.Constant(1.0 * ~data.observed, name="gaps"), A) == 0)

    Y: Expression = cp.Constant(problem.Y, name="Y")
    parameters = cp.Problem(
        cp.Minimize(cp.sum(conjugate.value)), conjugate.constraints
    ).parameters()
    # A user's atom may be symmetric for some values of its parameters, and not for others.
    if parameters and posed.recipe.fit_intercept and (user_atoms(loss) or not loss.symmetric):
        Y = Y - _intercept_change(posed, loss, parameters)
    cost = cp.Constant(problem.weights.curves, name="c") @ conjugate.value
    objective = cp.sum(cp.multiply(Y, weighted)) / count - cost - lam / 2 * cp.sum_squares(C)
    return _with_named_constants(cp.Problem(cp.Maximize(objective), constraints), mu)


def _intercept_change(posed: Posed, loss: Node, parameters: list[cp.Parameter]) -> cp.Parameter:
    """How far the intercept has moved at each entry, since it minimises a loss with parameters.

    CVXPY asks for its value at each solve, so a user who sets the others never sets it.
    """
    data = posed.data

    @lru_cache(1)
    def change(values: tuple[bytes, ...]) -> Array:  # the values only tell the cache what is new
        named = {p.name(): float(p.value) for p in parameters if p.name() in loss.parameters}
        recipe = posed.recipe.updated(loss=loss.with_params(**named))
        intercept = find_targets(recipe, data, posed.side.period).intercept
        moves = intercept(data.points) - posed.intercept(data.points)
        return np.broadcast_to(moves[data.place], data.Y.shape)

    return cp.CallbackParam(
        lambda: change(tuple(np.asarray(p.value).tobytes() for p in parameters)),
        data.Y.shape,
        name="intercept_change",
    )


def _with_named_constants(program: cp.Problem, mu: Array) -> cp.Problem:
    """A copy in which the arrays of the loss's conic form have names, so that it prints briefly."""
    named: dict[int, cp.Constant] = {}
    numbers = itertools.count(1)
    for constant in program.constants():
        if constant.size > 1 and not constant.name().isidentifier():
            name = "mu" if np.array_equal(constant.value, mu) else f"table_{next(numbers)}"
            named[id(constant)] = cp.Constant(constant.value, name=name)
    constraints = [constraint.tree_copy(named) for constraint in program.constraints]
    return cp.Problem(program.objective.tree_copy(named), constraints)
