"""What the calculus and the solvers ask of every node of an expression, with an atom's answers."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC
from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..numerics import Array
from .conic import Form, Split
from .measure import agree
from .notation import Style, number

if TYPE_CHECKING:
    from .base import ConvexFunction
    from .sites import Sites

ProxMap = Callable[[Array, float], Array]


class Node(ABC):  # noqa: B024
    """The inner side of `ConvexFunction`, which is its only direct subclass."""

    # Traits. They describe a simplified function, and the rules of the calculus read only these.
    finite = True
    separable = False
    radial = False
    degree: float | None = None
    quantile: float | None = None
    indicator = False  # takes only the values 0 and ∞
    curvature = 0.0  # a, if f = (a/2)‖·‖²
    bounds: tuple[float, float] | None = None  # if f is the indicator of a box
    round_radius: float | None = None  # if f is the indicator of a ball of the 2-norm
    has_value = True  # `value` needs no solver
    single_precision = False  # `proximal` also works on float32
    located = False  # some part of f reads the locations
    fuses = False  # f is a total variation: its proximal map joins neighbours, and never swaps them
    measure_free = False  # f reads of μ only where it is positive, and `prox_map` takes any weights
    skips_gaps = False  # a user's atom that is known not to read the entries at gaps

    __array_ufunc__ = None  # NumPy scalars then leave `c * f` to __rmul__

    def __init_subclass__(cls) -> None:
        # @dataclass writes its own versions of these unless the class itself holds them.
        for name in ("__eq__", "__hash__", "__repr__"):
            setattr(cls, name, getattr(cls, name))

    @property
    def _self(self) -> ConvexFunction:
        return cast("ConvexFunction", self)

    @property
    def built_in(self) -> bool:
        """Whether this node is convfor's own, and no user's atom."""
        return type(self).__module__.startswith("convfor.")

    @property
    def homogeneity(self) -> float | None:
        """The trait `degree`, also for a class that has a field of that name."""
        return self.degree

    @property
    def solid(self) -> bool:
        """Whether f is known to be finite around 0, so that any curve shrinks into its domain."""
        return self.finite

    def defines(self, method: str) -> bool:
        """Whether the class has its own version of a method."""
        from .base import ConvexFunction

        return getattr(type(self), method) is not getattr(ConvexFunction, method)

    # Rewriting

    def simplify(self) -> ConvexFunction:
        """The normal form: names expanded, `|` and `+` flattened, scalars folded.

        Examples
        --------
        >>> from convfor import Huber, Norm
        >>> (2 * Huber(0.5) | 3 * Norm(1)).simplify()
        2 * SquaredNorm() | Norm(1)
        """
        return self._self

    def rescaled(self, factor: float, stretch: float = 1.0) -> ConvexFunction:
        """The normal form of factor·f(·/stretch), for a simplified f and positive numbers."""
        from .calculus.scaled import Scaled

        f = self._self
        if self.homogeneity is not None:
            factor, stretch = factor / stretch**self.homogeneity, 1.0
        return f if close(factor, 1) and close(stretch, 1) else Scaled(factor, f, stretch)

    def unscaled(self) -> tuple[float, ConvexFunction, float]:
        """The triple (factor, g, stretch) for which f = factor·g(·/stretch)."""
        return 1.0, self._self, 1.0

    def merged(self, other: ConvexFunction) -> ConvexFunction | None:
        """F + other as one term, if they are like terms."""
        (a, f, s), (b, g, t) = self.unscaled(), other.unscaled()
        return f.rescaled(a + b, s) if f.matches(g) and close(s, t) else None

    def atoms(self) -> list[ConvexFunction]:
        """The leaves of the expression."""
        return [atom for child in self.children() for atom in child.atoms()] or [self._self]

    def summands(self) -> tuple[ConvexFunction, ...]:
        """The terms among which `split` shares a curve, as they were written.

        Examples
        --------
        >>> from convfor import Huber, Trend
        >>> (Huber(0.5) | Trend(1)).summands()
        (Huber(kappa=0.5, p=1), Trend(1))
        """
        return (self._self,)

    def mapped(self, change: Callable[[ConvexFunction], ConvexFunction]) -> ConvexFunction:
        """The same node, with ``change`` applied to each of its children."""
        return self._self

    def bound_to(self, sites: Sites) -> ConvexFunction:
        """A simplified function, for tables whose entries lie at these sites."""
        from .custom.adapter import Custom

        if not self.built_in:
            return Custom.of(self._self, sites)
        return self.mapped(lambda f: f.bound_to(sites))

    def rows(self, index: Any) -> ConvexFunction:
        """The function for some of the rows, which differs if it holds each row's locations."""
        return self.mapped(lambda f: f.rows(index)) if self.located else self._self

    def children(self) -> tuple[ConvexFunction, ...]:
        """The functions that this one is made of."""
        return ()

    # Support for the solvers

    def prox_map(self, mu: Array) -> ProxMap:
        """`proximal` for many calls under one measure, which has the shape of the table.

        The map may prepare what depends on the measure, and start each call from the last.
        """
        return lambda R, step: self._self.proximal(R, step, mu)

    def forgiven(self, mu: Array) -> list[Array]:
        """Curves q for which f(r + t·q) = f(r), as tables of the shape of ``mu``."""
        return []

    def without_prox(self) -> NotImplementedError:
        """The error for a proximal map that is not known."""
        return NotImplementedError(
            f"{self!r} has no known proximal map. A fit needs none, with solver='auto' or 'cvxpy', "
            "and the second part of (SquaredNorm() / step | f).split(R) is that map."
        )

    def shares(self, R: Array, mu: Array) -> list[Array]:
        """The cheapest split of each row among the terms of a convolution."""
        return [R]

    def form(self, R: Any, mu: Array) -> Form:
        """`conic`, in a shape from which the solver's `Split` can be read."""
        # The slopes of curves of one point have no measure, and CVXPY < 1.9 has no empty arrays.
        result = self._self.conic(R, mu) if mu.any() else 0
        value, constraints = result if isinstance(result, tuple) else (result, [])
        if isinstance(value, Real):  # the 0 of an indicator
            value = float(value) + 0 * R[:, 0]
        if value.shape != (len(mu),):
            raise ValueError(
                f"conic() of {self!r} gave the shape {value.shape} for {len(mu)} rows. "
                "Return one value for each row, for example with cp.sum(..., axis=1)."
            )
        return Form(R, value, list(constraints))

    def into_domain(self, R: Array, mu: Array, split: Split | None) -> Array:
        """``R`` with the small violations of constraints that a solver leaves taken out.

        ``split`` is the solver's work near ``R``. A function with a closed form needs none.
        """
        return R

    def snapped(self, R: Array, mu: Array, split: Split | None, sizes: Array) -> Array:
        """``R``, moved into the domain where it is off by the rounding of numbers so large."""
        if self.finite or (split is None and not self.has_value):
            return R
        moved = self.into_domain(R, mu, split)
        return np.where(agree(moved, R, sizes)[:, None], moved, R)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        """For each row a factor t ≤ 1 that makes it feasible, and a bound on f(t·r).

        As f is convex and zero at 0, a smaller factor s is feasible too, with
        f(s·r) ≤ (s/t)·f(t·r).
        """
        factor, values = np.ones(len(R)), self._self.value(R, mu)
        for shrunk in () if self.finite else 1 - np.logspace(-12, 0, 25):
            outside = ~np.isfinite(values)
            if not outside.any():
                break
            factor[outside] = shrunk
            values = self._self.value(factor[:, None] * R, mu)
        return factor, values

    def slope(self, size: float) -> float:
        """The rough size of f's gradient at residuals of this size: a unit for dual variables."""
        from .custom.probing import mean_slope, probe_width

        return mean_slope(self._self, size, 2 if self.built_in else probe_width(self._self))

    # Value semantics

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The fields of the function, which a search reaches as ``loss__<field>``.

        Examples
        --------
        >>> from convfor import Huber
        >>> Huber(0.5).get_params()
        {'kappa': 0.5, 'p': 1}
        """
        if dataclasses.is_dataclass(self):
            return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return dict(vars(self))

    def matches(self, other: ConvexFunction) -> bool:
        """Whether two simplified functions have the same structure, with numbers to 12 digits."""
        return type(self) is type(other) and all(
            map(_same, self.get_params().values(), other.get_params().values())
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Node):
            return NotImplemented
        return self.simplify().matches(other.simplify())

    def __hash__(self) -> int:
        # Numbers compare with a tolerance, so they cannot take part.
        return hash(frozenset(type(atom).__name__ for atom in self.simplify().atoms()))

    def __sklearn_clone__(self) -> ConvexFunction:
        return self._self

    # Notation

    def written(self, style: Style) -> str:
        """The function as code, as plain mathematics or as LaTeX."""
        fields = ", ".join(
            f"{name}={number(value) if isinstance(value, Real) else repr(value)}"
            for name, value in self.get_params().items()
        )
        code = f"{type(self).__name__}({fields})"
        return r"\texttt{" + code.replace("_", r"\_") + "}" if style == "latex" else code

    def operand(self, style: Style) -> str:
        """`written`, in brackets if it needs them inside a larger expression."""
        return self.written(style)

    def receiver(self, style: Style) -> str:
        """`written`, in brackets if it needs them before a method or an argument."""
        return self.operand(style)

    def __repr__(self) -> str:
        return self.written("code")

    def __str__(self) -> str:
        return self.written("text")

    def _repr_latex_(self) -> str:
        return f"${self.written('latex')}$"


def close(a: float, b: float) -> bool:
    """Whether two numbers agree to 12 digits."""
    return math.isclose(a, b, rel_tol=1e-12)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Node):
        return isinstance(b, Node) and a.matches(b._self)
    if isinstance(a, Real) and isinstance(b, Real):
        return close(float(a), float(b))
    return bool(np.array_equal(a, b))
