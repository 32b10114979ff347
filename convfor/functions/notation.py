"""How numbers and norms are written: as code, as plain mathematics or as LaTeX."""

from __future__ import annotations

from typing import Literal, SupportsFloat

Style = Literal["code", "text", "latex"]
# How tightly an expression must bind to need no brackets beside an operator, or before a method.
OPERAND, RECEIVER = 1, 2


def number(value: SupportsFloat, style: Style = "code") -> str:
    """A number, with enough digits in code to read back as an equal function."""
    if style == "code":
        return f"{float(value):.15g}"
    return f"{float(value):.6g}".replace("inf", "∞" if style == "text" else r"\infty")


def norm_symbol(p: float, style: Style) -> str:
    """‖·‖_p."""
    if style == "latex":
        return rf"\|\cdot\|_{{{number(p, style)}}}"
    return "‖·‖" + {1: "₁", 2: "₂"}.get(p, f"_{number(p, style)}")  # type: ignore[call-overload]


def indicator_symbol(terms: list[str], style: Style) -> str:
    """The indicator of a chain of inequalities."""
    if style == "latex":
        return r"\iota\{" + r" \le ".join(terms) + r"\}"
    return "ι{" + " ≤ ".join(terms) + "}"


def starred(text: str, style: Style) -> str:
    """The conjugate of a function that is written so."""
    return text + {"code": ".conjugate()", "text": "*", "latex": "^*"}[style]


def verbatim(text: str, style: Style) -> str:
    """Code inside a formula."""
    return r"\texttt{" + text.replace("_", r"\_") + "}" if style == "latex" else text
