"""One fold of a cross-validation: quick fits on shared factors, from warm starts."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import solvers
from ..estimator.assembly import assemble, factor_inputs, factor_outputs
from ..estimator.intercept import TypicalCurve, typical_level
from ..estimator.sample import Sample
from ..estimator.training import Training
from ..functions.calculus import as_envelope
from ..kernels import Factor
from ..losses import usable_loss
from ..numerics import Array, evenly
from ..problem import Problem, Settings

# Fitted values then err by a few hundredths of the residuals at most, and a score by far less.
_TOL = 1e-3
_MAX_ITER = 150
_MAX_CURVES = 3000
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
    """Training and held-out curves. What a fold caches never changes a result."""

    train: Sample
    held_out: Sample
    thinning: float  # how many training curves each one here stands for

    @classmethod
    def of(cls, sample: Sample, train: Array, test: Array) -> Fold:
        """A fold of a sample; of very many training curves it keeps an even spread."""
        kept = evenly(train, _MAX_CURVES)
        return cls(sample[kept], sample[test], len(train) / len(kept))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def data(self) -> Training:
        """The training curves that carry weight."""
        return Training(self.train)

    @cached_property
    def _cache(self) -> dict[str, tuple[Any, int]]:
        return {}

    def fit(self, model: Any, start: Start | None) -> Outcome:
        """Fit a `FunctionalRegressor`'s parameters to the training curves, and predict the rest."""
        data = self.data
        if self.thinning > 1:  # nλ is the strength of the prior, which must stay the same
            model = copy.copy(model)
            model.lam *= self.thinning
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
        # Threads may share the cache. Each step here is atomic, so at worst two build the same.
        if (entry := cache.pop(key, None)) is None:
            value = build()
            entry = value, value.features.size if isinstance(value, Factor) else 0
            held = list(cache.items())
            while len(held) > 3 and sum(size for _, (_, size) in held) > _CACHED_ENTRIES:
                cache.pop(held.pop(0)[0], None)
        cache[key] = entry
        return entry[0]


def _identity(kernel: Any) -> Any:
    """What tells one kernel from another; a repr may round or abbreviate."""
    return kernel if isinstance(kernel, str) else id(kernel)
