"""The functions that read locations, against CVXPY on their definitions."""

import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import convfor
from convfor import (
    Ball,
    Box,
    FunctionalRegressor,
    Huber,
    Norm,
    Pinball,
    SquaredNorm,
    TotalVariation,
    Trend,
    check_function,
    inf,
)
from convfor.functions import proximal

TV, W = TotalVariation(), [0.5, 2, 1, 3, 0.7, 1.5, 1]
FUNCTIONS = [
    0.3 * TV,
    Trend(0),
    Trend(2),
    Box(0, inf),
    Box(-inf, 0.3),
    SquaredNorm() | (0.05 * TV + 0.2 * Norm(1)),
    0.1 * TV + Box(-0.2, inf) + SquaredNorm(),
    0.1 * TV + 0.3 * Norm(2),
    Huber(0.3) | Trend(1),
    0.2 * TV + Norm(inf),
    Huber(0.4).weighted(W),
    Norm(2).weighted(W),
    (0.2 * TV).weighted(W),
    Trend(1).weighted(W),
    Norm(inf).weighted(W),
    SquaredNorm().of_derivative(),
    Pinball(0.8).of_derivative(),
    Huber(0.5).of_derivative(),
    Box(0, inf).of_derivative(),
    Norm(1) | Ball(inf, 0.5).of_derivative(),
    (0.05 * TV).of_derivative(),
    (0.1 * Norm(2)).of_derivative().of_derivative(),
]
EVERY = pytest.mark.parametrize("f", FUNCTIONS, ids=repr)


@pytest.fixture
def rows(rng):
    """Curves with their own shuffled locations: whole, with gaps, repeats, two points and one."""
    grids = rng.permuted(np.cumsum(rng.uniform(0.1, 0.6, (5, 7)), axis=1), axis=1)
    grids[2, :3] = grids[2, 5]
    weights = rng.uniform(0.2, 2, (5, 7))
    weights[1, [0, 3]] = weights[3, 1:6] = weights[4, :6] = 0
    return rng.normal(size=(5, 7)), weights, grids


@EVERY
def test_value_prox_and_conjugate_are_the_definitions(f, rows):
    for r, w, grid in zip(*rows, strict=True):
        seen = w > 0
        assert_allclose(f(r, w, grid), oracle.value(f, r, w, grid), atol=1e-7)
        x = f.prox(r, 0.7, w, grid)
        assert_allclose(x[seen], oracle.prox(f, r, 0.7, w, grid), atol=2e-5)
        assert (x[~seen] == r[~seen]).all()
        if f.has_prox and f.simplify().has_value and f.conjugate().has_value:
            a = f.conjugate().prox(r / 0.7, 1 / 0.7, w, grid)
            assert_allclose(0.7 * a[seen], (r - x)[seen], atol=2e-5)
            if np.unique(grid).size == grid.size:  # Fenchel–Young
                total = f(x, w, grid) + f.conjugate()(a, w, grid)
                assert_allclose(total, np.average(a * x, weights=w), atol=1e-9)


@EVERY
def test_the_conjugate_passes_check_function(f):
    assert check_function(f) is None


@EVERY
def test_functions_are_values(f):
    for g in (f, f.conjugate()):
        twins = (
            g.conjugate().conjugate(),
            eval(repr(g), vars(convfor)),
            pickle.loads(pickle.dumps(g)),
        )
        assert {*twins} == {g}
        assert str(g) and g._repr_latex_().count("{") == g._repr_latex_().count("}")
    assert sum(f == other for other in FUNCTIONS) == 1


def test_each_curve_may_have_its_own_locations(rows):
    f = (TV + Huber(0.5).weighted(lambda t: 1 + t).of_derivative()) | Trend(1)
    R, weights, grids = rows
    expected = [oracle.value(f, *row) for row in zip(*rows, strict=True)]
    assert_allclose(f(R, weights, np.where(weights > 0, grids, np.nan)), expected, atol=1e-7)


def test_a_weight_may_take_one_location_at_a_time():
    assert Norm(1).weighted(lambda t: 3 if t < 1 else 1)([1, 1], grid=[0, 2]) == 2
    assert Norm(1).weighted(lambda p: p[0] + p[1])([1, 1, 1], grid=[[0, 1], [1, 1], [3, 3]]) == 3


def test_conjugates_are_symbolic():
    assert Norm(1).weighted(W).conjugate() == Ball(inf).weighted(1 / np.array(W))
    assert Box(0, inf).conjugate() == Box(-inf, 0)
    assert Box(-inf, inf) == 0 * Norm(1)
    assert (Trend(0) | Trend(2)) == Trend(2) == 3 * Trend(2)
    assert (TV + TV | 3 * TV) == 2 * TV
    assert str(SquaredNorm() | 2 * TV | Trend(1)) == "½‖·‖² □ 2·TV □ ι{deg ≤ 1}"


@pytest.mark.parametrize("upper", [0, 1, 1e9, 1e15, 1e17, 1e300, inf])
def test_a_far_bound_leaves_the_near_one_exact(upper):
    assert_allclose((SquaredNorm() | Box(-0.1, upper))([-1.0]), 0.405, rtol=1e-14)
    assert_allclose(Box(-0.1, upper).conjugate()([-1.0]), 0.1, rtol=1e-14)
    assert Box(-0.1, upper)([-0.2]) == inf
    assert Box(-0.1, upper) != Box(-0.2, upper)


@pytest.mark.parametrize("bold_rounds", [100, 0])
@pytest.mark.parametrize("step", [1e-4, 0.01, 1])
def test_total_variation_meets_its_optimality_condition(step, bold_rounds, rng, monkeypatch):
    """The running integral of u − r stays within ± step, and touches it at each jump of u."""
    monkeypatch.setattr(proximal, "_BOLD_ROUNDS", bold_rounds)
    R = np.vstack([rng.normal(size=(10, 80)).cumsum(axis=1), rng.integers(3, size=(10, 80))])
    R[0] *= 1e9
    weights = rng.uniform(0.01, 1, R.shape)
    U = TV.prox(R, step, weights)
    running = ((U - R) * weights / weights.sum(axis=1, keepdims=True)).cumsum(axis=1)[1:]
    jumps = np.diff(U[1:])
    assert np.abs(running).max() <= step + 1e-12
    assert_allclose(running[:, -1], 0, atol=1e-12)
    at = np.abs(jumps) > 1e-11
    assert_allclose(running[:, :-1][at], step * np.sign(jumps[at]), atol=1e-12)


@pytest.mark.parametrize(
    "terms",
    [
        (0.3 * Norm(1), SquaredNorm()),
        (Ball(inf, 0.2), Norm(1)),
        (Trend(1), Huber(0.3)),
        (SquaredNorm(), 0.4 * Norm(1), 0.05 * TV + 0.1 * Norm(1), Trend(0)),
        (SquaredNorm(), SquaredNorm(), Box(0, inf).of_derivative()),
    ],
    ids=repr,
)
def test_a_split_is_the_cheapest(terms, rows):
    f, (R, weights, grids) = convfor.InfConv(*terms), rows
    shares = f.split(R, weights, grids)
    assert_allclose(sum(shares), R, atol=1e-14)
    costs = sum(g(share, weights, grids) for g, share in zip(terms, shares, strict=True))
    assert_allclose(costs, [oracle.value(f, *row) for row in zip(*rows, strict=True)], atol=1e-7)


def test_a_split_follows_what_was_written():
    assert len((2 * Huber(1)).weighted([1, 2]).split([1, 5])) == 2
    assert_allclose((Norm(1) + Norm(2)).split([1, 5]), [[1, 5]])
    with pytest.raises(ValueError, match="has no split"):
        (Ball(1) | Ball(2)).split([9, 9])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TV([1, 2, 3], grid=np.eye(3)[:, :2]), "needs locations on a line"),
        (lambda: Trend(1)([1, 2, 3], grid=np.eye(3)[:, :2]), "needs locations on a line"),
        (lambda: Norm(1).of_derivative()([1, 2, 3], grid=np.eye(3)[:, :2]), "on a line"),
        (lambda: TV([1, 2, 3], grid=[0, 1]), "grid has shape"),
        (lambda: TV([1, 2], grid=[0, np.nan]), "grid holds NaN"),
        (lambda: Trend(0.5), "degree must be a non-negative integer"),
        (lambda: Norm(1).weighted([1, 0]), "positive, finite weights"),
        (lambda: Norm(1).weighted(lambda t: t)([1, 2]), "positive, finite weights"),
        (lambda: Norm(1).weighted(2), "one value for each location"),
        (lambda: Norm(1).weighted([1, 2])([1, 2, 3]), "2 values, but the grid has 3"),
        (lambda: Norm(1).weighted([1, 2]).of_derivative()([1, 2]), "Pass a function"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_deep_expression_is_not_exponential():
    """At four times the work for each level, this would never end."""
    f = Norm(1)
    for depth in range(30):
        f = (f + 0.1 * Norm(2)) | (1 + depth) * SquaredNorm()
    assert f.conjugate().conjugate() == f
    assert len(f.simplify().atoms()) == 61
    assert not f.simplify().has_value


@pytest.mark.parametrize("inner", [Norm(3), Pinball(0.3), TV, Norm(1).of_derivative()], ids=repr)
def test_curves_of_one_point_have_no_slopes_to_pay_for(inner, rng):
    X, Y = rng.normal(size=(6, 2)), rng.normal(size=(6, 1))
    settings = {"lam": 0.1, "fit_intercept": False}
    plain = FunctionalRegressor(SquaredNorm(), **settings).fit(X, Y)
    model = FunctionalRegressor(SquaredNorm() + inner.of_derivative(), solver="cvxpy", **settings)
    assert_allclose(model.fit(X, Y).predict(X), plain.predict(X), atol=1e-5)
