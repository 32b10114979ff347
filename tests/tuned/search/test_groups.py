"""Subjects with several visits: named by ``groups``, or found from rows that repeat an input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convfor import FunctionalRegressor, FunctionalRegressorCV
from convfor.tuned.search.validation import holdout_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
THETA = np.linspace(0, 1, 15)
WAVES = np.cos(np.pi * np.outer(range(4), THETA))


def visits(rng, subjects, each):
    """Each subject has a curve of its own. Treatment adds 2, and the traits nothing."""
    who = np.repeat(np.arange(subjects), each)
    X = pd.DataFrame(rng.random((subjects, 2)), columns=["age", "weight"])
    X["treated"] = np.arange(subjects) % 2
    own = 0.7 * rng.normal(size=(subjects, 4)) @ WAVES + 2 * X[["treated"]].to_numpy()
    noise = 0.2 * rng.normal(size=(len(who), 4)) @ WAVES
    return X.iloc[who].reset_index(drop=True), rng.normal(own[who] + noise, 0.1), who


def units(X, Y):
    return holdout_of(FunctionalRegressor()._read(X, Y, None, None)[0], None, False).codes


@pytest.mark.parametrize("named", [True, False])
def test_traits_do_not_stand_for_their_subject(named, rng):
    (X, Y, who), (x, y, _) = visits(rng, 60, 4), visits(rng, 400, 1)
    model = FunctionalRegressorCV().fit(X, Y, groups=who if named else None)
    untreated, treated = (model.predict(x.assign(treated=value)) for value in (0, 1))
    assert_allclose(np.mean(treated - untreated), 2, rtol=0.2)
    assert untreated.var(axis=0).mean() < 0.05 * y[::2].var(axis=0).mean()
    lower, upper = model.predict_band(x)
    assert 0.82 < ((lower <= y) & (y <= upper)).all(axis=1).mean() < 0.98


@pytest.mark.parametrize(("subjects", "each"), [(12, 4), (90, 2)])
def test_rows_that_share_an_input_and_their_errors_are_held_out_together(subjects, each, rng):
    X, Y, who = visits(rng, subjects, each)
    assert_array_equal(units(X, Y), who)


@pytest.mark.parametrize("levels", [4, 30])
def test_independent_replicates_stand_alone(levels, rng):
    X = np.repeat(rng.choice(np.linspace(-1, 1, levels), (30, 2)), 4, axis=0)
    Y = rng.normal(np.sin(3 * THETA + X[:, :1]) + X[:, 1:], 0.3)
    assert_array_equal(units(X, Y), np.arange(120))
