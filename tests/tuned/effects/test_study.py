"""Contrasts and tests of effects."""

import re
from itertools import product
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
    variables = tuple(Variable(k, (k,)) for k in range(X.shape[1]))
    places = np.arange(Y.shape[1])
    holdout = Holdout(units, in_order)
    outputs = {None: (places, pd.Index(places))}
    return Study(X, Y, np.ones(Y.shape), variables, holdout, X != X, 0 * units, outputs)


def first_slope(study, **asked):
    return study.contrast({study.variables[0]: None}, **asked)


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
    # Flips of ten residuals only estimate the quantile that Student's t gives.
    low, high = welch.confidence_interval()
    assert_allclose((result.upper - result.lower).loc[True], high - low, rtol=0.2)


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
    assert (model.significance()["p_value"][:3] < 0.001).tolist() == [True, True, False]
    assert result.n_curves == result.n_groups == 74
    left_out = {"curves with a missing input": 15, "curves without a usable value": 1}
    assert result.left_out == left_out | {"faulty values": 1}
    assert "74 curves" in repr(result) and "missing input: 15" in repr(result)
    bar = plot.contrast(result).lines[-1]
    assert_allclose(bar.get_xdata(), model.grid_[[2, 4]])


@pytest.mark.parametrize("in_order", [False, True])
def test_the_band_holds_although_rows_are_alike(in_order, rng):
    """A test that took the rows for independent would reject in most of these runs."""
    held, units = [], np.arange(120) // 6
    for _ in range(40):
        own = rng.normal(size=(20, 7))[units] + 0.3 * rng.normal(size=(120, 7))
        study = study_of(own[:, :1], own[:, 1:], np.arange(120) if in_order else units, in_order)
        result = first_slope(study, coverage=0.8)
        assert result.stretches.empty == (result.p_value >= 0.2)
        held.append(result.stretches.empty)
    assert 0.6 <= np.mean(held) < 1


def test_units_and_the_order_of_rows_change_nothing(rng):
    X, Y, order = rng.normal(size=(40, 2)), rng.normal(size=(40, 5)), rng.permutation(40)
    Y += X[:, 1:] ** 2
    first = study_of(X, Y, units := np.arange(40) // 2)
    second = study_of((X * [1e-6, 1e5] + 3)[order], 1e4 * Y[order] + 1e7, units[order])
    one, other = (first_slope(study).upper for study in (first, second))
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
    assert model.significance().loc[0, "p_value"] < 1e-3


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
    assert_allclose(first_slope(study).estimate, 0, atol=0.08)


def test_pairs_get_the_exact_test_by_sign_flips(rng):
    subject = np.tile(np.arange(8), 2)
    Y = 5 * rng.normal(size=(8, 6))[subject] + rng.normal(size=(16, 6))
    Y[8:] += [0, 0, 1, 2, 3, 0]
    result = fit(pd.DataFrame({"after": np.arange(16) >= 8}), Y, groups=subject).contrast("after")
    flipped = np.array(list(product([1, -1], repeat=8)))[..., None] * (Y[8:] - Y[:8])
    t = np.abs(stats.ttest_1samp(flipped, 0, axis=1).statistic)
    assert result.p_value == np.mean(t.max(axis=1) >= t[0].max() - 1e-9)
    assert_allclose((result.estimate / result.standard_error).abs().iloc[0], t[0])
    assert result.stretches["p_value"].min() == result.p_value
    assert (result.n_curves, result.n_groups, result.left_out) == (16, 8, {})


def test_too_few_flips_give_a_bound_or_no_answer(rng):
    subject = np.tile(np.arange(12), 2)
    X = pd.DataFrame({"after": np.arange(24) >= 12, "group": np.where(subject < 7, "a", "b")})
    model = fit(X, rng.normal(size=(24, 4)) + 50 * X[["after"]].to_numpy(), groups=subject)
    seven = model.contrast("after", at={"group": "a"})
    assert seven.p_value == 1 / 64 and "p < 0.016" in repr(seven)
    with pytest.warns(UserWarning, match="too small for any p-value under 0.06"):
        five = model.contrast("after", at={"group": "b"})
    assert five.stretches.empty and "too small" in repr(five)
    assert "p < 0.063" in plot.contrast(five).get_title("left")


@pytest.mark.parametrize("kind", ["five and five", "skewed", "noisy"])
def test_false_alarms_are_rare_and_the_band_agrees_with_the_test(kind, rng):
    """The band must hold a large effect too, which stays in the residuals that the test flips."""
    n, few = {"five and five": (10, 5), "skewed": (60, 6), "noisy": (32, 8)}[kind]
    x = 1.0 * (np.arange(n) < few)[:, None]
    alarms = misses = 0
    for _ in range(60):
        noise = rng.normal(size=(n, 12)) * (1 + 2 * x * (kind == "noisy"))
        noise = np.exp(noise) if kind == "skewed" else noise
        idle, strong = (first_slope(study_of(x, noise + s * x, np.arange(n))) for s in (0, 40))
        assert idle.stretches.empty == (idle.p_value >= 0.05)
        assert (idle.stretches["p_value"] < 0.05).all() and strong.p_value < 0.05
        alarms += idle.p_value < 0.05
        misses += ((strong.lower > 40) | (strong.upper < 40)).any(axis=None)
    assert alarms <= 9 and misses <= 9


@pytest.fixture(scope="module")
def mixed():
    """Two groups of eight at three speeds. Only the experts change, and only when fast."""
    rng = np.random.default_rng(1)
    subject = np.arange(48) // 3
    X = pd.DataFrame({"group": np.where(subject < 8, "novice", "expert")})
    X["speed"] = np.tile(["slow", "medium", "fast"], 16)
    Y = rng.normal(size=(16, 8))[subject] + 0.2 * rng.normal(size=(48, 8))
    Y += 3 * np.c_[X.group == "expert"] + np.c_[X.speed == "slow"]
    Y += 2 * np.outer((X.group == "expert") & (X.speed == "fast"), BUMP)
    return fit(X, Y, groups=subject), pd.DataFrame(Y).groupby([X.group, X.speed]).mean()


def test_interactions_and_pairs_are_differences_of_cell_means(mixed):
    model, means = mixed
    gap = means.loc["expert"] - means.loc["novice"]
    result = model.contrast(["group", "speed"], {"group": "novice", "speed": "slow"})
    assert_allclose(result.estimate.loc["expert"], gap.loc[["fast", "medium"]] - gap.loc["slow"])
    found = result.stretches
    assert found["level"].tolist() == [("expert", "fast")]
    assert found[["from", "to"]].values.tolist() == [list(result.estimate.columns[[2, 4]])]
    assert (
        "(expert − novice) × (fast − slow)" in plot.contrast(result).get_legend_handles_labels()[1]
    )

    at_fast = model.contrast("group", "novice", at={"speed": "fast"})
    assert_allclose(at_fast.estimate.loc["expert"], gap.loc["fast"])
    pairs = model.contrast("speed", at={"group": "expert"}, pairs=True)
    for level, reference in [("medium", "fast"), ("slow", "fast"), ("slow", "medium")]:
        difference = means.loc["expert", level] - means.loc["expert", reference]
        assert_allclose(pairs.estimate.loc[level, reference], difference)
    titles = [panel.get_title() for panel in plot.contrast(pairs).child_axes]
    assert titles == ["medium − fast", "slow − fast", "slow − medium"]


def test_an_interaction_with_a_number_is_that_of_least_squares(rng):
    X = pd.DataFrame({"ill": np.arange(60) < 30, "age": rng.uniform(20, 70, 60)})
    X["age"] += 15 * X.ill  # so a bent effect of age could pass for an interaction
    Y = (
        np.outer(X.ill * (X.age - 40), BUMP)
        + np.c_[X.age**2] / 20
        + 0.01 * rng.normal(size=(60, 8))
    )
    model = fit(X, Y)
    assert_allclose(model.contrast(["ill", "age"]).estimate.loc[True, "age"], BUMP, atol=0.01)
    assert_allclose(model.contrast("ill", at={"age": 55}).estimate.loc[True], 15 * BUMP, atol=0.05)


def test_significance_has_the_interaction_and_holms_correction(mixed):
    table = mixed[0].significance()
    assert list(table.index) == ["group", "speed", "group × speed"]
    assert table.loc["group × speed", "p_value"] == mixed[0].contrast(["group", "speed"]).p_value
    low, middle, high = np.sort(table["p_value"])
    expected = [3 * low, max(3 * low, 2 * middle), max(3 * low, 2 * middle, high)]
    assert_allclose(np.sort(table["adjusted"]), expected)


def test_the_report_shows_an_interaction_that_matters(mixed, tmp_path):
    mixed[0].report(tmp_path / "report.html")
    assert re.search(
        "The contrast of (group × speed|speed × group)",
        (tmp_path / "report.html").read_text("utf-8"),
    )


@pytest.mark.parametrize(
    ("variable", "asked", "cause"),
    [
        ([], {}, "at least one"),
        (["group", "group"], {}, "only once"),
        ("group", {"at": {"group": "expert"}}, "only once"),
        ("group", {"at": "fast"}, "must be a dict"),
        ("group", {"at": {"speed": "still"}}, "no level 'still'"),
        (["group", "speed"], {"reference": "novice"}, "by name"),
        ("group", {"reference": {"speed": "slow"}}, "by name"),
    ],
)
def test_a_muddled_question_is_refused(mixed, variable, asked, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        mixed[0].contrast(variable, **asked)


def test_several_outputs_share_one_band_and_one_test(rng):
    X = pd.DataFrame({"ill": np.arange(30) < 15})
    Y = rng.normal(size=(30, 24)) + 3 * np.outer(X.ill, np.r_[BUMP, np.zeros(16)])
    Y[:, 8:] *= 1000
    model = MultiCurveRegressor(FunctionalRegressorCV(**QUICK), np.repeat(list("abc"), 8)).fit(X, Y)
    joint = model.contrast("ill")
    side_by_side = fit(X, Y).contrast("ill")
    assert_allclose(joint.upper, side_by_side.upper, rtol=0.02)
    assert_allclose(joint["b"].upper, joint.upper["b"])
    alone = model.estimators_[1].contrast("ill")
    assert_allclose(joint["b"].estimate, alone.estimate)
    assert (joint["b"].upper > alone.upper).all(axis=None)
    assert list(joint) == list("abc") and joint.stretches["output"].tolist() == ["a"]
    assert joint.p_value == joint["a"].p_value == model.significance().loc["ill", "p_value"]
    assert len(plot.contrast(joint).child_axes) == 3


def test_a_visit_that_all_subjects_share_is_tested(rng):
    ages = np.array([0, 1, 2, 3, 6, 9, 12]) * rng.uniform(0.9, 1.1, (40, 7))
    X = pd.DataFrame({"boy": np.arange(40) % 2 == 1})
    Y = 0.3 * rng.normal(size=(40, 7)) + 2 * np.outer(X.boy, np.arange(7) == 0)
    result = fit(X, Y, ages).contrast("boy")
    assert result.estimate.loc[True, 0.0] == pytest.approx(Y[1::2, 0].mean() - Y[::2, 0].mean())


def test_responders_that_the_fit_leaves_out_still_count(rng):
    X = pd.DataFrame({"drug": np.arange(60) < 30})
    Y = 50 + rng.normal(size=(60, 12)) + 15 * np.outer(np.arange(60) < 6, np.hanning(14)[1:-1])
    model = fit(X, Y, mask_outliers=True)
    assert model.outlier_curves_[:6].all()
    assert_allclose(model.contrast("drug").estimate.loc[True], Y[:30].mean(0) - Y[30:].mean(0))
