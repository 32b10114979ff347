"""The base class of all convex functions: what users call, and what an atom defines."""

from __future__ import annotations

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from convfor.functions.conic import Conic, Expression
from convfor.functions.measure import under_measure
from convfor.functions.notation import RECEIVER, Style, number, verbatim
from convfor.functions.parameters import Number, Parameter, Substitution, Symbolic, checked, valued
from convfor.functions.proximal import prox_by_gradient
from convfor.functions.sites import in_order
from convfor.functions.traits import Trait, Traits
from convfor.numerics import Array, check_number

if TYPE_CHECKING:
    from convfor.functions.node import Node


class ConvexFunction(ABC):
    """A closed convex function of a curve, under a probability measure μ on its locations.

    Functions are immutable values that compare by structure. ``f | g`` is their infimal
    convolution, ``f + g`` their sum and ``c * f`` a multiple.

    A new atom must define one method, `conic`. It may add `value` for speed, `proximal` or
    `gradient` for the fast solvers, and `conjugate` if that has a closed form. These methods
    receive ``R`` with one curve a row, in order of location, and ``mu``, which broadcasts against
    it and sums to 1 along each row. ``mu`` is zero at a gap. There `conic` gets a free variable,
    which is minimised out, and the other methods get a zero. A method with a further parameter
    named ``y`` or ``theta`` gets the observed values or their locations, in the shape of ``R``.
    Test a new atom with `check_function`.

    Attributes
    ----------
    finite : bool
        f is finite everywhere. Set it to False on an atom that has constraints.
    separable : bool
        f(r) = ∫ φ(r(θ)) dμ(θ) for a scalar function φ.
    radial : bool
        f depends on r through ‖r‖₂ alone.
    symmetric : bool
        f(−r) = f(r).
    degree : float or None
        The k for which f(t·r) = tᵏ·f(r) for all t > 0.
    quantile : float or None
        The quantile that f estimates as a loss, if it is a quantile loss.

    Examples
    --------
    >>> import cvxpy as cp
    >>> from convfor import ConvexFunction
    >>> class Quartic(ConvexFunction):
    ...     def conic(self, R, mu):
    ...         return cp.sum(cp.multiply(mu / 4, R**4), axis=1)
    ...     def gradient(self, R, mu):
    ...         return R**3
    >>> float(Quartic()([0, 2])), Quartic().prox([2, 10]).round(9)
    (2.0, array([1., 2.]))
    """

    finite = Trait[bool]()
    separable = Trait[bool]()
    radial = Trait[bool]()
    symmetric = Trait[bool]()
    degree = Trait[float | None]()
    quantile = Trait[float | None]()

    _binding = RECEIVER
    __array_ufunc__ = None  # NumPy scalars then leave `c * f` to __rmul__

    def __init_subclass__(cls) -> None:
        # @dataclass writes its own versions of these unless the class itself holds them.
        for name in ("__eq__", "__hash__", "__repr__"):
            setattr(cls, name, getattr(cls, name))

    def _traits(self) -> Traits:
        """The source of the attributes above, unless a user's atom has set them itself."""
        return Traits()

    # What users call

    def __call__(
        self,
        R: ArrayLike,
        weights: ArrayLike | None = None,
        grid: ArrayLike | None = None,
        y: ArrayLike | None = None,
    ) -> Array:
        """The value at each row of ``R``: an array of shape (n,), or a scalar for one curve.

        Parameters
        ----------
        R : array-like of shape (n, m) or (m,)
            One curve a row.
        weights : array-like of shape (m,) or (n, m), optional
            The measure μ, normalised by row. Uniform by default. A weight of zero marks a gap.
        grid : array-like of shape (m,), (m, d), (n, m) or (n, m, d), optional
            The location of each column or entry, in any order. Evenly over [0, 1] by default.
        y : array-like of the shape of ``R``, optional
            The observed values, for a function that sees them. ``R`` is then y − f.

        Examples
        --------
        >>> from convfor import Norm
        >>> Norm(1)([[1, -3], [0, 8]], weights=[3, 1])
        array([1.5, 2. ])
        """
        rows, mu, sites, _ = in_order(*under_measure(R, weights), grid, y)
        values = self.resolved().bound_to(sites).value(rows, mu)
        return values if np.ndim(R) == 2 else values[0]

    def prox(
        self,
        R: ArrayLike,
        step: float = 1,
        weights: ArrayLike | None = None,
        grid: ArrayLike | None = None,
        y: ArrayLike | None = None,
    ) -> Array:
        """The proximal map of each row, argmin_u step·f(u) + ½‖u − r‖², under μ.

        Parameters
        ----------
        R, weights, grid, y : array-like
            As in calling the function. Entries of zero weight are returned as they are.
        step : float, default=1
            A positive step.

        Raises
        ------
        NotImplementedError
            If no rule gives the map of a function that reads no locations. The second part of
            ``(SquaredNorm() / step | f).split(R)`` is the same map, for any f.

        Examples
        --------
        >>> from convfor import Norm
        >>> Norm(1).prox([0.5, -3], step=1)
        array([ 0., -2.])
        """
        from convfor.functions.atoms.norms import SquaredNorm
        from convfor.functions.calculus.convolution import InfConv

        check_number(step, "step", ends="()")
        rows, mu, sites, undo = in_order(*under_measure(R, weights), grid, y)
        plain = self.resolved()
        f = plain.bound_to(sites)
        if f.has_prox:
            result = f.proximal(rows, float(step), mu)
        elif f.located or plain.has_prox:  # the gaps or the locations defeat the closed form
            result = InfConv(SquaredNorm().rescaled(1 / step), f).shares(rows, mu)[1]
        else:
            raise without_prox(f)
        return _restored(result, mu, undo, np.asarray(R, dtype=float))

    def split(
        self,
        R: ArrayLike,
        weights: ArrayLike | None = None,
        grid: ArrayLike | None = None,
        y: ArrayLike | None = None,
    ) -> tuple[Array, ...]:
        """The cheapest split of each row among the terms of a convolution.

        Parameters
        ----------
        R, weights, grid, y : array-like
            As in calling the function. An entry of zero weight goes to the first term.

        Returns
        -------
        tuple of ndarray, each of the shape of ``R``
            One for each term, in the order written, summing to ``R``. A named loss has the terms
            of its expression, but counts as one inside a longer convolution.

        Examples
        --------
        >>> from convfor import Huber
        >>> Huber(1).split([0.5, 7])  # noise and spikes
        (array([0.5, 1. ]), array([0., 6.]))
        """
        from convfor.functions.calculus.convolution import InfConv

        rows, mu, sites, undo = in_order(*under_measure(R, weights), grid, y)
        terms = [term.resolved().bound_to(sites) for term in self.summands()]
        shares = InfConv(*terms).shares(rows, mu) if len(terms) > 1 else [rows]
        if np.isnan(shares[0]).any():
            raise ValueError(f"{self!r} is infinite at some row of R, so that row has no split.")
        given = np.asarray(R, dtype=float)
        others = [_restored(share, mu, undo, np.zeros(given.shape)) for share in shares[1:]]
        return _restored(shares[0], mu, undo, given), *others

    def conjugate(self) -> ConvexFunction:
        """The convex conjugate, f*(a) = sup_r ⟨a, r⟩ − f(r), under μ.

        Examples
        --------
        >>> from convfor import Huber
        >>> Huber(0.5, p=2).conjugate()
        SquaredNorm() + Ball(2, radius=0.5)
        """
        from convfor.functions.calculus.conjugate import Conjugate

        return Conjugate(self)

    def of(self, M: Callable[[Array], ArrayLike] | ArrayLike) -> ConvexFunction:
        """The function r ↦ f(M r), with the rows of M weighed equally.

        Its conjugate is the least f*(b) over all b that the adjoint of M takes to a.

        Parameters
        ----------
        M : array-like of shape (k, m), or callable
            A matrix with one column for each location of the grid, in the grid's order. The
            values at gaps are minimised out. Or a function from a curve's observed locations, in
            order, to a matrix with one column for each. A model can be saved only with a matrix.

        Examples
        --------
        >>> import numpy as np
        >>> from convfor import Norm
        >>> wasserstein = Norm(1).of(np.tri(4))  # of the running sum
        >>> float(wasserstein([1, 0, 0, -1]))
        0.75
        """
        from convfor.functions.calculus.composition import Composed
        from convfor.functions.calculus.matrix import Matrix

        return Composed(self, Matrix(M))

    def weighted(self, w: Callable[[Array], ArrayLike] | ArrayLike) -> ConvexFunction:
        """The function r ↦ f(w·r), whose conjugate is ``f.conjugate().weighted(1 / w)``.

        Parameters
        ----------
        w : callable or array-like of shape (m,)
            A positive function of the location, or one positive value for each location of the
            grid, in the grid's order. A model can be saved only with values.

        Examples
        --------
        >>> from convfor import Norm
        >>> float(Norm(1).weighted(lambda theta: 1 + theta)([1, 1], grid=[0, 4]))
        3.0
        """
        from convfor.functions.calculus.composition import Composed
        from convfor.functions.calculus.maps import Weighting

        return Composed(self, Weighting(w))

    def of_derivative(self) -> ConvexFunction:
        """The function f of the slopes between consecutive observed locations, on a line.

        Each slope lies at the middle of its interval. Its weight is the interval's share of the
        curve's length. Entries at one location count as their weighted mean.

        Examples
        --------
        >>> from convfor import SquaredNorm
        >>> float(SquaredNorm().of_derivative()([0, 2, 2], grid=[0, 1, 4]))
        0.5
        """
        from convfor.functions.calculus.composition import Composed
        from convfor.functions.calculus.maps import Slopes

        return Composed(self, Slopes())

    def simplify(self) -> Node:
        """The normal form: names expanded, `|` and `+` flattened, scalars folded.

        Examples
        --------
        >>> from convfor import Huber, Norm
        >>> (2 * Huber(0.5) | 3 * Norm(1)).simplify()
        2 * SquaredNorm() | Norm(1)
        """
        from convfor.functions.custom.adapter import UserAtom

        return UserAtom(self)

    def resolved(self) -> Node:
        """The normal form, with the value of each `Parameter` in its place.

        Examples
        --------
        >>> from convfor import Huber, Parameter
        >>> Huber(Parameter("k", 0.5)).resolved()
        SquaredNorm() | 0.5 * Norm(1)
        """
        for name, value in self.parameters.items():
            if value is None:
                raise ValueError(
                    f"Parameter({name!r}) has no value in {self!r}. Give it one, as in "
                    f"Parameter({name!r}, 0.1), or let FunctionalRegressorCV tune it."
                )
        return self._filled()

    def _filled(self) -> Node:
        """The normal form, with the values of the parameters that have one."""
        return self._substituted(valued).simplify()

    def summands(self) -> tuple[ConvexFunction, ...]:
        """The terms among which `split` shares a curve, as they were written.

        Examples
        --------
        >>> from convfor import Huber, Trend
        >>> (Huber(0.5) | Trend(1)).summands()
        (Huber(kappa=0.5, p=1), Trend(1))
        """
        return (self,)

    def __or__(self, other: ConvexFunction) -> ConvexFunction:
        from convfor.functions.calculus.convolution import InfConv

        return InfConv(self, other) if isinstance(other, ConvexFunction) else NotImplemented

    def __add__(self, other: ConvexFunction) -> ConvexFunction:
        from convfor.functions.calculus.sum import Sum

        return Sum(self, other) if isinstance(other, ConvexFunction) else NotImplemented

    def __mul__(self, factor: Number) -> ConvexFunction:
        from convfor.functions.calculus.scaled import Scaled

        return Scaled(factor, self) if isinstance(factor, Real | Symbolic) else NotImplemented

    __rmul__ = __mul__

    def __float__(self) -> float:
        raise TypeError(
            f"{self!r} is a function, and cannot stand in a CVXPY expression. Weigh it by a number "
            "or by convfor's Parameter, which to_cvxpy turns into a cp.Parameter."
        )

    def __truediv__(self, divisor: Number) -> ConvexFunction:
        checked(divisor, "The divisor of a function", ends="()")
        return self * (1 / divisor)

    # Fields and parameters

    @property
    def parameters(self) -> dict[str, float | None]:
        """The value of each `Parameter` in the function, by name. A blank one has None.

        Examples
        --------
        >>> from convfor import Ball, Norm, Parameter
        >>> (Parameter("a") * Norm(1) | Ball(2, Parameter("b", 0.5))).parameters
        {'a': None, 'b': 0.5}
        """
        found: dict[str, float | None] = {}
        for parameter in self._parameters:
            if found.setdefault(parameter.name, parameter.value) != parameter.value:
                raise ValueError(
                    f"Parameter({parameter.name!r}) has two values in {self!r}. Give it one, or "
                    "give each a name of its own."
                )
        return found

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """The fields and, if ``deep``, the parameters, which ``loss__<name>`` reaches.

        Examples
        --------
        >>> from convfor import Huber
        >>> Huber(0.5).get_params()
        {'kappa': 0.5, 'p': 1}
        """
        return self._fields() | (self.parameters if deep else {})

    def with_params(self, **values: Any) -> Self:
        """A copy with other values for some parameters or fields, which ``__`` may nest.

        Examples
        --------
        >>> from convfor import Huber, Parameter
        >>> Huber(Parameter("k")).with_params(k=0.5, p=2)
        Huber(kappa=Parameter('k', 0.5), p=2)
        """
        names = self.parameters.keys() & values.keys()
        new = {name: Parameter(name, values.pop(name)) for name in names}
        f = self._substituted(lambda old: new.get(old.name, old))
        fields: dict[str, Any] = f._fields() if dataclasses.is_dataclass(f) else {}
        for key, value in sorted(values.items()):
            name, _, nested = key.partition("__")
            reachable = isinstance(fields.get(name), ConvexFunction) if nested else name in fields
            if not reachable or name == "terms":
                raise ValueError(
                    f"Invalid parameter {key!r} for the loss {self!r}. Write a Parameter of that "
                    "name, use a named loss such as Huber, or set the whole loss."
                )
            fields[name] = fields[name].with_params(**{nested: value}) if nested else value
        changed = {key.partition("__")[0] for key in values}
        return f._with_fields({name: fields[name] for name in changed}) if changed else f

    def _fields(self) -> dict[str, Any]:
        """The arguments that the function was built from, by name."""
        if dataclasses.is_dataclass(self):
            return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return dict(vars(self))

    def _with_fields(self, changes: dict[str, Any]) -> Self:
        """A copy with other values in some fields."""
        if dataclasses.is_dataclass(self):
            return dataclasses.replace(self, **changes)
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _rebuilt(self, change: Callable[[Any], Any]) -> Self:
        """A copy with ``change`` applied to each field."""
        return self._with_fields({name: change(item) for name, item in self._fields().items()})

    @property
    def _parameters(self) -> tuple[Parameter, ...]:
        """Each use of a parameter, at any depth."""
        return parameters_in(self._fields().values())

    def _substituted(self, change: Substitution) -> Self:
        """The function as it was written, with ``change`` applied to each parameter."""

        def changed(item: Any) -> Any:
            return item._substituted(change) if parameters_in([item]) else item

        return self._rebuilt(changed) if self._parameters else self

    # What an atom defines

    @abstractmethod
    def conic(self, R: Expression, mu: Array) -> Conic:
        """The value at each row as a CVXPY expression, or a pair (expression, constraints).

        ``R`` is a CVXPY expression of shape (n, m), and ``mu`` an array of the same shape.
        The example of the class defines this method.
        """

    def value(self, R: Array, mu: Array) -> Array:
        """The value at each row, in NumPy. By default CVXPY evaluates `conic`.

        Examples
        --------
        >>> import numpy as np
        >>> from convfor import Norm
        >>> Norm(1).value(np.array([[1.0, -3.0]]), np.array([0.5, 0.5]))
        array([2.])
        """
        from convfor.functions.custom.adapter import UserAtom
        from convfor.functions.evaluation import evaluate

        return evaluate(UserAtom(self, probed=False), R, mu)

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        """The proximal map of each row, in NumPy. It must leave ``R`` as it is.

        By default it is found by iteration from `gradient`, if the atom defines that.

        Examples
        --------
        >>> import numpy as np
        >>> from convfor import SquaredNorm
        >>> SquaredNorm().proximal(np.array([[2.0, 4.0]]), 1.0, np.array([0.5, 0.5]))
        array([[1., 2.]])
        """
        if not defines(self, "gradient"):
            raise without_prox(self)
        return prox_by_gradient(self, R, step, mu)

    def gradient(self, R: Array, mu: Array) -> Array:
        """The gradient at each row, which a smooth atom may define in place of `proximal`.

        It is taken under μ: for f(r) = ∫ φ(r) dμ it is φ′(r), with no factor μ.
        The example of the class defines this method.
        """
        raise NotImplementedError(f"{self!r} defines no gradient.")

    @property
    def has_prox(self) -> bool:
        """Whether the proximal map is known without a solver.

        Examples
        --------
        >>> from convfor import Huber, Norm
        >>> Huber(1).has_prox, (Huber(1) + Norm(3)).has_prox
        (True, False)
        """
        return defines(self, "proximal") or defines(self, "gradient")

    # Value semantics and notation

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ConvexFunction):
            return NotImplemented
        return self._filled().matches(other._filled())

    def __hash__(self) -> int:
        # Numbers compare with a tolerance, so they cannot take part.
        return hash(frozenset(type(atom).__name__ for atom in self._filled().atoms()))

    def __sklearn_clone__(self) -> Self:
        return self

    def _written(self, style: Style) -> str:
        """The function as code, as plain mathematics or as LaTeX."""
        fields = ", ".join(
            f"{name}={number(value) if isinstance(value, Real) else repr(value)}"
            for name, value in self._fields().items()
        )
        return verbatim(f"{type(self).__name__}({fields})", style)

    def _within(self, style: Style, binding: int) -> str:
        """The written function, in brackets if it binds less tightly than ``binding``."""
        return self._written(style) if self._binding >= binding else f"({self._written(style)})"

    def __repr__(self) -> str:
        return self._written("code")

    def __str__(self) -> str:
        return self._written("text")

    def _repr_latex_(self) -> str:
        return f"${self._written('latex')}$"


def parameters_in(items: Iterable[object]) -> tuple[Parameter, ...]:
    """Each use of a parameter in some functions and numbers."""
    holders = (item for item in items if isinstance(item, ConvexFunction | Symbolic))
    return tuple(parameter for holder in holders for parameter in holder._parameters)


def defines(atom: ConvexFunction, method: str) -> bool:
    """Whether an atom's class has its own version of a method."""
    return getattr(type(atom), method) is not getattr(ConvexFunction, method)


def without_prox(f: ConvexFunction) -> NotImplementedError:
    """The error for a proximal map that is not known."""
    return NotImplementedError(
        f"{f!r} has no known proximal map. A fit needs none, with solver='auto' or 'cvxpy', "
        "and the second part of (SquaredNorm() / step | f).split(R) is that map."
    )


def _restored(result: Array, mu: Array, undo: Array, fill: Array) -> Array:
    """A result in the order and shape of the user's curves, with ``fill`` at their gaps."""
    seen = np.take_along_axis(np.broadcast_to(mu > 0, result.shape), undo, 1)
    return np.where(seen, np.take_along_axis(result, undo, 1), fill).reshape(fill.shape)
