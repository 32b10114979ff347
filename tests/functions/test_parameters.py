"""Parameters, against the same expressions written in plain numbers."""

import pickle
from dataclasses import FrozenInstanceError, dataclass

import cvxpy as cp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import convfor
from convfor import (
    Ball,
    Box,
    ConvexFunction,
    EpsilonInsensitive,
    FunctionalRegressor,
    Huber,
    Loss,
    Norm,
    Parameter,
    Pinball,
    SquaredNorm,
    TotalVariation,
    Trend,
    from_cvxpy,
    inf,
    load,
)
from convfor.functions.losses import live_loss, typical_values
from convfor.functions.sites import Sites

SQUARE, TV = SquaredNorm(), TotalVariation()
SPELLINGS = [
    lambda a, b: SQUARE | a * TV | b * Norm(1),
    lambda a, b: a * SQUARE + b * Norm(1.5),
    lambda a, b: SQUARE / a | Ball(2, b),
    lambda a, b: a * (Huber(b) | Ball(inf, 2 * b)),
    lambda a, b: SQUARE | Box(-a, b),
    lambda a, b: SQUARE | Box(-a * b, inf) | a / b * Pinball(0.8),
    lambda a, b: EpsilonInsensitive(a, 2) | b * Norm(1) | 3 * Norm(1),
    lambda a, b: (a * Norm(1)).weighted([1, 2, 3, 1, 2]) | Ball(inf, b).of_derivative(),
    lambda a, b: SQUARE | a * Huber(b).of_derivative() | Trend(0),
]
EVERY = pytest.mark.parametrize("spell", SPELLINGS, ids=range(len(SPELLINGS)))
A, B = Parameter("a"), Parameter("b")
CURVE = np.array([0.9, -0.4, 0.1, 1.5, -1.0])


@EVERY
def test_a_parameter_acts_as_its_value(spell):
    loss = spell(A, B).with_params(a=0.3, b=0.2)
    assert loss == spell(0.3, 0.2) != spell(A, B)
    assert hash(loss) == hash(spell(0.3, 0.2))
    assert loss.parameters == {"a": 0.3, "b": 0.2}
    assert spell(A, B).conjugate().with_params(a=0.3, b=0.2) == spell(0.3, 0.2).conjugate()
    assert spell(A, B).symmetric == spell(0.3, 0.2).symmetric


@EVERY
def test_an_expression_with_blanks_is_a_value(spell):
    for f in (spell(A, Parameter("b", 0.2)), spell(A, B).conjugate()):
        assert {eval(repr(f), vars(convfor)), pickle.loads(pickle.dumps(f))} == {f}
        assert "a" in str(f) and "Parameter" not in str(f) + f._repr_latex_()
    assert spell(A, B).conjugate().conjugate() == spell(A, B) != spell(B, A)


@pytest.mark.parametrize("dual", [False, True])
@EVERY
def test_conic_forms_follow_their_parameters(spell, dual):
    f = live_loss(spell(A, B).with_params(a=1, b=1), Sites.even(5))
    r, mu = cp.Variable((1, 5)), np.full((1, 5), 0.2)
    if dual:  # f(r) = sup ⟨a, r⟩ − f*(a)
        form = f.conjugate().simplify().form(r, mu)
        goal = cp.Maximize(cp.sum(r @ CURVE / 5 - form.value))
    else:
        form = f.form(r, mu)
        form.constraints.append(r[0] == CURVE)
        goal = cp.Minimize(cp.sum(form.value))
    program = cp.Problem(goal, form.constraints)
    assert program.is_dpp()
    for a, b in ((0.3, 0.2), (0.05, 0.6)):
        program.param_dict["a"].value = a
        program.param_dict["b"].value = b
        expected = oracle.value(spell(a, b), CURVE, np.ones(5))
        assert_allclose(program.solve("CLARABEL"), expected, atol=1e-6)


@dataclass(frozen=True)
class Rooted(Loss):
    kappa: float

    def expression(self):
        return SQUARE | self.kappa**0.5 * Norm(1) | Ball(2, Parameter("zone", 0.1))


@pytest.mark.parametrize(
    ("loss", "values"),
    [
        (Huber(0.5) + EpsilonInsensitive(0.1), {"kappa": 0.5, "epsilon": 0.1}),
        (Huber(0.5) + 2 * Huber(0, 2), {"kappa": 0.5, "kappa_2": 0}),
        (Huber(Parameter("k", 2)), {"k": 2}),
        (Rooted(4), {"zone": 0.1}),
        (Parameter("c", 2) * from_cvxpy(lambda r, mu: mu @ cp.huber(r)), {"c": 2}),
    ],
)
def test_the_thresholds_of_named_losses_are_live(loss, values):
    conjugate = live_loss(loss, Sites.even(3)).conjugate().simplify()
    form = conjugate.form(cp.Variable((1, 3)), np.full((1, 3), 1 / 3))
    program = cp.Problem(cp.Minimize(cp.sum(form.value)), form.constraints)
    assert program.is_dpp()
    assert {name: symbol.value for name, symbol in program.param_dict.items()} == values


@dataclass(frozen=True)
class Threshold(ConvexFunction):
    limit: float

    def conic(self, R, mu):
        return cp.sum(cp.multiply(mu, cp.huber(R, self.limit)), axis=1)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e4])
@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (SQUARE | A * TV | B * Norm(1), lambda s: {"a": s / 5, "b": s}),
        (Norm(1) | A * Norm(2) | Ball(2, B), lambda s: {"a": 1, "b": s}),
        (Norm(1) + A * SQUARE, lambda s: {"a": 1 / s}),
        (SQUARE | Box(A, 2 * B), lambda s: {"a": -s, "b": s / 2}),
        (Huber(A) | Ball(inf, B).of_derivative(), lambda s: {"a": s, "b": 4 * s}),
        (Huber(Parameter("a", 1)), lambda s: {}),
        (Threshold(A) | Ball(2, B), lambda s: {"a": s, "b": s}),
    ],
)
def test_typical_values_follow_the_unit(loss, expected, unit):
    assert typical_values(loss, unit, Sites.even(5)) == pytest.approx(expected(unit))


def test_a_model_reaches_and_saves_its_parameters(data, tmp_path):
    model = FunctionalRegressor(SQUARE | A * Norm(1) | Box(-B, 2 * B))
    with pytest.raises(ValueError, match="Parameter.'a'. has no value.*FunctionalRegressorCV"):
        model.fit(*data)
    model.set_params(loss__a=0.1, loss__b=0.05).fit(*data)
    assert model.get_params()["loss__a"] == 0.1
    plain = FunctionalRegressor(Huber(0.1) | Box(-0.05, 0.1)).fit(*data)
    assert_allclose(model.predict(data[0]), plain.predict(data[0]))
    model.save(tmp_path / "model")
    assert repr(load(tmp_path / "model").loss) == repr(model.loss)


def test_a_parameter_inside_a_named_loss_is_reached():
    assert Rooted(4).with_params(zone=1) == Huber(2) | Ball(2)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Parameter("lam"), ValueError, "cannot be named"),
        (lambda: Parameter("a__b"), ValueError, "cannot be named"),
        (lambda: Parameter("a", np.nan), ValueError, "value of a"),
        (lambda: Parameter("a", -1) * Norm(1), ValueError, "non-negative"),
        (lambda: -A * Norm(1), ValueError, "non-negative"),
        (lambda: Ball(2, A).with_params(a=-1), ValueError, "radius"),
        (lambda: (SQUARE / A).with_params(a=0), ValueError, "divides"),
        (lambda: (Huber(A) | Ball(2, Parameter("a", 1)))(CURVE), ValueError, "two values"),
        (lambda: Huber(A).with_params(b=1), ValueError, "Invalid parameter 'b'"),
        (lambda: 1 - A, TypeError, "can be multiplied"),
        (lambda: Norm(A), TypeError, "p must be a number"),
        (lambda: setattr(A, "value", 1), FrozenInstanceError, "value"),
    ],
)
def test_bad_parameters_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_the_two_kinds_of_parameter_are_told_apart(data):
    huber = from_cvxpy(lambda r, mu: mu @ cp.huber(r, Parameter("a", 0.1)))
    with pytest.raises(TypeError, match="Inside a CVXPY expression, use a cp.Parameter"):
        FunctionalRegressor(huber).fit(*data)
    with pytest.raises(TypeError, match="convfor's Parameter"):
        cp.Parameter(nonneg=True, value=1.0) * Norm(1)
