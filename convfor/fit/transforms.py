"""The scales on which positive outputs can be fitted, and the links of the likelihoods."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, logit

from convfor.numerics import Array


@dataclass(frozen=True)
class Transform:
    """An increasing map from Y's own units to those that the loss sees."""

    name: str | None
    forward: Callable[[Array], Array] = field(compare=False, repr=False)
    inverse: Callable[[Array], Array] = field(compare=False, repr=False)
    range: tuple[float, float] = (0.0, np.inf)  # of Y

    @property
    def is_link(self) -> bool:
        """Whether it is a likelihood's link, which maps the mean of Y and never Y itself."""
        return self.name in LINKS

    def __call__(self, Y: Array) -> Array:
        """Y on the scale that the loss sees. Values outside the range are refused."""
        if self.name and (Y < 0).any():
            row, column = np.argwhere(Y < 0)[0]
            raise ValueError(
                f"output_transform={self.name!r} needs Y ≥ 0, but row {row}, column {column} is "
                f"{Y[row, column]:g}. Set such values to NaN, or leave output_transform=None."
            )
        return self.forward(Y)


def _square(roots: Array) -> Array:
    return np.maximum(roots, 0) ** 2


def _expm1(logarithms: Array) -> Array:
    return np.expm1(np.clip(logarithms, 0, 700))


def _log(means: Array) -> Array:
    return np.log(np.maximum(means, 1e-300))


def _exp(logarithms: Array) -> Array:
    return np.exp(np.minimum(logarithms, 700))


def _logit(means: Array) -> Array:
    return logit(np.clip(means, 1e-300, 1 - 1e-16))


TRANSFORMS = {
    None: Transform(None, np.asarray, np.asarray, (-np.inf, np.inf)),
    "sqrt": Transform("sqrt", np.sqrt, _square),
    "log1p": Transform("log1p", np.log1p, _expm1),
}
LINKS = {
    "log": Transform("log", _log, _exp),
    "logit": Transform("logit", _logit, expit, (0.0, 1.0)),
}


def as_transform(name: object) -> Transform:
    """The transform that the parameter ``output_transform`` names."""
    if isinstance(name, Transform):
        return name
    if not (name is None or isinstance(name, str)) or name not in TRANSFORMS:
        raise ValueError(f"Unknown output_transform {name!r}. Pass one of {list(TRANSFORMS)}.")
    return TRANSFORMS[name]
