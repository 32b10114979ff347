"""What can be learned about a user's atom by trying it on a few curves."""

from __future__ import annotations

import numpy as np

from convfor.functions.base import ConvexFunction, defines
from convfor.functions.conic import Constraints, Expression, Form, cp
from convfor.functions.custom.balance import balanced, upper_variable
from convfor.functions.cvxpy_solve import solve
from convfor.numerics import Array

WIDTH = 6  # of the probes, for an atom that takes it
SHAPE_ERRORS = (ValueError, IndexError)  # of NumPy and CVXPY


def accepts(atom: ConvexFunction, width: int) -> bool:
    """Whether an atom takes curves of so many points."""
    return _failure(atom, width) is None


def _failure(atom: ConvexFunction, width: int) -> Exception | None:
    """The error that an atom raises on two curves of so many points, if any."""
    R = np.zeros((2, width))
    mu = np.full(R.shape, 1 / width)
    try:
        atom.value(R, mu) if defines(atom, "value") else atom.conic(cp.Constant(R), mu)
    except SHAPE_ERRORS as error:
        return error
    return None


def probe_width(atom: ConvexFunction, width: int | None = None) -> int:
    """A number of points that an atom takes.

    It is `WIDTH` if possible. Otherwise it is ``width``, which the atom must then take, or the
    length of one of the atom's own arrays.
    """
    arrays = [v for v in atom.get_params().values() if isinstance(v, (np.ndarray, list, tuple))]
    held = [np.shape(array)[-1] for array in arrays if np.size(array)]
    # An array with a value for each interval is one short.
    for count in [WIDTH, *([width] if width else [n + k for n in held for k in (0, 1)])]:
        if accepts(atom, count):
            return count
    if width is None:
        return WIDTH
    error = _failure(atom, width)
    advice = "It must take any number of curves, one a row"
    if held and width not in held:
        advice = f"If it holds one value for each location, give it {width} of them"
    raise ValueError(
        f"{atom!r:.80} fails on curves of {width} points, two at a time: {error}. {advice}. For a "
        "weight at each location use the method weighted, and at each entry sample_weight."
    ) from error


def probes(width: int) -> Array:
    """A few curves of size 1: flat ones, zigzags and irregular ones, each with both signs."""
    steps = np.arange(width)
    curves = np.array([steps**0, (-1.0) ** steps, np.sin(1 + 2.0 * steps**2), steps == width // 2])
    return np.vstack([curves, -curves])


def one_curve_form(atom: ConvexFunction, width: int) -> Form:
    """The conic form of an atom on one variable curve, with equal weights."""
    return atom.simplify().form(cp.Variable((1, width)), np.full((1, width), 1 / width))


def mean_slope(atom: ConvexFunction, size: float, width: int) -> float:
    """The mean of f(r) / size, over flat and zigzag curves of that size."""
    if not atom.finite:
        return np.inf
    values = atom.value(size * probes(width)[[0, 1, 4, 5]], np.full(width, 1 / width))
    return float(values.mean()) / size or size


def is_symmetric(atom: ConvexFunction) -> bool:
    """Whether a finite atom has the same value at r and at −r, for lopsided curves of all sizes."""
    width = probe_width(atom)
    if not (atom.finite and accepts(atom, width)):
        return False
    curve = np.geomspace(1, 0.003, width) * np.where(np.arange(width) % 3 == 2, -1, 1)
    R = np.geomspace(1e-6, 1e6, 5)[:, None] * curve
    with np.errstate(all="ignore"):
        up, down = atom.value(np.vstack([R, -R]), np.full(width, 1 / width)).reshape(2, -1)
    # A formula such as log cosh errs by the rounding of its largest term.
    finite = np.isfinite(up + down)
    return bool(finite.any()) and np.allclose(up[finite], down[finite], 1e-6, 1e-14)


def is_finite(atom: ConvexFunction, width: int) -> bool:
    """Whether no curve is shown to break a constraint. A value that overflows breaks none."""
    curves = probes(width)
    R = cp.Variable(curves.shape)
    for size in (1, 30, 1e5):
        given = atom.simplify().form(size * R, np.full(curves.shape, 1 / width))
        limits = _binding([*given.constraints, *_domain(given.value)], R)
        form = balanced(Form(given.argument, cp.Constant(0), limits), size)
        program = cp.Problem(cp.Minimize(0), [*form.constraints, curves == R])
        if limits and program.is_dcp() and solve(program, accuracy=1e-8).status == "infeasible":
            return False
    return True


def _domain(value: Expression) -> Constraints:
    """The domain of an expression. Unlike CVXPY's, it lets an even power have a negative base."""
    p = getattr(value, "p", 1)
    count = len(value.domain) - sum(len(arg.domain) for arg in value.args)
    own = [] if getattr(p, "value", p) in range(2, 1024, 2) else value.domain[:count]
    return own + [constraint for arg in value.args for constraint in _domain(arg)]


def _binding(constraints: Constraints, R: Expression) -> Constraints:
    """The constraints that can limit R.

    A constraint ``g <= t`` cannot, if nothing keeps the variable t from growing. Only the domain
    of g is kept of it.
    """
    tops = [upper_variable(c) for c in constraints]
    below = (c if top is None else c.args[0] for c, top in zip(constraints, tops, strict=True))
    held = {R.id} | {variable.id for part in below for variable in part.variables()}
    return [
        kept
        for c, top in zip(constraints, tops, strict=True)
        for kept in ([c] if top is None or top.id in held else _domain(c.args[0]))
    ]


def fault(atom: ConvexFunction, width: int, size: float, centred: bool) -> str | None:
    """Why an atom cannot be part of a loss, if a few curves of about this size show it."""
    unit = size * probes(width)
    mu = np.full(width, 1 / width)
    with np.errstate(all="ignore"):
        tables = np.vstack([0 * unit[:1], unit]), 1e-3 * unit, 30 * unit
        values = np.concatenate([atom.value(R, mu) for R in tables])
        alone = [atom.value(np.vstack([r, r]), mu)[0] for r in tables[0][:2]]
    noise = 1e-8 * np.nan_to_num(values[1:9], posinf=0).max(initial=1)
    if not np.allclose(values[:2], alone, 1e-4, noise, equal_nan=True):
        return (
            "its value for one curve depends on the other curves. A loss is a sum over curves; "
            "add a term that couples them as a penalty of model.primal(X, Y)"
        )
    if centred and not abs(values[0]) <= noise:
        return f"it is {values[0]:g}, not zero, at 0. Subtract that value"
    if (values < -noise).any():
        return "it takes negative values. Shift it so that its minimum lies at 0"
    if atom.finite and not np.isfinite(values).all() and not is_finite(atom, width):
        return "it is not finite everywhere. Set finite = False on it and convolve it"
    if not is_convex(atom, width, size):
        return (
            "it is not convex, or CVXPY's rules (DCP) cannot tell that it is, so no fit could be "
            "certified. To ignore gross outliers, let FunctionalRegressorCV mask them"
        )
    return None


def is_convex(atom: ConvexFunction, width: int, size: float = 1.0) -> bool:
    """Whether no test shows that an atom is not convex.

    An atom with no `value` must obey CVXPY's rules (DCP). A `value` must lie below its chords, and
    a `proximal` must be firmly non-expansive, on pairs of curves of every size.
    """
    unit = size * probes(width)
    mu = np.full(width, 1 / width)
    if not defines(atom, "value"):
        form = one_curve_form(atom, width)
        if not (form.value.is_convex() and all(each.is_dcp() for each in form.constraints)):
            return False
    rays = np.geomspace(1e-8, 1e8, 161)[:, None, None] * unit
    A = np.concatenate([rays[:-1], rays[:-10], rays, rays[::4]]).reshape(-1, len(mu))
    B = np.concatenate([rays[1:], rays[10:], np.roll(rays, 1, axis=1), 0 * rays[::4]])
    B = B.reshape(A.shape)
    with np.errstate(all="ignore"):
        if defines(atom, "value"):
            a, b, middle = (atom.value(R, mu) for R in (A, B, (A + B) / 2))
            # A formula such as log cosh errs by the rounding of its largest term.
            noise = 1e-9 * (a + b) + 1e-12 * atom.value(unit, mu).clip(1, 1e6 * size**2 + 1).max()
            if (middle > (a + b) / 2 + noise).any():
                return False
        if not defines(atom, "proximal"):
            return True
        # The map P of a convex function has ‖Pa − Pb‖² ≤ ⟨Pa − Pb, a − b⟩.
        moved = atom.proximal(A.copy(), 1.0, mu) - atom.proximal(B.copy(), 1.0, mu)
        excess = ((moved - (A - B)) * moved).mean(axis=1)
        return not (excess > 1e-2 * ((A - B) ** 2).mean(axis=1) + 1e-10 * size**2).any()
