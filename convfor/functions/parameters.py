"""Named numbers that stand for the weights, radii and bounds of an expression."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self, TypeAlias

from convfor.functions.conic import Constraints, Expression, cp
from convfor.numerics import check_number


class Symbolic:
    """A number that is written in parameters: ``coefficient`` · ∏ parameter ** exponent.

    The rules of the calculus only multiply and divide their numbers, so this form is closed
    under them.
    """

    coefficient: float
    powers: tuple[tuple[Parameter, int], ...]

    __array_ufunc__ = None  # NumPy scalars then leave `2 * a` to __rmul__

    def __mul__(self, other: Number) -> Number:
        if isinstance(other, Symbolic):
            return product(self.coefficient * other.coefficient, *self.powers, *other.powers)
        if isinstance(other, Real):
            return product(self.coefficient * float(other), *self.powers)
        return NotImplemented

    __rmul__ = __mul__

    def __pow__(self, exponent: float) -> Number:
        if exponent % 1:
            raise TypeError(f"A Parameter takes whole powers only, got {exponent!r}.")
        powers = [(parameter, power * int(exponent)) for parameter, power in self.powers]
        return product(self.coefficient**exponent, *powers)

    def __truediv__(self, other: Number) -> Number:
        return self * other**-1.0

    def __rtruediv__(self, other: float) -> Number:
        return other * self**-1

    def __neg__(self) -> Number:
        return self * -1

    def __add__(self, other: object) -> Number:
        raise TypeError(
            f"Cannot add to or subtract from {self!r}: a Parameter can be multiplied, divided and "
            "negated. Write a * f + b * f for (a + b) * f, or give the sum a Parameter of its own."
        )

    __radd__ = __sub__ = __rsub__ = __add__


@dataclass(frozen=True, repr=False)
class Parameter(Symbolic):
    """A named weight, radius or bound in a loss.

    ``loss__<name>`` reaches it, and it stays a parameter in the program of ``to_cvxpy``. It can
    be multiplied, divided and negated. Parameters of one name are one parameter.

    Parameters
    ----------
    name : str
        A Python identifier without a double underscore, other than "lam".
    value : float, optional
        Without a value, `FunctionalRegressorCV` tunes it.

    Examples
    --------
    >>> from convfor import Norm, Parameter, SquaredNorm
    >>> loss = SquaredNorm() | Parameter("a") * Norm(1)
    >>> print(loss.conjugate())
    ½‖·‖² + ι{‖·‖_∞ ≤ a}
    >>> float(loss.with_params(a=1)([3.0]))
    2.5
    """

    name: str
    value: float | None = None
    # The cp.Parameter that stands for it while a CVXPY program is built.
    symbol: Expression | None = field(default=None, kw_only=True, compare=False)

    coefficient = 1.0

    def __post_init__(self) -> None:
        name = self.name
        if not (isinstance(name, str) and name.isidentifier()) or "__" in name or name == "lam":
            raise ValueError(
                f"A Parameter cannot be named {name!r}. Pass a Python identifier without a double "
                "underscore, other than 'lam'."
            )
        if self.value is not None:
            check_number(self.value, f"The value of {name}", -math.inf, ends="()")
            vars(self).update(value=float(self.value))

    @property
    def powers(self) -> tuple[tuple[Parameter, int], ...]:  # type: ignore[override]
        return ((self, 1),)

    def __repr__(self) -> str:
        value = "" if self.value is None else f", {self.value!r}"
        return f"Parameter({self.name!r}{value})"


@dataclass(frozen=True, repr=False)
class Product(Symbolic):
    """A product of a number and of parameters, such as ``-a`` or ``2 * a / b``."""

    coefficient: float
    powers: tuple[tuple[Parameter, int], ...]

    def __repr__(self) -> str:
        from convfor.functions.notation import number

        return number(self)


Number: TypeAlias = float | Symbolic
# The type of a field that may hold a `Number`. Numeric methods only ever meet a float there.
Scalar: TypeAlias = Any


def product(coefficient: float, *powers: tuple[Number, int]) -> Number:
    """The simplest form of coefficient · ∏ base ** exponent, for numbers and parameters."""
    exponents: dict[Parameter, int] = {}
    for base, exponent in powers:
        if isinstance(base, Parameter):
            exponents[base] = exponents.get(base, 0) + exponent
        elif base == 0 and exponent < 0:
            raise ValueError("A Parameter that divides must be positive, got 0.")
        else:
            coefficient *= base**exponent  # type: ignore[assignment]
    kept = sorted((pair for pair in exponents.items() if pair[1]), key=lambda pair: pair[0].name)
    if not kept or coefficient == 0 or math.isinf(coefficient):
        return coefficient
    if coefficient == 1 and len(kept) == 1 and kept[0][1] == 1:
        return kept[0][0]
    return Product(coefficient, tuple(kept))


def valued(number: Number) -> Number:
    """A number in which each parameter that has a value is replaced by it."""
    if not isinstance(number, Symbolic):
        return number
    powers = [(base if base.value is None else base.value, power) for base, power in number.powers]
    return product(number.coefficient, *powers)


def checked(
    number: Number, name: str, low: float = 0.0, high: float = math.inf, *, ends: str = "[)"
) -> Scalar:
    """A float in the interval, or a symbolic number whose value, if it has one, lies there."""
    value = valued(number)
    if not isinstance(value, Symbolic):
        check_number(value, name, low, high, ends=ends)
    elif value.coefficient < 0 <= low:
        raise ValueError(f"{name} must be non-negative, got {number!r}.")
    return number if isinstance(number, Symbolic) else float(number) + 0.0  # never -0.0


def multiple(
    number: Number, expression: Expression | float, constraints: Constraints
) -> Expression:
    """``number * expression`` for CVXPY, within its rules for parameters (DPP).

    These allow one parameter times an expression that holds none. So each further parameter,
    and each divisor, acts on a new variable, whose tie is appended to ``constraints``. A convex
    expression is bounded from above, which is exact where the result is minimised.
    """
    if not isinstance(number, Symbolic):
        return expression if number == 1 else number * expression
    if not isinstance(number.powers[0][0].symbol, cp.Parameter):
        raise ValueError(f"{number!r} has no CVXPY form here. Call resolved() on the function.")
    result = expression if isinstance(expression, cp.Expression) else cp.Constant(expression)
    for parameter, power in number.powers:
        symbol = parameter.symbol
        for _ in range(abs(power)):
            if power > 0 and not result.parameters() and (symbol * result).is_convex():
                result = symbol if result.is_constant() and _is_one(result) else symbol * result
                continue
            name = f"{'by' if power > 0 else 'over'}_{parameter.name}"
            new = cp.Variable(result.shape, name=name, nonneg=result.is_nonneg())
            tied = new if power > 0 else symbol * new
            constraints.append(tied == result if result.is_affine() else tied >= result)
            result = symbol * new if power > 0 else new
    return multiple(number.coefficient, result, constraints)


def _is_one(constant: Expression) -> bool:
    return constant.shape == () and constant.value == 1


def close(a: Number, b: Number, tolerance: float = 1e-12) -> bool:
    """Whether two numbers agree to 12 digits, and hold the same parameters."""
    if isinstance(a, Symbolic) and isinstance(b, Symbolic):
        return a.powers == b.powers and close(a.coefficient, b.coefficient, tolerance)
    if isinstance(a, Symbolic) or isinstance(b, Symbolic):
        return False
    return math.isclose(a, b, rel_tol=tolerance)


class Parametric:
    """An immutable value whose fields may hold parameters, at any depth."""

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
        f = self._with_parameters({name: Parameter(name, values.pop(name)) for name in names})
        fields: dict[str, Any] = f._fields() if dataclasses.is_dataclass(f) else {}
        for key, value in sorted(values.items()):
            name, _, nested = key.partition("__")
            reachable = isinstance(fields.get(name), Parametric) if nested else name in fields
            if not reachable or name == "terms":
                raise ValueError(
                    f"Invalid parameter {key!r} for the loss {self!r}. Write a Parameter of that "
                    "name, use a named loss such as Huber, or set the whole loss."
                )
            fields[name] = fields[name].with_params(**{nested: value}) if nested else value
        changed = {key.partition("__")[0] for key in values}
        return f._with_fields({name: fields[name] for name in changed}) if changed else f

    def _fields(self) -> dict[str, Any]:
        """What the value was built from."""
        if dataclasses.is_dataclass(self):
            return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return dict(vars(self))

    def _with_fields(self, changes: dict[str, Any]) -> Self:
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
        return parameters_in(self._fields().values())

    def _substituted(self, change: Callable[[Symbolic], Number]) -> Self:
        """The value as it was written, with ``change`` applied to each symbolic number."""

        def changed(item: object) -> object:
            if isinstance(item, Parametric):
                return item._substituted(change)
            return change(item) if isinstance(item, Symbolic) else item

        return self._rebuilt(changed) if self._parameters else self

    def _with_parameters(self, new: dict[str, Parameter]) -> Self:
        """The value with other parameters in the place of those of the same names."""

        def exchanged(number: Symbolic) -> Number:
            powers = [(new.get(old.name, old), power) for old, power in number.powers]
            return product(number.coefficient, *powers)

        return self._substituted(exchanged)


def parameters_in(items: Iterable[object]) -> tuple[Parameter, ...]:
    """Each use of a parameter in some functions and numbers."""
    found: list[Parameter] = []
    for item in items:
        if isinstance(item, Parametric):
            found += item._parameters
        elif isinstance(item, Symbolic):
            found += [parameter for parameter, _ in item.powers]
    return tuple(found)
