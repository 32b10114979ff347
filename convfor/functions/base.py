"""The base class of all convex functions."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..numerics import Array, check_number
from .conic import Form, evaluate
from .measure import under_measure
from .notation import Style, number

PROBES = np.array([[1.0, 1.0], [-1.0, -1.0], [1.0, -1.0], [-1.0, 1.0]])  # short curves of size 1


class ConvexFunction(ABC):
    """A closed convex function of a curve, under a probability measure μ on its locations.

    Functions are immutable values that compare by structure. ``f | g`` is their infimal
    convolution, ``f + g`` their sum and ``c * f`` a multiple.

    A new atom must define one method, `conic`. It may add `value` for speed, `proximal` for the
    fast solvers, and `conjugate` if that has a closed form. These methods receive ``R`` with one
    curve a row, and ``mu``, which broadcasts against it and sums to 1 along each row. ``R`` is
    zero wherever ``mu`` is. Test a new atom with `check_function`.

    Attributes
    ----------
    finite : bool
        f is finite everywhere. Set it to False on an atom that has constraints.
    separable : bool
        f(r) = ∫ φ(r(θ)) dμ(θ) for a scalar function φ.
    radial : bool
        f depends on r through ‖r‖₂ alone.
    degree : float or None
        The k for which f(t·r) = tᵏ·f(r) for all t > 0.
    quantile : float or None
        The quantile that f estimates as a loss, if it is a quantile loss.
    """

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

    __array_ufunc__ = None  # NumPy scalars then leave `c * f` to __rmul__

    def __init_subclass__(cls) -> None:
        # @dataclass writes its own versions of these unless the class itself holds them.
        for name in ("__eq__", "__hash__", "__repr__"):
            setattr(cls, name, getattr(cls, name))

    # What users call

    def __call__(self, R: ArrayLike, weights: ArrayLike | None = None) -> Array:
        """The value at each row of ``R``.

        Parameters
        ----------
        R : array-like of shape (n, m) or (m,)
            One curve a row.
        weights : array-like of shape (m,) or (n, m), optional
            The measure μ, normalised by row. Uniform by default.

        Returns
        -------
        ndarray of shape (n,), or a scalar for one curve
        """
        rows, mu = under_measure(R, weights)
        values = self.simplify().value(rows, mu)
        return values if np.ndim(R) == 2 else values[0]

    def prox(self, R: ArrayLike, step: float = 1, weights: ArrayLike | None = None) -> Array:
        """The proximal map of each row, argmin_u step·f(u) + ½‖u − r‖², under μ.

        Parameters
        ----------
        R : array-like of shape (n, m) or (m,)
            One curve a row. Entries of zero weight are returned as they are.
        step : float, default=1
            A positive step.
        weights : array-like of shape (m,) or (n, m), optional
            The measure μ, normalised by row. Uniform by default.

        Returns
        -------
        ndarray of the shape of ``R``

        Raises
        ------
        NotImplementedError
            If no proximal map is known for this function.
        """
        check_number(step, "step", ends="()")
        rows, mu = under_measure(R, weights)
        result = self.simplify().proximal(rows, float(step), mu)
        return np.where(mu > 0, result, np.asarray(R, dtype=float)).reshape(np.shape(R))

    def conjugate(self) -> ConvexFunction:
        """The convex conjugate, f*(a) = sup_r ⟨a, r⟩ − f(r), under μ."""
        from .conjugate import Conjugate

        return Conjugate(self)

    def __or__(self, other: ConvexFunction) -> ConvexFunction:
        from .calculus import InfConv

        return InfConv(self, other) if isinstance(other, ConvexFunction) else NotImplemented

    def __add__(self, other: ConvexFunction) -> ConvexFunction:
        from .calculus import Sum

        return Sum(self, other) if isinstance(other, ConvexFunction) else NotImplemented

    def __mul__(self, factor: float) -> ConvexFunction:
        from .scaled import Scaled

        return Scaled(factor, self) if isinstance(factor, Real) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> ConvexFunction:
        check_number(divisor, "The divisor of a function", ends="()")
        return self * (1 / divisor)

    # What an atom defines

    @abstractmethod
    def conic(self, R: Any, mu: Array) -> Any:
        """The value at each row as a CVXPY expression, or a pair (expression, constraints).

        ``R`` is a CVXPY expression of shape (n, m), and ``mu`` an array of the same shape.
        """

    def value(self, R: Array, mu: Array) -> Array:
        """The value at each row, in NumPy. By default CVXPY evaluates `conic`."""
        return evaluate(self, R, mu)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        """The proximal map of each row, in NumPy. It must leave ``R`` as it is."""
        raise NotImplementedError(
            f"{self!r} has no known proximal map. Fit it with solver='cvxpy' or 'auto'."
        )

    @property
    def has_prox(self) -> bool:
        """Whether `prox` is available."""
        return type(self).proximal is not ConvexFunction.proximal

    # Rewriting

    def simplify(self) -> ConvexFunction:
        """The normal form: names expanded, `|` and `+` flattened, scalars folded."""
        return self

    def rescaled(self, factor: float, stretch: float = 1.0) -> ConvexFunction:
        """The normal form of factor·f(·/stretch), for a simplified f and positive numbers."""
        from .scaled import Scaled

        if self.degree is not None:
            factor, stretch = factor / stretch**self.degree, 1.0
        return self if close(factor, 1) and close(stretch, 1) else Scaled(factor, self, stretch)

    def unscaled(self) -> tuple[float, ConvexFunction, float]:
        """The triple (factor, g, stretch) for which f = factor·g(·/stretch)."""
        return 1.0, self, 1.0

    def merged(self, other: ConvexFunction) -> ConvexFunction | None:
        """F + other as one term, if they are like terms."""
        (a, f, s), (b, g, t) = self.unscaled(), other.unscaled()
        return f.rescaled(a + b, s) if f.matches(g) and close(s, t) else None

    def atoms(self) -> list[ConvexFunction]:
        """The leaves of the expression."""
        return [self]

    def rows(self, index: Any) -> ConvexFunction:
        """The function for some of the rows, which differs if it holds each row's locations."""
        return self

    # Support for the exact solver

    def form(self, R: Any, mu: Array) -> Form:
        """`conic`, in a shape from which `upper_bound` can read the solver's splits."""
        result = self.conic(R, mu)
        value, constraints = result if isinstance(result, tuple) else (result, [])
        if isinstance(value, Real):  # the 0 of an indicator
            value = float(value) + 0 * R[:, 0]
        if value.shape != (len(mu),):
            raise ValueError(
                f"conic() of {self!r} gave the shape {value.shape} for {len(mu)} rows. "
                "Return one value for each row, for example with cp.sum(..., axis=1)."
            )
        return Form(R, value, list(constraints))

    def into_domain(self, R: Array, mu: Array) -> Array:
        """``R`` with the small violations of constraints that a solver leaves taken out."""
        return R

    def upper_bound(self, R: Array, mu: Array, form: Form) -> tuple[Array, Array]:
        """For each row a factor t ≤ 1 that makes it feasible, and a bound on f(t·r).

        ``form`` is a solved conic form of f near ``R``. As f is convex and zero at 0, a smaller
        factor s is feasible too, with f(s·r) ≤ (s/t)·f(t·r).
        """
        factor, values = np.ones(len(R)), self.value(R, mu)
        for shrunk in 1 - np.logspace(-12, 0, 25):
            outside = ~np.isfinite(values)
            if not outside.any():
                break
            factor[outside] = shrunk
            values = self.value(factor[:, None] * R, mu)
        return factor, values

    def slope(self, size: float) -> float:
        """The rough size of f's gradient at residuals of this size: a unit for dual variables."""
        if not self.finite:
            return math.inf
        values = self.value(size * PROBES, np.full(2, 0.5))
        return float(values.mean()) / size or size

    # Value semantics

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The fields of the function, which a search reaches as ``loss__<field>``."""
        if dataclasses.is_dataclass(self):
            return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return dict(vars(self))

    def matches(self, other: ConvexFunction) -> bool:
        """Whether two simplified functions have the same structure, with numbers to 12 digits."""
        return type(self) is type(other) and all(
            map(_same, self.get_params().values(), other.get_params().values())
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ConvexFunction):
            return NotImplemented
        return self.simplify().matches(other.simplify())

    def __hash__(self) -> int:
        # Numbers compare with a tolerance, so they cannot take part.
        return hash(frozenset(type(atom).__name__ for atom in self.simplify().atoms()))

    def __sklearn_clone__(self) -> ConvexFunction:
        return self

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
    if isinstance(a, ConvexFunction):
        return isinstance(b, ConvexFunction) and a.matches(b)
    if isinstance(a, Real) and isinstance(b, Real):
        return close(float(a), float(b))
    return bool(np.array_equal(a, b))
