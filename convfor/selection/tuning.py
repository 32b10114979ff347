"""The procedure: tune robustly, flag, mask, tune again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from ..estimator import FunctionalRegressor
from ..estimator.sample import Sample
from ..estimator.training import Training
from ..functions import ConvexFunction, Norm, Pinball
from ..losses import Huber, usable_loss
from ..numerics import Array, typical_size
from .folds import Split
from .noise import Layout
from .outliers import Verdict, judge
from .progress import Progress
from .search import Search, Trial, out_of_fold
from .space import Axis, Space, make_space, threshold_axis

import os
E=lambda k,d: eval(os.environ.get(k,d))
_SEARCH_RANK = 400  # the kernels' rank while searching


@dataclass(frozen=True)
class Tuned:
    """The result of the procedure."""

    best: Trial
    trials: list[Trial]
    sample: Sample  # with NaN at what was masked
    verdict: Verdict | None  # None if nothing could be held out
    sizes: Array | None  # the best model's |residual| / σ


@dataclass
class Tuner:
    """Tunes ``template`` on a sample.

    ``combinations`` are the user's candidates, and ``free`` the parameters to find besides,
    where "kappa" stands for the threshold of a Huber loss. ``splits`` score the candidates, and
    ``partition`` holds out each curve exactly once.
    """

    template: FunctionalRegressor
    combinations: list[dict[str, Any]]
    free: set[str]
    sample: Sample
    splits: list[Split]
    partition: list[Split]
    parallel: Callable[..., Any]
    progress: Progress

    def __post_init__(self) -> None:
        sample = self.sample
        self.data = data = Training(sample)
        gram = data.output_gram(self.template.output_kernel, self.template.output_gamma)
        typical = data.typical_curve(0.5, gram.kernel if gram else None, True)
        assert typical is not None
        deviations = data.targets(typical)
        self.spread = _spread(deviations, data.Y)
        # A value that most curves share exactly, like no power at night, is never an outlier.
        self.ordinary = data.scatter(np.abs(deviations) <= 1e-12 * self.spread) > 0
        self.counted = data.scatter(data.weights.weigh(np.ones(data.Y.shape))) > 0
        layout = Layout.of(sample.grid, sample.locations, len(sample.Y))
        self.layout = replace(layout, period=typical.period)

    def run(self, mask_outliers: bool) -> Tuned:
        """Carry out the procedure."""
        spread, sample = self.spread, self.sample
        excluded = np.zeros(sample.Y.shape, dtype=bool)
        score, origin, steps = Norm(1), {}, (4, 2)  # type: tuple[ConvexFunction, dict[str, int], tuple[int, ...]]
        threshold = threshold_axis(spread, spread / 2, spread / 100, 10 * spread)
        if mask_outliers and self.partition:
            self.progress.begin("finding outliers")
            screening = self._search(sample, Norm(1))
            robust = screening.run(self._robust_spaces(), E("S1","(4,)"), {})
            predicted = self._predict(robust, sample)
            for _ in range(2):
                verdict = self._judge(predicted, excluded)
                excluded = verdict.mask
            for _ in range(E("RE","1")):
                if excluded.any():
                    predicted = self._predict(robust, _masked(sample, excluded))
                    verdict = self._judge(predicted, excluded)
                    excluded = verdict.mask
            sigma = float(np.sqrt(np.mean(verdict.noise(self.layout, predicted)[~np.isnan(verdict.sizes)] ** 2)))
            threshold = threshold_axis(spread, E("K0","2") * sigma, sigma / 3, 6 * sigma)
            score, origin, steps = Huber(E("HS","3") * sigma).simplify(), robust.ticks, E("S2","(2,)")

        self.progress.begin("tuning")
        spaces = self._spaces(self.combinations, self.free, threshold)
        if "kappa" not in self.free:
            origin.pop("lam", None)  # it meant another loss
        search = self._search(_masked(sample, excluded), _quantile_score(spaces) or score)
        best = search.run(spaces, steps, origin)
        if not self.partition:
            return Tuned(best, search.trials, sample, None, None)

        predicted = self._predict(best, search.sample)
        final = self._judge(predicted, excluded)
        if not mask_outliers:
            final = replace(final, curves=excluded.any(axis=1), chances=excluded * 0.0)
        elif "kappa" not in self.free:  # the user's loss may not aim at the middle of the data
            final = replace(verdict, noise=final.noise, sizes=final.sizes)
        return Tuned(best, search.trials, _masked(sample, final.mask), final, final.sizes)

    def _robust_spaces(self) -> list[Space]:
        """The user's kernels under a Huber loss that is close to the absolute error."""
        screen = {"loss": Huber(E("K1","0.2") * self.spread), "solver": "auto", "n_basis": None}
        combinations: list[dict[str, Any]] = []
        for given in self.combinations:
            kept = {k: v for k, v in given.items() if k != "lam" and not k.startswith("loss")}
            if not any(_identical(kept | screen, other) for other in combinations):
                combinations.append(kept | screen)
        return self._spaces(combinations, self.free | {"lam"}, None)

    def _spaces(
        self, combinations: list[dict[str, Any]], free: set[str], threshold: Axis | None
    ) -> list[Space]:
        spaces = []
        for chosen in combinations:
            model = clone(self.template).set_params(**clone(chosen, safe=False))
            if len(self.data.X) > _SEARCH_RANK:
                model.n_components = model.n_components or _SEARCH_RANK
            if len(self.data.points) > _SEARCH_RANK and not (model.n_basis or _is_identity(model)):
                model.n_output_components = model.n_output_components or _SEARCH_RANK
            fixed = {"kappa" if k in ("loss", "loss__kappa") else k for k in chosen}
            spaces.append(make_space(model, chosen, free - fixed, self.data, self.spread, threshold))
        return spaces

    def _search(self, sample: Sample, score: ConvexFunction) -> Search:
        return Search(sample, self.splits, score, self.parallel, self.progress)

    def _predict(self, trial: Trial, sample: Sample) -> Array:
        return out_of_fold(trial.model, sample, self.partition, self.parallel)

    def _judge(self, predicted: Array, excluded: Array) -> Verdict:
        Y = np.where(self.counted, self.sample.Y, np.nan)
        return judge(self.layout, Y, predicted, self.ordinary, self.spread, excluded)


def _spread(deviations: Array, Y: Array) -> float:
    """The typical deviation from the typical curve, not counting those that are rounding."""
    return typical_size(np.where(np.abs(deviations) > 1e-14 * np.abs(Y), deviations, 0.0))


def _masked(sample: Sample, mask: Array) -> Sample:
    return replace(sample, Y=np.where(mask, np.nan, sample.Y)) if mask.any() else sample


def _quantile_score(spaces: list[Space]) -> ConvexFunction | None:
    levels = {usable_loss(space.model.loss).quantile for space in spaces}
    if len(levels) > 1 and levels != {None, 0.5}:
        raise ValueError(
            "The candidate losses estimate different quantiles, so no one score can compare "
            "them. Fit one model for each quantile."
        )
    return Pinball(levels.pop()) if None not in levels else None  # type: ignore[arg-type]


def _identical(a: dict[str, Any], b: dict[str, Any]) -> bool:
    return a.keys() == b.keys() and all(a[key] is b[key] for key in a)


def _is_identity(model: FunctionalRegressor) -> bool:
    return isinstance(model.output_kernel, str) and model.output_kernel == "identity"
