"""Named numbers that stand for the weights, radii and bounds of an expression."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeAlias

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

    def __float__(self) -> float:
        raise TypeError(
            f"{self!r} is no plain number. It stands in convfor's own expressions, as in "
            "a * from_cvxpy(fn). Inside a CVXPY expression, use a cp.Parameter."
        )

    @property
    def _parameters(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter, _ in self.powers)

    def _substituted(self, change: Substitution) -> Number:
        """The number with ``change`` applied to each of its parameters."""
        return product(self.coefficient, *((change(base), power) for base, power in self.powers))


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
# What takes the place of a parameter: another one, or a plain number.
Substitution: TypeAlias = Callable[[Parameter], Number]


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


def valued(parameter: Parameter) -> Number:
    """The value of a parameter, or the parameter itself if it is blank."""
    return parameter if parameter.value is None else parameter.value


def checked(
    number: Number, name: str, low: float = 0.0, high: float = math.inf, *, ends: str = "[)"
) -> Scalar:
    """A float in the interval, or a symbolic number whose value, if it has one, lies there."""
    value = number._substituted(valued) if isinstance(number, Symbolic) else number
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
