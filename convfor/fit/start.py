"""Warm starts."""

from __future__ import annotations

import numpy as np
from scipy.sparse import sparray

from convfor.fit.posing import Posed
from convfor.fit.predictor import Predictor
from convfor.fit.problem.hessian import BorderedHessian
from convfor.fit.problem.solution import WarmStart
from convfor.fit.training import TrainingSet
from convfor.numerics import Array

# A feature with less than this share of the largest spectrum leaves no trace in the values.
_TRACE = 1e-11


def start_from(old: Predictor, dual: Array, memory: object, data: TrainingSet) -> WarmStart | None:
    """From a fitted function and its dual; None if they do not suit the data."""
    if dual.shape != data.sample.Y.shape or old.dimension != data.domain.dimension:
        return None
    try:
        terms = [term(data.X, data.domain)[..., 0] for term in old.terms]
        left, right = old.inputs(data.X), data.at_points(old.outputs)
    except (IndexError, ValueError):  # other columns in X, or a grid that it does not know
        return None
    return WarmStart(
        left, data.select(dual), memory, outputs=right, terms=np.sum(terms, 0) if terms else None
    )


def carried(start: WarmStart, posed: Posed) -> WarmStart | None:
    """The coefficients that give its values; in directions too faint for that, its dual's."""
    problem, design = posed.problem, posed.problem.design
    if start.terms is None and not design.separable:
        return None
    pull = problem.pullback(start.dual)
    matrix, others = design.split(pull / problem.lam)
    scores = design.inputs.T @ (posed.data.weights.curves[:, None] * start.coef)
    projected = (scores @ overlap(start.outputs, posed))[:, : design.ranks[1]]
    faint = _TRACE * design.spectrum.max() or 1.0
    matrix = (projected + faint * matrix) / (design.spectrum + faint)
    if isinstance(hessian := problem.hessian, BorderedHessian):
        omega, faint = design.outputs.product_weights(problem.weights), _TRACE * posed.largest
        target = design.split(design.adjoint(omega * start.terms))[1] + faint * others
        others = np.linalg.solve(hessian.corner + faint * np.eye(len(others)), target)
    return towards(posed, WarmStart(design.join(matrix, others), start.dual, start.state), pull)


def overlap(features: Array | sparray, posed: Posed) -> Array:
    """The inner products of some functions at the points with a problem's output features."""
    return features.T @ (posed.outputs.features * posed.data.point_weights[:, None])


def towards(posed: Posed, old: WarmStart, pull: Array) -> WarmStart:
    """An earlier solution moved towards this problem's, where λC = ``pull`` = Φᵀ(Ω∘A) holds.

    Its values fix the directions in which the loss is stiff, and its dual those in which λ is.
    """
    assert old.dual is not None
    problem, lam = posed.problem, posed.problem.lam
    excess = lam * old.coef - pull
    above = abs(np.vdot(problem.weights.weigh(old.dual), problem.Y))  # at a solution, ⟨A, Y⟩ ≥ P
    if np.vdot(excess, excess) <= 2 * lam * posed.recipe.tol * above:
        return old._replace(settled=True)
    step = problem.hessian.inverse(lam * problem.delta)(problem.delta * excess)
    return old._replace(coef=old.coef - step)
