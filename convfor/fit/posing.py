"""Pose the problem that a recipe describes, at the accuracy that it needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TypeVar, cast

from convfor.fit.constraints import check_domain
from convfor.fit.intercept import TypicalCurve, find_targets, targets_key
from convfor.fit.linalg.concurrent import ConcurrentMap, concurrent_map, term_features
from convfor.fit.linalg.factor import Factor, WholeFactor
from convfor.fit.linalg.gram import Gram
from convfor.fit.memory import check_concurrent_size, largest_rank, spare_memory
from convfor.fit.outputs import IdentitySide, OutputSide, factor_within
from convfor.fit.predictor import Predictor
from convfor.fit.problem.design import Design, TriangularDesign, resized
from convfor.fit.problem.problem import Problem
from convfor.fit.recipe import Recipe
from convfor.fit.solvers.choice import (
    LAGRANGIAN,
    LBFGS,
    REFERENCE,
    Solver,
    faster_for_corners,
    usable_solver,
)
from convfor.fit.training import TrainingSet
from convfor.functions.calculus.convolution import as_envelope
from convfor.functions.custom.adapter import user_atoms
from convfor.functions.losses import loss_on
from convfor.functions.sites import Sites
from convfor.kernels.concurrent import summands
from convfor.numerics import Array, typical_size

_T = TypeVar("_T")
# What each factor leaves out may add this share of `tol` to the relative gap.
_TRUNCATION = 0.2
# Features whose spectra sum to less than this share of λ need no rotation: λ dominates them.
_UNROTATED = 0.3


class Cache:
    """What several fits share, by all that it was built from, the training set included.

    It never changes a result, and is pickled empty.

    Parameters
    ----------
    capacity : float
        How many numbers it may hold; beyond that, what was used longest ago makes room.
    """

    def __init__(self, capacity: float = 20_000_000) -> None:
        self.capacity = capacity
        self._entries: dict[Hashable, tuple[object, int]] = {}  # each value with its size

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return Cache, (self.capacity,)

    def get(self, key: Hashable, build: Callable[[], _T], size: Callable[[_T], int]) -> _T:
        """The value of a key, which is built if it is not there."""
        # Threads may share the cache. Each step here is atomic, so at worst two build the same.
        entry = self._entries.pop(key, None)
        if entry is None:
            value = build()
            entry = value, size(value)
            held = list(self._entries.items())
            # The last four stay, as one fit uses them: a kernel, two factors and the targets.
            while len(held) > 4 and sum(count for _, (_, count) in held) > self.capacity:
                self._entries.pop(held.pop(0)[0], None)
        self._entries[key] = entry
        return cast(_T, entry[0])


@dataclass(frozen=True)
class Posed:
    """A problem, its solver, and what turns its solution into a model."""

    recipe: Recipe
    data: TrainingSet
    problem: Problem
    solver: Solver
    gram: Gram  # of the inputs
    inputs: Factor
    outputs: Factor
    side: OutputSide
    intercept: TypicalCurve
    sites: Sites  # that the loss is bound to
    largest: float  # the largest diagonal entry of the kernel
    terms: list[ConcurrentMap]  # each scaled by the root of its factor in the kernel

    def at(self, lam: float) -> Posed:
        """The problem at a larger λ, which its factors serve all the better."""
        problem = replace(self.problem, lam=float(lam))
        return replace(self, recipe=replace(self.recipe, lam=lam), problem=problem)

    def padded(self, C: Array) -> Array:
        """The problem's coefficients, with zeros for the features that it leaves out."""
        ranks = len(self.inputs.spectrum), len(self.outputs.spectrum)
        return resized(self.problem.design.split(C)[0], ranks)

    def predictor(self, C: Array) -> Predictor:
        """The function that the coefficients C describe."""
        inputs = self.inputs.expansion(self.padded(C))
        matrix, outputs = self.side.for_prediction(self.outputs, inputs.matrix)
        others = self.problem.design.split(C)[1]
        starts = accumulate((term.features.rank for term in self.terms), initial=0)
        return Predictor(
            replace(inputs, matrix=matrix),
            outputs,
            self.intercept,
            self.recipe.scale,
            self.recipe.constraints,
            tuple(term.combined(others[k:]) for term, k in zip(self.terms, starts, strict=False)),
        )


def pose(
    recipe: Recipe,
    data: TrainingSet,
    cache: Cache | None = None,
    orthogonal: bool = False,
    inputs: Factor | None = None,
) -> Posed:
    """Take the intercept out of Y, choose the solver, and factor the kernels.

    Factors that go in a ``cache`` must serve any λ and loss, so they are exact and orthogonal.
    Others are only as good as this recipe needs, unless ``orthogonal`` asks for more. A factor of
    the ``inputs`` may be given, which need be only nearly orthogonal.
    """
    check_domain(recipe.constraints, data.domain)

    def shared(key: tuple[object, ...], build: Callable[[], _T], size: Callable[[_T], int]) -> _T:
        return cache.get((data, *key), build, size) if cache else build()

    k_x = recipe.k_x
    k_theta = recipe.k_theta
    side = shared(("side", k_theta), lambda: OutputSide.of(k_theta, data), lambda _: 0)
    intercept, Y, sites = shared(
        ("Y", *targets_key(recipe)),
        lambda: find_targets(recipe, data, side.period),
        lambda built: built.Y.size * (1 if built.sites.y is None else 3),
    )

    # The loss and its solver.
    size = typical_size(Y)
    loss = recipe.simplified_loss
    if loss.located or user_atoms(loss):  # any other loss is the same at all sites
        loss = loss_on(recipe.loss, sites, size)
    envelope = as_envelope(loss)
    solver = usable_solver(recipe, data, loss, envelope, data.complete and not inputs)
    if recipe.n_basis:
        _check_basis(recipe, data, side)

    # Under a smooth loss, λδ hides the small eigenvalues of the kernel. They may be left out, and
    # L-BFGS does not need them rotated either.
    ridge = recipe.lam * envelope.delta if envelope and not cache else 0.0
    left_out = 0.0 if solver is REFERENCE else _TRUNCATION * recipe.tol * ridge
    unrotated = 0.0 if orthogonal or solver is not LBFGS or recipe.has_terms else _UNROTATED * ridge

    concurrent = summands(recipe.kernel)[1]
    if concurrent:
        check_concurrent_size(recipe, data, sum(term.n_components for _, term in concurrent))
    terms = [concurrent_map(term, data.inputs, data.domain, factor) for factor, term in concurrent]

    def input_gram() -> Gram:
        kernel = inputs.map.kernel if inputs else k_x.bind(data.inputs)
        return Gram(kernel, data.X, data.weights.curves, "kernel")

    gram = shared(("gram", k_x), input_gram, lambda gram: gram.points.size)
    # An error in one kernel is multiplied by the values of the other.
    input_largest = max(gram.largest, 1e-300)
    output_largest = max(side.largest, 1e-300)

    def output_factor() -> tuple[Factor, Array | None]:
        if recipe.n_basis:
            return side.gram.eigenbasis(recipe.n_basis)
        factor = side.factor(recipe, left_out / input_largest)
        return factor.rotated(data.point_weights, unrotated / input_largest), None

    outputs, basis = shared(
        ("outputs", k_theta, recipe.n_output_components, recipe.n_basis, recipe.random_state),
        output_factor,
        lambda built: built[0].features.size,
    )

    def input_factor() -> Factor:
        rank = len(outputs.spectrum)
        spare = spare_memory(recipe, data) - solver.tables(loss) * data.Y.size - side.rows * rank
        room = largest_rank(spare, len(data.X), rank)
        small = unrotated / max(outputs.spectrum.max(), 1e-300)
        factor = factor_within(gram, recipe, "n_components", left_out / output_largest, room, small)
        return factor.rotated(data.weights.curves, small)

    inputs = inputs or shared(
        ("inputs", k_x, recipe.n_components, recipe.random_state),
        input_factor,
        lambda factor: factor.features.size,
    )
    # A rank that the user asks for defines the model, so the gap does not count what it leaves out.
    neglected = 0.0 if recipe.n_components else inputs.residual * output_largest
    neglected += 0.0 if recipe.n_output_components else outputs.residual * input_largest

    if basis is not None:
        Y = (Y * data.point_weights) @ basis @ basis.T
    factors = inputs.features, side.features(outputs), inputs.spectrum, outputs.spectrum
    design = Design(*factors).with_terms(term_features(terms, data.X, data.domain))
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
    if recipe.solver == "auto" and solver is LAGRANGIAN:
        factor_memory = inputs.features.size + outputs.features.size
        solver = faster_for_corners(problem, spare_memory(recipe, data) - factor_memory)
    largest = input_largest * output_largest + sum(factor for factor, _ in concurrent)
    return Posed(
        recipe, data, problem, solver, gram, inputs, outputs, side, intercept, sites, largest, terms
    )


def _check_basis(recipe: Recipe, data: TrainingSet, side: OutputSide) -> None:
    """Refuse ``n_basis`` where projecting Y on eigenfunctions would not give the same model."""
    m = len(data.points)
    obstacles = {
        "needs a kernel without Concurrent": recipe.has_terms,
        f"holds only for losses built from 2-norms, and {recipe.loss!r} is not one": (
            not recipe.simplified_loss.radial
        ),
        "needs complete curves on one grid: no gaps, locations or weights for entries": (
            not data.complete
        ),
        "needs leading eigenfunctions, and output_kernel='identity' has none": (
            isinstance(side, IdentitySide)
        ),
        "and n_output_components both set the output rank": recipe.n_output_components,
        f"is {recipe.n_basis}, but {m} locations have only {m} eigenfunctions": (
            (recipe.n_basis or 0) > m
        ),
        f"needs the whole {m} × {m} output kernel, which passes max_memory": (
            largest_rank(spare_memory(recipe, data), m) < m
        ),
    }
    for obstacle, present in obstacles.items():
        if present:
            raise ValueError(
                f"n_basis {obstacle}. Leave n_basis=None; n_output_components lowers the rank of "
                "the output kernel for any loss."
            )
