"""A user's conic form, rewritten so that a solver sees numbers of order one in any unit of Y."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convfor.functions.conic import Expression, Form, cp
from convfor.numerics import Array


def balanced(form: Form, size: float) -> Form:
    """The same form, for an argument whose entries are about as large as ``size``.

    CVXPY gives each nonlinear atom a variable of its own, and writes a square as a cone around
    the constant 1. So every homogeneous atom a(x) becomes sᵏ·a(x/s), where s is the size of x on
    a trial curve. The form's own variables are as large as what they bound, or as its argument.
    """
    done = {id(form.argument): (form.argument, size * _trial(form.argument))}

    def rewritten(node: Expression) -> tuple[Expression, Array]:
        """A node in its new form, and its value on the trial curve. Each is rewritten once."""
        if id(node) not in done:
            done[id(node)] = rewrite(node)
        return done[id(node)]

    def rewrite(node: Expression) -> tuple[Expression, Array]:
        if isinstance(node, cp.Variable):
            return _sized(node, size)
        if not node.args:
            return node, node.value
        args, values = zip(*map(rewritten, node.args), strict=True)
        value = node.numeric(list(values))
        if node.is_atom_affine():
            return node.copy(list(args)), value
        s = _largest([v for v, arg in zip(values, args, strict=True) if arg.variables()] or values)
        if type(node) is type(cp.huber(0)):
            return s**2 * cp.huber(args[0] / s, node.M / s), value
        if isinstance(node, (cp.quad_over_lin, cp.QuadForm)) and args[1].is_constant():
            return s**2 * node.copy([args[0] / s, args[1]]), value
        k = _degree(node)
        if k is not None:
            return s**k * node.copy([arg / s for arg in args]), value
        return node.copy(list(args)), value

    def constraint(given: cp.Constraint) -> cp.Constraint:
        top = upper_variable(given)
        if top is not None and id(top) not in done:
            done[id(top)] = _sized(top, _largest([rewritten(given.args[0])[1]]))
        args, values = zip(*map(rewritten, given.args), strict=True)
        return given.copy([arg / _largest(values) for arg in args])  # a cone allows any scale

    with np.errstate(all="ignore"):
        constraints = [constraint(each) for each in form.constraints]
        return Form(form.argument, rewritten(form.value)[0], constraints)


def upper_variable(constraint: cp.Constraint) -> Expression | None:
    """The t of a constraint ``... <= t``, if it is a variable."""
    bounds = isinstance(constraint, cp.constraints.Inequality)
    return constraint.args[1] if bounds and isinstance(constraint.args[1], cp.Variable) else None


def _sized(variable: Expression, size: float) -> tuple[Expression, Array]:
    """A variable times a size, and its trial value. One with bounds of its own is not scaled."""
    size = size if variable.attributes["bounds"] is None else 1.0
    return size * variable, size * _trial(variable)


def _degree(atom: Expression) -> float | None:
    """The k for which a(t·x) = tᵏ·a(x), if the atom has one."""
    args = [np.full(arg.shape, 1.5 + k) for k, arg in enumerate(atom.args)]
    one, two, four = (np.max(atom.numeric([t * arg for arg in args])) for t in (1, 2, 4))
    return float(np.log2(two / one)) if np.isclose(two / one, four / two, 1e-12, 0) else None


def _trial(node: Expression) -> Array:
    """Irregular values of order one, in the shape of a node."""
    return np.sin(1 + 2.0 * np.arange(node.size) ** 2).reshape(node.shape)


def _largest(values: Sequence[Array]) -> float:
    """The largest finite size among some values, or 1 if all are zero."""
    top = max(float(np.abs(np.nan_to_num(value, posinf=0, neginf=0)).max()) for value in values)
    return top if top > 0 else 1.0
