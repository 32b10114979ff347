"""How numbers and norms are written: as code, as plain mathematics or as LaTeX."""

from __future__ import annotations

import re
from typing import Literal, SupportsFloat

from convfor.functions.parameters import Symbolic

Style = Literal["code", "text", "latex"]
# How tightly an expression must bind to need no brackets beside an operator, or before a method.
OPERAND = 1
RECEIVER = 2


TIMES = {"code": " * ", "text": "·", "latex": r" \cdot "}


def number(value: SupportsFloat | Symbolic, style: Style = "code") -> str:
    """A number, with enough digits in code to read back as an equal function."""
    if isinstance(value, Symbolic):
        return _symbolic(value, style)
    if style == "code":
        return f"{float(value):.15g}"
    text = f"{float(value):.6g}"
    if style == "text":
        return text.replace("inf", "∞")
    # 2e-05 becomes 2 × 10⁻⁵, and 1e-05 just 10⁻⁵.
    text = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text)
    return re.sub(r"^(-?)1 \\times ", r"\1", text).replace("inf", r"\infty")


def _symbolic(value: Symbolic, style: Style) -> str:
    """A product of parameters. Code shows their values too, and a formula only their names."""
    above = [number(abs(value.coefficient), style)] if abs(value.coefficient) != 1 else []
    below: list[str] = []
    for parameter, power in value.powers:
        name = repr(parameter) if style == "code" else parameter.name
        if style == "latex" and len(name) > 1:
            name = r"\mathrm{" + name.replace("_", r"\_") + "}"
        (above if power > 0 else below).extend([name] * abs(power))
    sign = "-" if value.coefficient < 0 else ""
    over = " / " if style == "code" else "/"
    return sign + over.join([TIMES[style].join(above) or "1", *below])


def norm_symbol(p: float, style: Style) -> str:
    """The symbol ‖·‖_p, as plain mathematics or as LaTeX."""
    if style == "latex":
        return rf"\|\cdot\|_{{{number(p, style)}}}"
    return "‖·‖" + {1: "₁", 2: "₂"}.get(p, f"_{number(p, style)}")  # type: ignore[call-overload]


def indicator_symbol(terms: list[str], style: Style) -> str:
    """The indicator of a chain of inequalities."""
    if style == "latex":
        return r"\iota\{" + r" \le ".join(terms) + r"\}"
    return "ι{" + " ≤ ".join(terms) + "}"


def starred(text: str, style: Style) -> str:
    """The conjugate of the function that ``text`` denotes."""
    return text + {"code": ".conjugate()", "text": "*", "latex": "^*"}[style]


def verbatim(text: str, style: Style) -> str:
    """Code inside a formula."""
    if style != "latex":
        return text
    return r"\texttt{" + re.sub(r"([_#$%&{}])", r"\\\1", re.sub(r"[\\^~]", " ", text)) + "}"
