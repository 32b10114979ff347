"""The dual that `to_cvxpy` returns: its value, its parameters and how it prints."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from convfor import (
    Ball,
    Box,
    EpsilonInsensitive,
    FunctionalRegressor,
    Huber,
    Norm,
    Parameter,
    Pinball,
    Poisson,
    SquaredNorm,
    TotalVariation,
)
from convfor.kernels import Concurrent, Gaussian

A, B = Parameter("a", 0.1), Parameter("b", 0.2)
GRID = np.array([0.5, 0.1, 0.9, 0.0, 0.3, 1.0, 0.75])
TERM = Gaussian() + Concurrent({range(3): 1}, n_components=9)


@pytest.mark.parametrize("settings", [{}, {"grid": GRID}], ids=["in order", "shuffled"])
def test_its_value_is_the_objective_and_its_variable_the_dual(settings, gappy):
    model = FunctionalRegressor(Huber(0.2, 1.5), tol=1e-12, **settings).fit(*gappy)
    program = model.to_cvxpy(*gappy)
    assert_allclose(program.solve("CLARABEL"), model.objective_, rtol=1e-6)
    assert_allclose(program.var_dict["A"].value, model.dual_coef_, atol=1e-3)


@pytest.mark.parametrize(
    ("loss", "names", "settings"),
    [
        (SquaredNorm(), "", {"output_kernel": "identity"}),
        (Huber(0.1), "kappa", {"kernel": TERM}),
        (EpsilonInsensitive(0.1, 2), "epsilon", {}),
        (SquaredNorm() | A / 10 * TotalVariation() | B * Norm(1), "a b", {"grid": GRID}),
        (Norm(1) | Ball(2, A), "a", {"fit_intercept": False}),
        # The intercepts of these move with their parameters.
        (SquaredNorm() | A * Pinball(0.8), "a", {"grid": GRID}),
        (SquaredNorm() | Box(-A, B), "a b", {}),
        (Poisson() | A * Norm(1), "a", {}),
    ],
    ids=repr,
)
def test_new_values_give_the_optimum_of_a_new_fit(loss, names, settings, gappy):
    X, Y = gappy[0], np.abs(gappy[1])
    model = FunctionalRegressor(loss, **settings)
    program = model.to_cvxpy(X, Y)
    assert program.is_dpp()
    assert program.param_dict.keys() - {"intercept_change"} == {"lam", *names.split()}
    assert ("intercept_change" in program.param_dict) != loss.symmetric
    for lam, value in ((0.1, 0.3), (1e-5, 0.05)):
        program.param_dict["lam"].value = lam
        model.set_params(lam=lam)
        for name in names.split():
            program.param_dict[name].value = value
            model.set_params(**{f"loss__{name}": value})
        solved = (
            program.solve("SCS", eps=1e-9)
            if loss.simplify().likelihood
            else program.solve("CLARABEL")
        )
        assert_allclose(solved, model.fit(X, Y).objective_, 1e-5, 2e-8)


def test_curves_with_their_own_locations(gappy, rng):
    model, locations = FunctionalRegressor(Huber(0.1), output_gamma=10), rng.random((12, 7))
    program = model.to_cvxpy(*gappy, locations=locations)
    program.param_dict["kappa"].value = 0.3
    model.set_params(loss__kappa=0.3).fit(*gappy, locations=locations)
    assert_allclose(program.solve("CLARABEL"), model.objective_, rtol=1e-6)


@pytest.mark.parametrize("loss", [Huber(0.1), SquaredNorm() | A * TotalVariation()], ids=repr)
def test_it_prints_names_and_no_tables(loss, gappy):
    program = FunctionalRegressor(loss).to_cvxpy(*gappy)
    assert {"Y", "weights", "Phi_X", "Phi_Theta", "lam"} <= set(re.findall(r"\w+", str(program)))
    assert all(each.name().isidentifier() for each in program.constants() if each.size > 1)
    assert not re.search(r"var\d", str(program))
