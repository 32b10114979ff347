"""Contrasts and tests of effects."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from convfor import FunctionalRegressorCV, MultiCurveRegressor, Poisson, SquaredNorm, load, plot
from convfor.data.holdout import Holdout
from convfor.data.variables import Variable
from convfor.tuned.effects.study import Study

QUICK = {"kernel": "linear", "lam": 1e-2, "output_gamma": 3.0, "fit_intercept": True, "cv": 2}
QUICK |= {"loss": SquaredNorm(), "mask_outliers": False, "output_transform": None}
BUMP = np.array([0, 0, 1, 1, 1, 0, 0, 0.0])


def fit(X, Y, locations=None, groups=None, weights=None, **settings):
    return FunctionalRegressorCV(**QUICK | settings).fit(X, Y, weights, locations, groups)


def study_of(X, Y, units, in_order=False):
    variables, places = tuple(Variable(k, (k,)) for k in range(X.shape[1])), np.arange(Y.shape[1])
    holdout = Holdout(units, in_order)
    return Study(X, Y, np.ones(Y.shape), variables, holdout, X != X, places, pd.Index(places))


def trial(rng, n=90):
    """The old and the young are treated more often, and their curves are higher anyway."""
    age, arm = rng.uniform(-1, 1, n), rng.choice(["b", "c"], n)
    arm[age**2 + 0.25 * rng.normal(size=n) < 0.25] = "a"
    Y = 5 + np.outer(arm == "b", BUMP) + 4 * age[:, None] ** 2 + 0.1 * rng.normal(size=(n, 8))
    X = pd.DataFrame({"arm": arm, "age": age, "idle": rng.normal(size=n)})
    return X, pd.DataFrame(Y, columns=list("stuvwxyz"))


def test_a_plain_design_gives_the_two_sample_formulas(rng):
    treated = np.arange(30) < 10
    Y = rng.normal(size=(30, 4)) * (1 + 2 * treated[:, None]) + treated[:, None]
    Y[rng.random(Y.shape) < 0.15] = np.nan
    result = fit(pd.DataFrame({"treated": treated}), Y).contrast("treated", simultaneous=False)
    welch = stats.ttest_ind(Y[treated], Y[~treated], equal_var=False, nan_policy="omit")
    assert_allclose(result.estimate.loc[True], np.nanmean(Y[:10], 0) - np.nanmean(Y[10:], 0))
    assert_allclose((result.estimate / result.standard_error).loc[True], welch.statistic)
    low, high = welch.confidence_interval()
    assert_allclose((result.upper - result.lower).loc[True], high - low, rtol=0.1)


def test_a_local_effect_under_a_curved_confounder(rng, tmp_path):
    X, Y = trial(rng)
    Y.iloc[3], Y.iloc[7, 2] = -999, 80
    X.loc[10:19, "age"], X.loc[20:24, "arm"] = np.nan, None
    model = fit(X[:70], Y[:70], mask_outliers=True, output_transform="auto")
    model.update(X[70:], Y[70:]).save(tmp_path / "model")
    result = (model := load(tmp_path / "model")).contrast("arm")
    assert_allclose(result.estimate.loc[["b", "c"], list(Y)], [BUMP, 0 * BUMP], atol=0.12)
    assert result.stretches[["level", "from", "to"]].values.tolist() == [["b", "u", "w"]]
    assert_allclose(
        model.contrast("arm", "b").estimate.loc["a"], -result.estimate.loc["b"], 0, 0.02
    )
    assert (model.significance()["p_value"] < 0.001).tolist() == [True, True, False]
    bar = plot.contrast(result).lines[-1]
    assert_allclose(bar.get_xdata(), model.grid_[[2, 4]])


@pytest.mark.parametrize("in_order", [False, True])
def test_the_band_holds_although_rows_are_alike(in_order, rng):
    """A test that took the rows for independent would reject in most of these runs."""
    held, units = [], np.arange(120) // 6
    for _ in range(40):
        own = rng.normal(size=(20, 7))[units] + 0.3 * rng.normal(size=(120, 7))
        study = study_of(own[:, :1], own[:, 1:], np.arange(120) if in_order else units, in_order)
        result = study.contrast(study.variables[0], coverage=0.8)
        assert result.stretches.empty == (result.p_value >= 0.2)
        held.append(result.stretches.empty)
    assert 0.6 <= np.mean(held) < 1


def test_units_and_the_order_of_rows_change_nothing(rng):
    X, Y, order = rng.normal(size=(40, 2)), rng.normal(size=(40, 5)), rng.permutation(40)
    Y += X[:, 1:] ** 2
    first = study_of(X, Y, units := np.arange(40) // 2)
    second = study_of((X * [1e-6, 1e5] + 3)[order], 1e4 * Y[order] + 1e7, units[order])
    one, other = (study.contrast(study.variables[0]).upper for study in (first, second))
    assert_allclose(other, 1e10 * one, rtol=1e-4)


def test_rare_counts_in_a_small_level_are_no_effect(rng):
    X, Y = pd.DataFrame({"holiday": np.arange(200) < 6}), rng.poisson(0.15, (200, 8)) * 1.0
    Y[:6, 0] = Y[:, 1] = 0
    result = fit(X, Y, loss=Poisson()).contrast("holiday")
    assert result.estimate.iloc[0, 0] == pytest.approx(-Y[6:, 0].mean())
    assert result.p_value > 0.05 and result.upper.iloc[0, 1] == 0


def test_each_output_with_its_own_locations(rng):
    x, theta = rng.normal(size=(50, 1)), rng.uniform(size=(50, 24))
    Y = (3 * np.sin(5 * theta) + x * theta + 0.05 * rng.normal(size=(50, 24))) * np.tile([1, 9], 12)
    model = MultiCurveRegressor(FunctionalRegressorCV(**QUICK), ["a", "b"] * 12)
    found = model.fit(x, Y, locations=theta).contrast(0)
    for name, size in (("a", 1), ("b", 9)):
        assert_allclose(found[name].estimate.iloc[0] / size, found[name].estimate.columns, atol=0.1)
    assert model.significance().loc[("b", 0), "p_value"] < 1e-3


def test_what_has_no_answer_says_why(rng):
    X, Y = trial(rng, 60)
    X = X.assign(old=X.age > 0.2, months=12 * X.age, one=1.0, site=["x"] * 3 + ["y"] * 57)
    X = X.assign(t1=rng.normal(size=60), t2=Y.s + rng.normal(size=60) / 9)
    model = fit(X, Y, groups=np.arange(60) // 3, variables=[*X.columns[:-2], "heat", "heat"])
    causes = {"months": "determine", "old": "determine", "one": "same in every row"}
    for name, cause in (causes | {"site": "'x' .* only one group", "heat": "significance"}).items():
        with pytest.raises(ValueError, match=cause):
            model.contrast(name)
    with pytest.raises(ValueError, match="no level 'z'"):
        model.contrast("arm", "z")
    with pytest.warns(UserWarning, match="no p-value"):
        table = model.significance()
    assert table["p_value"][list(causes)].isna().all() and table["p_value"]["arm"] < 0.01
    with pytest.raises(ValueError, match="too few"):
        fit(X[["age"]], Y, groups=np.arange(60) % 4).contrast("age")
    with pytest.raises(ValueError, match="must be refitted"):
        load(Path(__file__).parents[2] / "saved" / "format2_tuned_groups.convfor").significance()


@pytest.mark.parametrize("confounder", [lambda W: np.sin(3 * W[0]), lambda W: W[0] * W[1]])
def test_wavy_and_joint_confounders_are_held_fixed(confounder, rng):
    shared = confounder(W := rng.normal(size=(3, 300)))
    X = np.c_[shared + 0.5 * rng.normal(size=300), W.T]
    study = study_of(X, 3 * shared[:, None] + 0.2 * rng.normal(size=(300, 4)), np.arange(300))
    assert_allclose(study.contrast(study.variables[0]).estimate, 0, atol=0.08)
