"""What the calculus and the solvers ask of a built-in function, with an atom's default answers."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Self

import numpy as np

from convfor.functions.base import ConvexFunction
from convfor.functions.conic import Conic, Expression, Form, Split, cp
from convfor.functions.measure import ROUNDING, agree
from convfor.functions.parameters import Number, Parameter, Symbolic, close
from convfor.functions.sites import Rows, Sites
from convfor.functions.traits import Traits
from convfor.numerics import Array

if TYPE_CHECKING:
    from convfor.functions.atoms.likelihood import Likelihood

ProxMap = Callable[[Array, float], Array]


class Node(ConvexFunction):
    """A node of an expression, as `ConvexFunction.simplify` returns it.

    Named losses are expanded to nodes, and users' atoms are wrapped in one. A subclass states its
    ``traits``, and defines one of `conic` and `form`, and one of `proximal` and `prox_map`.
    A node that still holds a `Parameter` has notation, a conjugate and conic forms, but no values.
    """

    @property
    def traits(self) -> Traits:
        """What the calculus knows of the function. A built-in atom states its traits here."""
        return Traits()

    def _traits(self) -> Traits:
        # What users read, as in `f.finite`. Unlike `traits`, it is that of the normal form, and a
        # solver is asked where the rules cannot tell that the function is finite.
        if not self.built_in:
            return self.traits
        f = self._filled()
        return f.traits if f.traits.finite else f.traits._replace(finite=f._covers_all_curves)

    @property
    def symmetric(self) -> bool:  # type: ignore[override]
        # Every rule of the calculus keeps symmetry, so only the atoms need to be asked.
        f = self._filled() if self.built_in else self
        return all(part.symmetric for part in f.children()) if f.children() else f.traits.symmetric

    @cached_property
    def _covers_all_curves(self) -> bool:
        from convfor.functions.losses import covers_all_curves

        return covers_all_curves(self)

    @cached_property
    def _parameters(self) -> tuple[Parameter, ...]:
        return super()._parameters

    @abstractmethod
    def conjugate(self) -> Node:
        """The convex conjugate, which need not be in normal form."""

    # The tree

    @property
    def built_in(self) -> bool:
        """Whether this node is part of convfor, rather than a user's atom."""
        return type(self).__module__.startswith("convfor.")

    def children(self) -> tuple[Node, ...]:
        """The functions that this one is made of."""
        return ()

    def mapped(self, change: Callable[[Node], Node]) -> Node:
        """A node of the same kind, with ``change`` applied to each of its children."""
        return self

    def atoms(self) -> list[Node]:
        """The leaves of the expression."""
        return [atom for child in self.children() for atom in child.atoms()] or [self]

    @property
    def likelihood(self) -> Likelihood | None:
        """The likelihood in the expression, if there is one."""
        return next(filter(None, (child.likelihood for child in self.children())), None)

    def bound_to(self, sites: Sites) -> Node:
        """The function for tables whose entries lie at these sites."""
        return self.mapped(lambda f: f.bound_to(sites))

    def rows(self, index: Rows) -> Node:
        """The function for some of the rows, which differs if it holds each row's sites."""
        return self.mapped(lambda f: f.rows(index)) if self.located else self

    # The normal form

    def simplify(self) -> Node:
        return self.mapped(lambda f: f.simplify()) if self.built_in else super().simplify()

    def rescaled(self, factor: Number, stretch: Number = 1.0) -> Node:
        """The normal form of factor·f(·/stretch), for a simplified f and positive numbers."""
        from convfor.functions.calculus.scaled import Scaled

        degree = self.traits.degree
        # A homogeneous function turns a stretch into a factor. A parameter has no roots.
        if degree is not None and not (isinstance(stretch, Symbolic) and degree % 1):
            factor = factor / stretch**degree
            stretch = 1.0
        return self if close(factor, 1) and close(stretch, 1) else Scaled(factor, self, stretch)

    def unscaled(self) -> tuple[float, Node, float]:
        """The triple (factor, g, stretch) for which f = factor·g(·/stretch)."""
        return 1.0, self, 1.0

    def merged(self, other: Node) -> Node | None:
        """The sum with another function as one term, if they are like terms."""
        factor, f, stretch = self.unscaled()
        other_factor, g, other_stretch = other.unscaled()
        alike = f.matches(g) and close(stretch, other_stretch)
        return f.rescaled(factor + other_factor, stretch) if alike else None

    def matches(self, other: Node) -> bool:
        """Whether two simplified functions have the same structure, with numbers to 12 digits."""
        return same_fields(self, other)

    # Hints that select closed forms and short cuts. Unlike traits, they depend on the spelling.

    curvature = 0.0  # a, if this node is (a/2)‖·‖²
    bounds: tuple[float, float] | None = None  # if this node is the indicator of a box
    single_precision = False  # the `proximal` of an atom also works on float32
    # The proximal map may make neighbours equal, but never reverses their order, as that of TV.
    fuses = False
    measure_free = False  # f depends on μ only through its gaps, and `prox_map` takes any weights

    @property
    def has_value(self) -> bool:
        """Whether `value` needs no solver."""
        return all(child.has_value for child in self.children())

    @property
    def has_prox(self) -> bool:
        return all(child.has_prox for child in self.children())

    @property
    def sees_y(self) -> bool:
        """Whether some part reads the observed values. Then f need not be zero at 0."""
        return any(child.sees_y for child in self.children())

    @property
    def located(self) -> bool:
        """Whether some part reads the sites of the entries, or their observed values."""
        return any(child.located for child in self.children())

    # For the solvers

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        return self.prox_map(np.broadcast_to(mu, R.shape))(R, step)

    def prox_map(self, mu: Array) -> ProxMap:
        """`proximal` for many calls under one measure, which has the shape of the table.

        The map may prepare what depends on the measure, and start each call from the last.
        """
        return lambda R, step: self.proximal(R, step, mu)

    def conic(self, R: Expression, mu: Array) -> Conic:
        form = self.form(R, mu)
        return form.value, form.constraints

    def form(self, R: Expression, mu: Array) -> Form:
        """`conic`, in a shape from which the solver's `Split` can be read."""
        # The slopes of curves of one point have no measure, and CVXPY < 1.9 has no empty arrays.
        result = self.conic(R, mu) if mu.any() else 0
        value, constraints = result if isinstance(result, tuple) else (result, [])
        if isinstance(value, Real):  # the 0 of an indicator
            value = cp.Constant(np.full(len(mu), float(value)))
        if np.shape(value) != (len(mu),):
            raise ValueError(
                f"conic() of {self!r} gave the shape {np.shape(value)} for {len(mu)} rows. "
                "Return one value for each row, for example with cp.sum(..., axis=1)."
            )
        return Form(R, value, list(constraints))

    def null_space(self, mu: Array) -> list[Array]:
        """Curves q for which f(r + t·q) = f(r) at all r and t, as tables of the shape of ``mu``.

        They need not span all such curves, nor be independent.
        """
        return []

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        """``R`` with the small violations of constraints that a solver leaves taken out.

        ``split`` is the solver's split near ``R``. A function with a closed form needs none.
        """
        return R

    def snapped(self, R: Array, mu: Array, split: Split | None, sizes: Array) -> Array:
        """``R``, with the rows that miss the domain only by rounding moved into it.

        ``sizes`` are those of the numbers from which each row was computed.
        """
        if self.traits.finite or (split is None and not self.has_value):
            return R
        moved = self.into_domain(R, mu, split)
        # Only a thousandth of the usual allowance for rounding, so as to hide no real violation.
        return np.where(agree(moved, R, sizes / 1000)[:, None], moved, R)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        """For each row a factor t ≤ 1 that makes it feasible, and a bound on f(t·r).

        As f is convex and zero at 0, a smaller factor s is feasible too, with
        f(s·r) ≤ (s/t)·f(t·r).
        """
        factor = np.ones(len(R))
        if split is not None and split.cost is not None and not self.has_value:
            return factor, split.cost  # with no closed form, this is as accurate as the solver
        values = self.value(R, mu)
        for shrunk in 1 - np.logspace(-12, 0, 25):
            outside = ~np.isfinite(values)
            if self.traits.finite or not outside.any():
                break
            factor[outside] = shrunk
            values = self.value(factor[:, None] * R, mu)
        return factor, values

    def slope(self, size: float) -> float:
        """The rough size of f's gradient at residuals of this size: a unit for dual variables."""
        from convfor.functions.custom.probing import mean_slope

        return mean_slope(self, size, 2)


class Indicator(Node):
    """0 on a convex set that holds 0, and ∞ elsewhere."""

    @abstractmethod
    def shrinkage(self, R: Array, mu: Array) -> Array:
        """For each row, the largest factor up to 1 that takes it into the set."""

    def value(self, R: Array, mu: Array) -> Array:
        return np.where(self.shrinkage(R, mu) >= 1 - ROUNDING, 0.0, np.inf)

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        return self.proximal(R, 1.0, mu)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        return self.shrinkage(R, mu), np.zeros(len(R))


@dataclass(frozen=True)
class Located(Node):
    """An atom that holds the ``sites`` it is bound to. Until then they are evenly spread."""

    sites: Sites | None = field(default=None, kw_only=True)

    located = True
    needs_line = True

    def bound_to(self, sites: Sites) -> Node:
        if self.needs_line:
            sites.require_line(self)
        bound = copy.copy(self)  # not `replace`, as a user's likelihood may have its own __init__
        vars(bound).update(sites=sites)
        return bound

    def rows(self, index: Rows) -> Node:
        # The sites have been prepared already, so a subclass's own `bound_to` is not called.
        return Located.bound_to(self, self.sites.rows(index)) if self.sites else self

    def _fields(self) -> dict[str, object]:
        return {name: value for name, value in super()._fields().items() if name != "sites"}


class Wrapper(Node):
    """A dataclass around one ``function``, which it keeps as it was written."""

    function: ConvexFunction

    @cached_property
    def inner(self) -> Node:
        """The function as a node."""
        return as_node(self.function)

    def children(self) -> tuple[Node, ...]:
        return (self.inner,)

    def around(self, function: ConvexFunction) -> Self:
        """The rule applied to another function."""
        return self if function is self.function else replace(self, function=function)  # type: ignore[type-var]

    def mapped(self, change: Callable[[Node], Node]) -> Self:
        return self.around(change(self.inner))


def as_node(f: ConvexFunction) -> Node:
    """A node as it is, or the normal form of a named loss or of a user's atom."""
    return f if isinstance(f, Node) else f.simplify()


def same_fields(f: ConvexFunction, g: ConvexFunction) -> bool:
    """Whether two functions are of one class, with fields that match."""
    return type(f) is type(g) and all(map(_same, f._fields().values(), g._fields().values()))


def _same(a: object, b: object) -> bool:
    if isinstance(a, ConvexFunction):
        return isinstance(b, ConvexFunction) and as_node(a).matches(as_node(b))
    if isinstance(a, Real | Symbolic) and isinstance(b, Real | Symbolic):
        return close(a, b)  # type: ignore[arg-type]
    return np.array_equal(np.asarray(a), np.asarray(b))
