"""Carry an earlier fit over to a new problem: its solution as a warm start, and its features."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.fit.linalg.factor import Factor
from convfor.fit.linalg.gram import Gram
from convfor.fit.posing import Posed
from convfor.fit.predictor import Predictor
from convfor.fit.problem.design import BorderedHessian
from convfor.fit.problem.problem import WarmStart
from convfor.fit.training import TrainingSet
from convfor.numerics import Array

# A feature with less than this share of the largest spectrum leaves no trace in the values.
_FAINT = 1e-11
# Low-rank features are chosen anew once the rows that had no say in them are this share of all
# rows, or of all that the features miss of the kernel.
_STALE = 0.1
_EXACT = 1e-9  # features that miss less than this share of the kernel count as missing so much


def start_from(old: Predictor, dual: Array, state: object, data: TrainingSet) -> WarmStart | None:
    """A warm start from a fitted function and its dual; None if they do not suit the data."""
    if dual.shape != data.sample.Y.shape or old.dimension != data.domain.dimension:
        return None
    try:
        terms = [term(data.X, data.domain)[..., 0] for term in old.terms]
        return WarmStart(
            old.inputs(data.X),
            data.select(dual),
            state,
            outputs=data.at_points(old.outputs),
            terms=np.sum(terms, 0) if terms else None,
        )
    except (IndexError, ValueError):  # other columns in X, or a grid that it does not know
        return None


def on_features(start: WarmStart, posed: Posed) -> WarmStart | None:
    """A start that describes fitted values, as coefficients on a problem's own features.

    The coefficients reproduce those values. Along features that are too small to show in them,
    they are taken from the dual instead.
    """
    problem = posed.problem
    design = problem.design
    if start.outputs is None or (start.terms is None and not design.separable):
        return None
    pullback = problem.pullback(start.dual)
    matrix, others = design.split(pullback / problem.lam)
    scores = design.inputs.T @ (posed.data.weights.curves[:, None] * start.coef)
    # The inner products of the earlier output features with the present ones.
    overlap = start.outputs.T @ (posed.outputs.features * posed.data.point_weights[:, None])
    projected = (scores @ overlap)[:, : design.ranks[1]]
    faint = _FAINT * (design.spectrum.max() or 1.0)
    matrix = (projected + faint * matrix) / (design.spectrum + faint)
    if isinstance(problem.hessian, BorderedHessian):  # likewise for the concurrent terms
        omega = design.outputs.product_weights(problem.weights)
        faint = _FAINT * posed.largest
        target = design.split(design.adjoint(omega * start.terms))[1] + faint * others
        others = np.linalg.solve(problem.hessian.corner + faint * np.eye(len(others)), target)
    return towards(posed, WarmStart(design.join(matrix, others), start.dual, start.state), pullback)


def towards(posed: Posed, start: WarmStart, pullback: Array) -> WarmStart:
    """An earlier solution moved towards this problem's, where λC = ``pullback`` = Φᵀ(Ω∘A) holds.

    It is one Newton step. So the earlier values decide the directions in which the loss is curved,
    and the earlier dual decides those in which only λ is.
    """
    problem = posed.problem
    gradient = problem.lam * start.coef - pullback
    # At a solution, ⟨A, Y⟩ bounds P from above.
    objective = abs(np.vdot(problem.weights.weigh(start.dual), problem.Y))
    if np.vdot(gradient, gradient) <= 2 * problem.lam * posed.recipe.tol * objective:
        return start._replace(settled=True)
    step = problem.hessian.inverse(problem.lam * problem.delta)(problem.delta * gradient)
    return start._replace(coef=start.coef - step)


@dataclass(frozen=True, eq=False)
class Basis:
    """The input features of a low-rank fit, which save the next fit from factoring the kernel.

    They only save time, so copies of a model share them, and they are pickled as None.
    """

    rows: Array  # of the sample, one for each row of features
    X: Array
    inputs: Factor
    staleness: float = 0.0  # the share that `_STALE` limits

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> Basis:
        return self

    def on(self, data: TrainingSet) -> Basis | None:
        """The same features at other training rows, or None if they no longer serve."""
        if data.X.shape[1] != self.X.shape[1]:
            return None
        old = self.inputs
        known = np.searchsorted(self.rows, data.rows).clip(max=len(self.rows) - 1)
        new = np.flatnonzero((self.X[known] != data.X).any(axis=1))
        share = data.weights.curves[new]
        if self.staleness + share.sum() > _STALE:
            return None
        features = old.features.T.take(known, axis=1).T  # each feature stays contiguous
        missed = np.zeros(len(new))  # of the kernel's diagonal
        if len(new):
            features[new] = added = old.map(data.X[new])
            gram = Gram(old.map.kernel, data.X[new], share, "kernel")
            missed = (gram.diagonal - np.einsum("ij,ij->i", added, added)).clip(0)
        # A new row counts once, or as many times as the features miss more of it than is usual.
        usual = max(old.residual, _EXACT * old.spectrum.sum(), 1e-300)
        staleness = self.staleness + float(share @ np.maximum(missed / usual, 1))
        if staleness > _STALE:
            return None
        spectrum = np.einsum("ij,ij,i->j", features, features, data.weights.curves)
        residual = float((1 - share.sum()) * old.residual + share @ missed)
        inputs = Factor(features, spectrum, old.map, residual)
        return Basis(data.rows, data.X, inputs, staleness)
