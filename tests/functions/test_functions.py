"""Values, conjugates and proximal maps against CVXPY on their definitions; the algebra."""

import pickle
import re
from dataclasses import FrozenInstanceError

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import convfor
from convfor import (
    Ball,
    Box,
    EpsilonInsensitive,
    Huber,
    InfConv,
    Norm,
    Pinball,
    SquaredNorm,
    TotalVariation,
    Trend,
    check_function,
    inf,
)

EXPONENTS = (1, 1.5, 2, 3, inf)
WITH_PROX = [
    SquaredNorm(),
    2.5 * SquaredNorm(),
    Box(-0.2, 0.7),
    Box(0, 0.5),
    Pinball(0.8),
    *(0.6 * Norm(p) for p in EXPONENTS),
    *(Ball(p, 0.4) for p in EXPONENTS),
    *(Huber(0.4, p) for p in EXPONENTS),
    *(EpsilonInsensitive(0.3, p) for p in EXPONENTS),
    3 * Huber(0.2),
    SquaredNorm() | 0.5 * Norm(1) | 0.4 * Norm(2),
    SquaredNorm() | 0.7 * Pinball(0.2) | 0.3 * Norm(2),
    Norm(1) | Ball(inf, 0.3),
    Huber(0.4) | Ball(inf, 0.2),
    Huber(0.4, 2) | Ball(2, 0.2),
    Box(-0.3, 0.6) + Ball(2, 0.35),
    0.3 * Norm(3) + 0.2 * Norm(2) + SquaredNorm(),
]
WITHOUT_PROX = [Huber(0.3) + Norm(3), Huber(0.5) | Ball(3, 0.2), Norm(1) | 0.9 * Norm(3)]
EVERY = pytest.mark.parametrize("f", WITH_PROX + WITHOUT_PROX, ids=repr)


@pytest.fixture
def rows(rng):
    """A small, a middling and a large curve, with even, uneven and partly zero weights."""
    weights = np.vstack([np.ones(6), rng.uniform(0.1, 2, (2, 6))])
    weights[2, 1] = 0
    return rng.normal(size=(3, 6)) * [[0.1], [0.6], [2.0]], weights


@EVERY
def test_value_is_the_definition(f, rows):
    R, W = rows
    assert_allclose(f(R, W), [oracle.value(f, *row) for row in zip(R, W, strict=True)], atol=1e-7)


@EVERY
def test_conjugate_is_the_supremum(f, rows):
    R, W = rows
    expected = [oracle.conjugate(f, *row) for row in zip(R, W, strict=True)]
    assert_allclose(f.conjugate()(R, W), expected, atol=1e-7)


@pytest.mark.parametrize("f", WITH_PROX, ids=repr)
def test_prox_is_the_minimiser(f, rows):
    """By Moreau's identity, the minimiser that CVXPY finds also gives the conjugate's."""
    R, W = rows
    minimisers = R.copy()
    for x, r, w in zip(minimisers, R, W, strict=True):
        x[w > 0] = oracle.prox(f, r, 0.7, w)
    X = f.prox(R, 0.7, W)
    A = f.conjugate().prox(R / 0.7, 1 / 0.7, W)
    assert_allclose(X, minimisers, atol=2e-5)
    assert_allclose((R - 0.7 * A)[W > 0], minimisers[W > 0], atol=2e-5)
    for g, result in ((f, X), (f.conjugate(), A)):
        if g.simplify().has_value:
            assert np.isfinite(g(result, W)).all()


@pytest.mark.parametrize("f", WITHOUT_PROX, ids=repr)
def test_a_missing_prox_says_so(f):
    assert not f.has_prox
    with pytest.raises(NotImplementedError, match="proximal map.*cvxpy"):
        f.prox(np.ones((1, 3)))


@EVERY
def test_functions_are_values(f):
    for twin in (
        f.conjugate().conjugate(),
        eval(repr(f), vars(convfor)),
        pickle.loads(pickle.dumps(f)),
    ):
        assert twin == f
        assert hash(twin) == hash(f)
    assert sum(f == other for other in WITH_PROX + WITHOUT_PROX) == 1


@EVERY
def test_built_in_functions_pass_check_function(f):
    assert check_function(f) is None


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (Huber(0.05, 1.5), InfConv(0.05 * Norm(1.5), SquaredNorm())),
        (Huber(0.05, 1.5).conjugate(), SquaredNorm() + Ball(3, radius=0.05)),
        (EpsilonInsensitive(0.1).conjugate(), 0.1 * Norm(1) + SquaredNorm()),
        ((Norm(1) | Norm(2)) | SquaredNorm(), Norm(2) | (SquaredNorm() | Norm(1))),
        (2 * (3 * Norm(1)), np.float64(6) * Norm(1)),
        (2 * Huber(0.1), 2 * SquaredNorm() | 0.2 * Norm(1)),
        (Huber(0.1) + Huber(0.1), 2 * Huber(0.1)),
        (Norm(1) + Norm(1), Norm(1) * 2),
        (SquaredNorm() | SquaredNorm(), SquaredNorm() / 2),
        (Ball(2, 1) | Ball(2, 2), 7 * Ball(2, 3)),
        (Pinball(0.9).conjugate(), Box(-0.1, 0.9)),
        (EpsilonInsensitive(0, 3), SquaredNorm()),
        (Huber(0), 0 * Norm(5)),
        (Huber(0).conjugate(), Box(0, 0)),
        (Norm(1e7).conjugate().conjugate(), Norm(1e7)),
        (Norm(1.0001).conjugate().conjugate(), Norm(1.0001)),
    ],
    ids=repr,
)
def test_equality_is_by_structure(a, b):
    assert a == b
    assert len({a, b}) == 1


def test_a_solved_value_does_not_depend_on_the_other_rows():
    assert_allclose(
        (Norm(1) | Norm(3))([[1e-9, 2e-9], [1e9, 3e9], [0, 0]]), [1.5e-9, 2e9, 0], rtol=1e-7
    )


def test_notation():
    loss = SquaredNorm() | 0.05 * Norm(1.5)
    assert repr(loss.conjugate()) == "SquaredNorm() + Ball(3, radius=0.05)"
    assert repr(loss + Norm(1)) == "(SquaredNorm() | 0.05 * Norm(1.5)) + Norm(1)"
    assert str(Huber(0.05, 1.5)) == "½‖·‖² □ 0.05·‖·‖_1.5"
    assert r"\square" in Huber(1)._repr_latex_()


def random_spelling(rng, depth):
    """An expression that is rich in terms which merge: cones, boxes, hinges and their like."""
    size = rng.choice([1e-7, 0.3, 2, 3e8])
    if not depth:
        bounds = -rng.choice([0, size, inf]), rng.choice([0, 0.5, inf])
        atoms = [Box(*bounds), Pinball(rng.choice([0, 0.5, 0.9])), Norm(1), Ball(inf, size)]
        atoms += [SquaredNorm(), Trend(rng.integers(2)), TotalVariation()]
        atom = atoms[rng.choice([0, 0, 0, 1, 1, 2, 3, 4, 5, 6])]
        return atom.conjugate() if rng.random() < 0.3 else atom
    f = random_spelling(rng, depth - 1)
    g = random_spelling(rng, rng.integers(depth))
    mapped = [f.weighted([1, 3]), f.of_derivative(), f.of([[1, 2]])][rng.integers(3)]
    return [f | g, f + g, f | g, f + g, size * f, mapped][rng.integers(6)]


def test_the_biconjugate_is_the_function(rng):
    for f in [Box(0, inf) | Pinball(0.9), *(random_spelling(rng, 3) for _ in range(120))]:
        assert f.conjugate().conjugate() == f


def test_latex_is_well_formed(rng):
    assert (2.5e-7 * Norm(1))._repr_latex_() == r"$2.5 \times 10^{-7} \cdot \|\cdot\|_{1}$"
    for _ in range(60):
        f = random_spelling(rng, 2)
        for text in (f._repr_latex_(), f.conjugate()._repr_latex_()):
            assert text.isascii() and text.count("{") == text.count("}")
            # No float in code notation, and no double superscript.
            assert not re.search(r"\de[-+]\d|(?<!\\)inf|\^(.|\{[^{}]*\})\^", text)


def test_functions_are_immutable():
    with pytest.raises(FrozenInstanceError):
        Huber(0.1).kappa = 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Norm(0.5), "p must be at least 1"),
        (lambda: Huber(0.1, p=np.nan), "p must be at least 1"),
        (lambda: Huber(-1), "kappa must be non-negative"),
        (lambda: EpsilonInsensitive(-1), "epsilon must be non-negative"),
        (lambda: Ball(2, -1), "radius"),
        (lambda: Box(0.1, 1), "lower"),
        (lambda: Pinball(1.5), "tau"),
        (lambda: -1 * Norm(1), "factor.*non-negative"),
        (lambda: Norm(1)(np.ones((2, 3)), [1, 1]), "weights has shape"),
        (lambda: Norm(1)(np.ones(2), [1, -1]), "non-negative"),
        (lambda: Norm(1).prox(np.ones(2), step=0), "step must be positive"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("q", [1, 1.0001, 1.01, 1.5, 2, 3, 100, 5000, inf])
@pytest.mark.parametrize("radius", [1e-8, 1, 1e4])
def test_projection_meets_its_optimality_condition(q, radius, rng):
    """X is the projection of r if and only if it is feasible and ⟨r − x, x⟩ = radius·‖r − x‖_p."""
    sizes = [10 ** rng.uniform(-8, 8, shape) * np.ones((20, 15)) for shape in ((20, 15), (20, 1))]
    R = np.vstack([*sizes, radius * np.full((20, 15), 1.3)]) * rng.normal(size=(60, 15))
    W = rng.random(R.shape) * (rng.random(R.shape) > 0.2)
    R[0] = 0
    X = Ball(q, radius).prox(R, weights=W)

    def norm(A, p):
        A = np.abs(A * (W > 0)).astype(np.longdouble)
        top = A.max(axis=1) + 1e-300
        return top if p == inf else top * np.average((A.T / top).T ** p, 1, W) ** (1 / p)

    p = inf if q == 1 else 1 if q == inf else q / (q - 1)
    assert (norm(X, q) <= radius * (1 + 1e-12)).all()
    mismatch = radius * norm(R - X, p) - np.average((R - X) * X, 1, W)
    assert (np.abs(mismatch) <= 1e-12 * radius * norm(R, p) + 1e-290).all()
    inside = norm(R, q) < radius
    assert (X[inside] == R[inside]).all()
