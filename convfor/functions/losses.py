"""Named losses, and how an expression becomes a loss: checked, bound, and with its parameters."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from math import inf
from numbers import Real
from typing import Any

import numpy as np

from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.atoms.norms import Ball, Norm, SquaredNorm
from convfor.functions.atoms.shapes import Trend
from convfor.functions.base import ConvexFunction, parameters_in
from convfor.functions.calculus.composition import Mapped
from convfor.functions.calculus.convolution import InfConv
from convfor.functions.calculus.scaled import Scaled
from convfor.functions.calculus.sum import Operation
from convfor.functions.conic import Conic, Expression, cp
from convfor.functions.custom.adapter import UserAtom, user_atoms
from convfor.functions.custom.asking import informed
from convfor.functions.custom.probing import WIDTH, fault, one_curve_form, probe_width
from convfor.functions.cvxpy_solve import solve
from convfor.functions.node import Node
from convfor.functions.notation import Style
from convfor.functions.parameters import Parameter, Scalar, Substitution, Symbolic, checked
from convfor.functions.sites import Sites
from convfor.functions.traits import Traits
from convfor.numerics import Array, check_number


class Loss(ConvexFunction):
    """A name for an expression. Subclass it as a frozen dataclass and define `expression`.

    A named loss equals its expression and gets the same solver. Its fields can be searched, as
    in ``loss__kappa``.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> from convfor import Ball, Loss, Norm, inf
    >>> @dataclass(frozen=True)
    ... class Vapnik(Loss):
    ...     epsilon: float
    ...     def expression(self):
    ...         return Norm(1) | Ball(inf, self.epsilon)
    >>> Vapnik(1)([[0.5], [3.0]])
    array([0., 2.])
    """

    @abstractmethod
    def expression(self) -> ConvexFunction:
        """The formula that the name stands for.

        Examples
        --------
        >>> from convfor import Huber
        >>> Huber(0.5).expression()
        SquaredNorm() | 0.5 * Norm(1)
        """

    def simplify(self) -> Node:
        # Only the built-in losses are cached, as a user's own class need not be frozen.
        built_in = type(self).__module__ == __name__
        return self._simplified if built_in else self.expression().simplify()

    @cached_property
    def _simplified(self) -> Node:
        return self.expression().simplify()

    def _traits(self) -> Traits:
        return self._filled()._traits()

    @property
    def symmetric(self) -> bool:  # type: ignore[override]
        return self._filled().symmetric

    @property
    def _parameters(self) -> tuple[Parameter, ...]:
        return self.simplify()._parameters or super()._parameters

    def _substituted(self, change: Substitution) -> Any:
        if set(self._parameters) <= set(parameters_in(self._fields().values())):
            return super()._substituted(change)
        return self.expression()._substituted(change)  # it has parameters that are no fields

    def conjugate(self) -> ConvexFunction:
        return self.simplify().conjugate()

    def value(self, R: Array, mu: Array) -> Array:
        return self.simplify().value(R, mu)

    def conic(self, R: Expression, mu: Array) -> Conic:
        return self.simplify().conic(R, mu)

    @property
    def has_prox(self) -> bool:
        return self.simplify().has_prox

    def summands(self) -> tuple[ConvexFunction, ...]:
        terms = self.expression().summands()
        return terms if len(terms) > 1 else (self,)

    def _written(self, style: Style) -> str:
        return super()._written(style) if style == "code" else self.expression()._written(style)

    def _within(self, style: Style, binding: int) -> str:
        return repr(self) if style == "code" else self.expression()._within(style, binding)


@dataclass(frozen=True)
class Huber(Loss):
    """½‖·‖² □ κ‖·‖_p: quadratic near zero, growing like κ‖r‖_p far from it.

    Parameters
    ----------
    kappa : float or Parameter
        The threshold κ ≥ 0, in the units of the curves.
    p : float, default=1
        In [1, ∞]. 1 resists bad points, 2 resists bad curves.

    Examples
    --------
    >>> from convfor import Huber
    >>> Huber(1)([[0.5], [3.0]])
    array([0.125, 2.5  ])
    """

    kappa: Scalar
    p: float = 1

    def __post_init__(self) -> None:
        checked(self.kappa, "kappa")
        check_number(self.p, "p", 1, ends="[]")

    def expression(self) -> ConvexFunction:
        return SquaredNorm() | self.kappa * Norm(self.p)


@dataclass(frozen=True)
class EpsilonInsensitive(Loss):
    """½‖·‖² □ ι{‖·‖_p ≤ ε}: half the squared distance to the p-ball of radius ε.

    Parameters
    ----------
    epsilon : float or Parameter
        The radius ε ≥ 0 within which a residual costs nothing, in the units of the curves.
    p : float, default=inf
        In [1, ∞]. ∞ makes single dual coefficients zero, 2 those of whole curves.

    Examples
    --------
    >>> from convfor import EpsilonInsensitive
    >>> EpsilonInsensitive(1)([[0.5], [3.0]])
    array([0., 2.])
    """

    epsilon: Scalar
    p: float = inf

    def __post_init__(self) -> None:
        checked(self.epsilon, "epsilon")
        check_number(self.p, "p", 1, ends="[]")

    def expression(self) -> ConvexFunction:
        return SquaredNorm() | Ball(self.p, radius=self.epsilon)


def usable_loss(loss: object) -> Node:
    """The normal form of a loss, which must be finite everywhere."""
    if not isinstance(loss, ConvexFunction):
        raise TypeError(
            f"loss must be a convex function such as Huber(0.1) or SquaredNorm(), got {loss!r}."
        )
    function = loss.resolved()
    if function.likelihood:
        _check_likelihood(function, loss)
    if not function.finite:
        raise ValueError(
            f"{loss!r} is not a usable loss: it is not finite everywhere, so a large residual "
            "would cost infinity. Convolve it with a finite function, as in SquaredNorm() | (...)."
        )
    return function


def covers_all_curves(f: Node) -> bool:
    """Whether a simplified function is finite everywhere, although its rules cannot tell.

    The domain of a convolution is the sum of those of its terms, and may be everything when none
    of theirs is. It is so if its recession cone holds m + 1 curves that span all others with
    positive weights. Shrinking the argument leaves only that cone, and CVXPY tests those curves.
    """
    if f._parameters:
        return f.with_params(**typical_values(f, 1.0)).finite
    if f.sees_y or f.traits.indicator or not _may_cover(f):
        return False
    degrees = sum(atom.degree for atom in f.atoms() if isinstance(atom, Trend))
    width = held_width(f) or WIDTH + degrees
    curves = np.vstack([np.eye(width), -np.ones(width)])
    shrunk = f.rescaled(1.0, 1e-5 if user_atoms(f) else 1e-30)  # a user's form is not rescaled
    bound = shrunk.bound_to(Sites.even(width, gaps=False))
    R = cp.Variable(curves.shape)
    form = bound.form(R, np.full(curves.shape, 1 / width))
    program = cp.Problem(cp.Minimize(0), [curves == R, *form.constraints])
    return solve(program, accuracy=1e-8).optimal


def _may_cover(f: Node) -> bool:
    """Whether a convolution or a matrix in f could make it finite, although its parts are not."""
    joins = isinstance(f, InfConv) or (isinstance(f, Mapped) and not f.map.onto)
    return joins or any(_may_cover(part) for part in f.children() if not part.traits.finite)


def _check_likelihood(function: Node, loss: ConvexFunction) -> None:
    """Refuse a loss that does anything to its likelihood but multiply and convolve it."""
    terms = function.parts if isinstance(function, InfConv) else [function]
    match [term.unscaled() for term in terms if term.sees_y]:
        case [(_, Likelihood(), 1)]:
            return
    raise ValueError(
        f"{loss!r} is not a usable loss: a likelihood can only be multiplied by a number and "
        "convolved with functions that do not see y, as in Poisson() | 2 * Norm(1). To weigh its "
        "entries, pass sample_weight."
    )


def loss_on(loss: object, sites: Sites, size: float = 1.0) -> Node:
    """A usable loss in normal form, bound to the sites of a table's entries.

    A user's atoms are tried on a few curves of the given size: they must be convex and
    non-negative, and zero at 0 unless they see y.
    """
    function = usable_loss(loss)
    for node in user_atoms(function):
        atom = informed(node.atom, sites, trial=True)
        reason = fault(atom, probe_width(atom, sites.grid_size), size, centred=not node.sees_y)
        if reason:
            raise ValueError(f"{atom!r} cannot be part of a usable loss: {reason}.")
    return function.bound_to(sites)


def live_loss(loss: ConvexFunction, sites: Sites) -> Node:
    """A loss whose conic forms hold each of its parameters as a named ``cp.Parameter``.

    The ``kappa`` or ``epsilon`` of a named loss counts as a parameter. The result is bound to
    the sites, and serves only for `Node.form`, directly or after the rules of the calculus.
    """
    loss = _with_named_thresholds(loss, set(loss.parameters))
    live = {}
    for name, value in loss.parameters.items():
        assert value is not None
        symbol = cp.Parameter(name=name, value=value, nonneg=value > 0, nonpos=value < 0)
        live[name] = Parameter(name, value, symbol=symbol)
    function = loss._substituted(lambda parameter: live[parameter.name]).simplify()
    for node in user_atoms(function):
        if node._parameters:
            raise ValueError(
                f"A Parameter in a field of {node!r} cannot stay live in a CVXPY program. Pass a "
                "number there, or use a cp.Parameter in from_cvxpy."
            )
        atom = informed(node.atom, sites, trial=True)
        form = one_curve_form(atom, probe_width(atom, sites.grid_size))
        if not cp.Problem(cp.Minimize(cp.sum(form.value)), form.constraints).is_dpp():
            raise ValueError(
                f"A cp.Parameter in {atom!r} cannot stay live, as the expression breaks CVXPY's "
                "rules for parameters (DPP). Write p * expression with one parameter p, or pass "
                "its value."
            )
    return function.bound_to(sites)


def _with_named_thresholds(item: Any, taken: set[str]) -> Any:
    """An expression in which each number given as ``kappa`` or ``epsilon`` is a `Parameter`."""
    if not isinstance(item, Loss):
        built_in = isinstance(item, Node) and item.built_in and item.children()
        return item._rebuilt(lambda part: _with_named_thresholds(part, taken)) if built_in else item
    expression = item.expression()
    for field, value in item._fields().items():
        if field in ("kappa", "epsilon") and isinstance(value, Real):
            names = (field if k == 1 else f"{field}_{k}" for k in count(1))
            name = next(name for name in names if name not in taken)
            # A user's formula may need a plain number, to compare it or to take its root.
            with suppress(TypeError):
                named = item._with_fields({field: Parameter(name, float(value))})
                expression = named.expression()
                item = named
                taken.add(name)
    return _with_named_thresholds(expression, taken)


def typical_values(
    loss: ConvexFunction, size: float, sites: Sites | None = None
) -> dict[str, float]:
    """For each blank parameter, the value at which it matters for residuals of this size.

    A radius or a bound is then that size, and a weight makes its term as steep as the gentlest
    term without a blank. So the values follow the unit of Y.
    """
    # Nothing is known about a field of a user's atom, so it is taken to be a threshold.
    guessed = {p.name: size for p in parameters_in(user_atoms(loss._filled())) if p.value is None}
    function = loss.with_params(**guessed)._filled()
    blanks = [name for name, value in loss.parameters.items() if value is None]
    names = [name for name in blanks if name not in guessed]
    function = function.bound_to(sites) if sites and not function.sees_y else function
    terms = list(_terms(function, 1.0))
    slopes = [gain * _steepness(f, gain * size) for f, gain in terms if not f._parameters]
    slope = min((slope for slope in slopes if 0 < slope < inf), default=size)

    wanted: list[tuple[object, float]] = []  # a symbolic number, and its value
    for f, gain in terms:
        if isinstance(f, Scaled) and f._parameters:
            stretch = gain * size if isinstance(f.stretch, Symbolic) else f.stretch
            steepness = gain * _steepness(f.inner, gain * size / stretch) / stretch
            wanted += [(f.stretch, stretch), (f.factor, slope / steepness)]
        else:  # the bounds of a set, or the slopes of its conjugate
            level = slope / gain if f.traits.degree == 1 else gain * size
            fields = f._fields().items()
            wanted += [(item, -level if name == "lower" else level) for name, item in fields]

    # Each pair is a linear equation in the logarithms of the parameters.
    exponents = [np.zeros(len(names))]
    logs = [0.0]
    signs = dict.fromkeys(names, 1.0)
    for number, value in wanted:
        if isinstance(number, Symbolic) and 0 < abs(value) < inf:
            powers = {parameter.name: power for parameter, power in number.powers}
            exponents.append(np.array([powers.get(name, 0) for name in names]))
            logs.append(np.log(abs(value / number.coefficient)))
            if value * number.coefficient < 0:
                signs[min(powers)] = -1.0
    sizes = np.exp(np.linalg.lstsq(np.array(exponents), np.array(logs), rcond=None)[0])
    found = guessed | {name: signs[name] * float(x) for name, x in zip(names, sizes, strict=True)}
    return {name: found[name] for name in blanks}


def _steepness(f: Node, size: float) -> float:
    """The size of the gradient, which by Euler's identity is degree · f(r) / r."""
    return (f.traits.degree or 1) * f.slope(size)


def _terms(f: Node, gain: float) -> Iterator[tuple[Node, float]]:
    """The terms of a normal form, each with the rough size of its argument over the residual's."""
    if isinstance(f, Operation) or (isinstance(f, Mapped) and f._parameters):
        for child in f.children():
            yield from _terms(child, gain * f.map.gain if isinstance(f, Mapped) else gain)
    else:
        yield f, gain


def held_width(f: Node) -> int | None:
    """The number of locations that some part of a function holds values for."""
    if isinstance(f, Mapped) and f.map.width:
        return f.map.width
    if isinstance(f, UserAtom) and probe_width(f.on_trial) != WIDTH:
        return probe_width(f.on_trial)
    return next(filter(None, map(held_width, f.children())), None)
