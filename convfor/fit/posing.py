"""Pose the problem that a recipe describes, at the accuracy that it needs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convfor.fit.cache import Cache
from convfor.fit.constraints import check_domain
from convfor.fit.intercept import TypicalCurve
from convfor.fit.linalg.factor import Factor, WholeFactor
from convfor.fit.linalg.gram import Gram
from convfor.fit.memory import check_data_size, largest_rank, spare_memory
from convfor.fit.outputs import IdentitySide, OutputSide, factor_within
from convfor.fit.predictor import Predictor
from convfor.fit.problem.design import Design, TriangularDesign
from convfor.fit.problem.problem import Problem
from convfor.fit.recipe import Recipe
from convfor.fit.solvers import choice as solvers
from convfor.fit.targets import find_targets, targets_key
from convfor.fit.terms import Terms
from convfor.fit.training import TrainingSet
from convfor.functions.calculus.convolution import as_envelope
from convfor.functions.losses import loss_on
from convfor.numerics import Array, typical_size

# What each factor leaves out may add this share of `tol` to the relative gap.
_TRUNCATION = 0.2
# Features whose spectra sum to less than this share of λ need no rotation: λ dominates them.
_UNROTATED = 0.3


@dataclass(frozen=True)
class Posed:
    """A problem, its solver, and what turns its solution into a model."""

    recipe: Recipe
    data: TrainingSet
    problem: Problem
    solver: solvers.Solver
    gram: Gram  # of the inputs
    inputs: Factor
    outputs: Factor
    side: OutputSide
    intercept: TypicalCurve
    largest: float  # the largest diagonal entry of the kernel
    terms: Terms

    def at(self, lam: float) -> Posed:
        """The same at a larger λ, which the factors serve all the better."""
        if lam == self.recipe.lam:
            return self
        problem = replace(self.problem, lam=float(lam))
        return replace(self, recipe=replace(self.recipe, lam=lam), problem=problem)

    def padded(self, C: Array) -> Array:
        """The problem's coefficients, with zeros for the features that it leaves out."""
        full = np.zeros((len(self.inputs.spectrum), len(self.outputs.spectrum)))
        matrix = self.problem.design.split(C)[0]
        full[: matrix.shape[0], : matrix.shape[1]] = matrix
        return full

    def predictor(self, C: Array) -> Predictor:
        """The function that the coefficients C describe."""
        inputs = self.inputs.expansion(self.padded(C))
        matrix, outputs = self.side.for_prediction(self.outputs, inputs.matrix)
        inputs, recipe = replace(inputs, matrix=matrix), self.recipe
        terms = self.terms.functions(self.problem.design.split(C)[1])
        return Predictor(inputs, outputs, self.intercept, recipe.scale, recipe.constraints, terms)


def pose(
    recipe: Recipe,
    data: TrainingSet,
    cache: Cache | None = None,
    orthogonal: bool = False,
    inputs: Factor | None = None,
) -> Posed:
    """Choose the solver, factor the kernels and take the intercept out of Y.

    Factors that go in a ``cache`` must serve any λ and loss, so they are exact and orthogonal.
    Others are only as good as this recipe needs, unless ``orthogonal`` asks for more. A factor of
    the ``inputs`` may be given, which need be only nearly orthogonal.
    """
    check_domain(recipe.constraints, data.domain)
    store, k_x, k_theta = cache or Cache(), recipe.k_x, recipe.k_theta
    side = store.get((data, "side", k_theta), lambda: OutputSide.of(k_theta, data), lambda _: 0)
    intercept, Y, sites = store.get(
        (data, "Y", *targets_key(recipe)),
        lambda: find_targets(recipe, data, side.period),
        lambda built: built.Y.size * (1 + 2 * (built.sites.y is not None)),
    )
    loss = loss_on(recipe.loss, sites, size := typical_size(Y))
    envelope = as_envelope(loss)
    solver = solvers.choose(recipe.solver, loss, envelope, data.complete and not inputs)
    if solver is solvers.REFERENCE:
        _check_cvxpy_size(recipe, data, solvers.applicable(loss, envelope, data.complete)[0])
    besides = solver.tables(loss) * data.Y.size
    check_data_size(data.X, data.Y, recipe.max_memory, besides)
    ridge = recipe.lam * envelope.delta if envelope and not cache else 0.0
    allowed = 0.0 if solver is solvers.REFERENCE else _TRUNCATION * recipe.tol * ridge
    orthogonal = orthogonal or solver is not solvers.LBFGS or recipe.has_terms
    unrotated = 0.0 if orthogonal else _UNROTATED * ridge
    terms = Terms.of(recipe, data)

    def input_gram() -> Gram:
        kernel = inputs.map.kernel if inputs else k_x.bind(data.inputs)
        return Gram(kernel, data.X, data.weights.curves, "kernel")

    gram = store.get((data, "gram", k_x), input_gram, lambda gram: gram.points.size)
    input_top = max(gram.largest, 1e-300)

    def output_side() -> tuple[Factor, Array | None]:
        if recipe.n_basis:
            _check_basis(recipe, data, side)
            return side.eigenbasis(recipe.n_basis)
        factor = side.factor(recipe, allowed / input_top)
        return factor.rotated(data.point_weights, unrotated / input_top), None

    outputs, basis = store.get(
        (data, "outputs", k_theta, recipe.n_output_components, recipe.n_basis, recipe.random_state),
        output_side,
        lambda built: built[0].features.size,
    )
    output_top = max(side.largest, 1e-300)

    def input_factor() -> Factor:
        rank = len(outputs.spectrum)
        spare = spare_memory(recipe, data) - besides - side.rows * rank
        room = largest_rank(spare, len(data.X), rank)
        accuracy, small = allowed / output_top, unrotated / max(outputs.spectrum.max(), 1e-300)
        factor = factor_within(gram, recipe, "n_components", accuracy, room, small)
        return factor.rotated(data.weights.curves, small)

    inputs = inputs or store.get(
        (data, "inputs", k_x, recipe.n_components, recipe.random_state),
        input_factor,
        lambda factor: factor.features.size,
    )
    neglected = 0.0 if recipe.n_components else inputs.residual * output_top
    neglected += 0.0 if recipe.n_output_components else outputs.residual * input_top

    if basis is not None:
        Y = (Y * data.point_weights) @ basis @ basis.T
    factors = inputs.features, side.features(outputs), inputs.spectrum, outputs.spectrum
    design = Design(*factors).with_terms(terms(data.X, data.domain))
    if isinstance(inputs, WholeFactor):
        design = TriangularDesign(*factors, inputs.axes, inputs.variances)
    problem = Problem(
        Y,
        data.weights,
        loss,
        envelope,
        float(recipe.lam),
        size if basis is None else typical_size(Y),
        design,
        data.complete and inputs.orthogonal and outputs.orthogonal,
        neglected,
    )
    if cache:
        problem = problem.leading(recipe.tol)
    largest = input_top * output_top + terms.largest
    return Posed(
        recipe, data, problem, solver, gram, inputs, outputs, side, intercept, largest, terms
    )


def _check_basis(recipe: Recipe, data: TrainingSet, side: OutputSide) -> None:
    m = len(data.points)
    if not recipe.simplified_loss.radial:
        obstacle = f"holds only for losses built from 2-norms, and {recipe.loss!r} is not one"
    elif not data.complete:
        obstacle = "needs complete curves on one grid: no gaps, locations or weights for entries"
    elif isinstance(side, IdentitySide):
        obstacle = "needs leading eigenfunctions, and output_kernel='identity' has none"
    elif recipe.n_output_components:
        obstacle = "and n_output_components both set the output rank"
    elif (recipe.n_basis or 0) > m:
        obstacle = f"is {recipe.n_basis}, but {m} locations have only {m} eigenfunctions"
    elif largest_rank(spare_memory(recipe, data), m) < m:
        obstacle = f"needs the whole {m} × {m} output kernel, which passes max_memory"
    else:
        return
    raise ValueError(
        f"n_basis {obstacle}. Leave n_basis=None; n_output_components lowers the rank of the "
        "output kernel for any loss."
    )


def _check_cvxpy_size(recipe: Recipe, data: TrainingSet, fastest: solvers.Solver) -> None:
    n, m = data.Y.shape
    if n * m > recipe.max_cvxpy_size:
        other = f"use the fast solver={fastest.name!r}"
        if fastest is solvers.REFERENCE:
            other = "choose a loss that the fast solver='lbfgs' takes, such as Huber"
        raise ValueError(
            f"The problem has {n} × {m} = {n * m} dual variables, above the CVXPY limit "
            f"max_cvxpy_size={recipe.max_cvxpy_size}. Raise max_cvxpy_size, or {other}."
        )
