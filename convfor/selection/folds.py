"""One fold of a cross-validation: quick fits on shared factors, from warm starts."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.utils import check_random_state

from .. import solvers
from ..estimator.assembly import assemble, factor_inputs, factor_outputs
from ..estimator.intercept import TypicalCurve, typical_level
from ..estimator.sample import Sample
from ..estimator.training import Training
from ..functions.calculus import as_envelope
from ..kernels import Factor
from ..losses import usable_loss
from ..numerics import Array
from ..problem import Problem, Settings

Split = tuple[Array, Array]

# Fitted values then err by a hundredth of the residuals, and a score by far less.
_TOL = 1e-4
_MAX_ITER = 150
_CACHED_ENTRIES = 20_000_000


class Start(NamedTuple):
    """A solution in terms that outlive its features: the values left·rightᵀ, and the dual."""

    left: Array
    right: Array | None
    dual: Array


class Outcome(NamedTuple):
    """A candidate's predictions for the held-out curves, and the solution behind them."""

    predicted: Array
    start: Start


@dataclass
class Fold:
    """Training and held-out rows of a sample. What it caches never changes a result."""

    sample: Sample
    train: Array
    test: Array

    def __getstate__(self) -> dict[str, Any]:
        return {"sample": self.sample, "train": self.train, "test": self.test}

    @cached_property
    def data(self) -> Training:
        """The training curves."""
        return Training(self.sample[self.train])

    @cached_property
    def held_out(self) -> Sample:
        """The test curves."""
        return self.sample[self.test]

    @cached_property
    def _cache(self) -> dict[str, tuple[Any, int]]:
        return {}

    def fit(self, model: Any, start: Start | None) -> Outcome:
        """Fit a `FunctionalRegressor`'s parameters to the training curves, and predict the rest."""
        data = self.data
        problem, solver, inputs, outputs, intercept = self._pose(model)
        coef = None if start is None else data.start_near(problem, outputs, *start)
        max_iter = None if solver in ("cvxpy", "fista") else _MAX_ITER
        settings = Settings(max(_TOL, model.tol), max_iter, model.cvxpy_solver)
        solution = solvers.solve(solver, problem, settings, coef)

        C = np.zeros((len(inputs.spectrum), len(outputs.spectrum if outputs else data.points)))
        C[: problem.shape[0], : problem.shape[1]] = solution.coef
        predictor = data.predictor(C, inputs, outputs, intercept, model.output_kernel)
        left, right = inputs.features @ C, outputs.features if outputs else None
        left = left if outputs else left * data.identity_scales
        return Outcome(predictor.at(self.held_out), Start(left, right, solution.dual))

    def _pose(self, model: Any) -> tuple[Problem, str, Factor, Factor | None, TypicalCurve | None]:
        data, loss = self.data, usable_loss(model.loss)
        envelope = as_envelope(loss)
        solver = solvers.choose(model.solver, loss, envelope, data.complete)
        if model.n_basis or solver == "cvxpy":  # rare, and slow whatever is shared
            posed = assemble(model, data, orthogonal=True)
            return posed.problem, solver, posed.inputs, posed.outputs, posed.intercept

        def output_side() -> Factor | None:
            gram = data.output_gram(model.output_kernel, model.output_gamma)
            factor = factor_outputs(model, data, gram, 0.0)
            return factor and factor.rotated(data.point_weights)

        def input_side() -> Factor:
            gram = data.input_gram(model.kernel, model.gamma, bool(model.fit_intercept))
            return factor_inputs(model, data, gram, 0.0, outputs).rotated(data.weights.curves)

        def centred() -> tuple[TypicalCurve | None, Array]:
            kernel = outputs.map.kernel if outputs else None
            intercept = data.typical_curve(level, kernel, model.fit_intercept)
            return intercept, data.targets(intercept)

        level, kernel = typical_level(loss), _identity(model.output_kernel)
        outputs = self._shared(output_side, kernel, model.output_gamma, model.n_output_components)
        inputs = self._shared(
            input_side,
            _identity(model.kernel),
            model.gamma,
            bool(model.fit_intercept),
            model.n_components,
        )
        intercept, Y = self._shared(centred, kernel, level, model.fit_intercept)
        problem = data.problem(Y, loss, envelope, model.lam, inputs, outputs)
        return problem.leading(_TOL), solver, inputs, outputs, intercept

    def _shared(self, build: Callable[[], Any], *parameters: Any) -> Any:
        """Build something once for these parameters; what was used longest ago makes room."""
        key, cache = repr((build.__name__, parameters)), self._cache
        if key in cache:
            cache[key] = cache.pop(key)
        else:
            value = build()
            cache[key] = value, value.features.size if isinstance(value, Factor) else 0
            while len(cache) > 4 and sum(size for _, size in cache.values()) > _CACHED_ENTRIES:
                del cache[next(iter(cache))]
        return cache[key][0]


def _identity(kernel: Any) -> Any:
    """What tells one kernel from another; a repr may round or abbreviate."""
    return kernel if isinstance(kernel, str) else id(kernel)


def make_splits(cv: Any, sample: Sample, groups: Any, random_state: Any) -> list[Split]:
    """The splits of ``cv`` that have curves on both sides. A number means shuffled folds."""
    usable = np.flatnonzero(~np.isnan(sample.Y).all(axis=1) & (sample.sample_weight > 0))
    if groups is not None and len(groups) != len(sample.Y):
        raise ValueError(
            f"groups has {len(groups)} entries but X has {len(sample.Y)} rows. "
            "Pass one group for each curve."
        )
    if cv is None or isinstance(cv, (int, np.integer)):
        wanted = check_cv(cv).get_n_splits()
        if groups is None:
            if len(usable) < 2:
                return []
            seed = check_random_state(0 if random_state is None else copy.deepcopy(random_state))
            parts = KFold(min(wanted, len(usable)), shuffle=True, random_state=seed).split(usable)
        else:
            labels = np.asarray(groups)[usable]
            if (count := len(np.unique(labels))) < 2:
                raise ValueError("groups holds a single group, so nothing can be held out.")
            parts = GroupKFold(min(wanted, count)).split(usable, groups=labels)
        return [(usable[train], usable[test]) for train, test in parts]
    rows = np.arange(len(sample.Y))
    splits = [
        (np.intersect1d(rows[train], usable), np.intersect1d(rows[test], usable))
        for train, test in check_cv(cv).split(sample.X, sample.Y, groups)
    ]
    splits = [(train, test) for train, test in splits if len(train) and len(test)]
    if not splits:
        raise ValueError("cv gave no split with observed curves on both sides. Pass cv=5.")
    return splits
