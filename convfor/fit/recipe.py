"""The description of a fit, and of the scale on which it sees Y."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
from numpy.random import RandomState

from convfor.fit.constraints import Constraint, as_constraints
from convfor.functions.atoms.likelihood import Likelihood
from convfor.functions.atoms.norms import SquaredNorm
from convfor.functions.base import ConvexFunction
from convfor.functions.losses import usable_loss
from convfor.functions.node import Node
from convfor.kernels.base import Kernel
from convfor.kernels.concurrent import summands
from convfor.kernels.given import as_input_kernel, as_output_kernel
from convfor.kernels.standard import Gaussian
from convfor.numerics import Array, check_count, check_number

# For each ``output_transform``, the map and its inverse. The inverses take any number.
_MAPS: dict[str | None, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    None: (np.asarray, np.asarray),
    "sqrt": (np.sqrt, lambda roots: np.maximum(roots, 0) ** 2),
    "log1p": (np.log1p, lambda logarithms: np.expm1(np.clip(logarithms, 0, 700))),
}


@dataclass(frozen=True)
class Transform:
    """An increasing map from Y's units to those of the fitted function.

    It is the ``output_transform`` of a name, or the link of a likelihood, whose name is "link".
    """

    name: str | None
    likelihood: Likelihood | None = None

    @property
    def is_link(self) -> bool:
        """Whether it is a likelihood's link, which maps the mean of Y and never Y itself."""
        return self.likelihood is not None

    @property
    def range(self) -> tuple[float, float]:
        """The least and the largest value of Y."""
        if self.likelihood:
            return self.likelihood.support
        return 0.0 if self.name else -np.inf, np.inf

    def forward(self, Y: Array) -> Array:
        """Values on the scale of the fitted function. A link stays finite at the ends."""
        return self.likelihood.finite_link(Y) if self.likelihood else _MAPS[self.name][0](Y)

    def inverse(self, F: Array) -> Array:
        """Values of the fitted function in Y's units."""
        return self.likelihood.mean(F) if self.likelihood else _MAPS[self.name][1](F)

    def __call__(self, Y: Array) -> Array:
        """`forward` for training curves, in which a negative value is an error."""
        if self.name and not self.likelihood and (Y < 0).any():
            row, column = np.argwhere(Y < 0)[0]
            raise ValueError(
                f"output_transform={self.name!r} needs Y ≥ 0, but row {row}, column {column} is "
                f"{Y[row, column]:g}. Set such values to NaN, or leave output_transform=None."
            )
        return self.forward(Y)


TRANSFORMS = {name: Transform(name) for name in _MAPS}


def link_of(likelihood: Likelihood) -> Transform:
    """The link of a likelihood, as a transform."""
    return Transform("link", likelihood)


def as_transform(name: object) -> Transform:
    """The transform that the parameter ``output_transform`` names."""
    if isinstance(name, Transform):
        return name
    if not (name is None or isinstance(name, str)) or name not in TRANSFORMS:
        raise ValueError(f"Unknown output_transform {name!r}. Pass one of {list(TRANSFORMS)}.")
    return TRANSFORMS[name]


# They turn a parameter as users write it into the value that a recipe holds.
_READERS: dict[str, Callable[..., object]] = {
    "kernel": as_input_kernel,
    "output_kernel": as_output_kernel,
    "output_transform": as_transform,
    "constraints": as_constraints,
}
# Parameters of the estimator that say how to read the tables or where to start, not what to fit.
_NOT_IN_RECIPE = {"grid", "quadrature", "variables", "warm_start"}


@dataclass(frozen=True)
class Recipe:
    """All that decides a fit but the data: the parameters of `FunctionalRegressor`, checked.

    `updated` takes them as users write them.
    """

    loss: ConvexFunction = field(default_factory=SquaredNorm)
    lam: float = 1e-3
    kernel: Kernel = field(default_factory=Gaussian)
    gamma: float | None = None
    output_kernel: Kernel = field(default_factory=Gaussian)
    output_gamma: float | None = None
    fit_intercept: bool | str = True
    output_transform: Transform = TRANSFORMS[None]
    constraints: tuple[Constraint, ...] = ()
    n_basis: int | None = None
    n_components: int | None = None
    n_output_components: int | None = None
    solver: str = "auto"
    tol: float = 1e-8
    max_iter: int | None = None
    record_history: bool = False
    cvxpy_solver: str = "SCS"
    max_cvxpy_size: float = 10_000
    max_memory: float = 4e9
    random_state: int | RandomState | None = None

    def __post_init__(self) -> None:
        check_number(self.lam, "lam", ends="()")
        check_number(self.tol, "tol", ends="()")
        for name in ("max_cvxpy_size", "max_memory"):
            check_number(getattr(self, name), name, ends="(]")
        for name in ("gamma", "output_gamma"):
            if getattr(self, name) is not None:
                check_number(getattr(self, name), name, ends="()")
        for name in ("max_iter", "n_basis", "n_components", "n_output_components"):
            check_count(getattr(self, name), name)
        if self.fit_intercept not in (True, False, "constant"):
            raise ValueError(
                f"fit_intercept must be True, False or 'constant', got {self.fit_intercept!r}."
            )

    def updated(self, **parameters: object) -> Recipe:
        """The recipe with other values for some parameters, ``loss__kappa`` among them."""
        changes = with_loss_fields(self.loss, parameters)
        unknown = changes.keys() - _NAMES - _NOT_IN_RECIPE
        if unknown:
            raise ValueError(
                f"Invalid parameter {min(unknown)!r}. Valid parameters are {sorted(_NAMES)}."
            )
        values = {
            name: _READERS[name](value) if name in _READERS else value
            for name, value in changes.items()
            if name in _NAMES
        }
        return replace(self, **values)  # type: ignore[arg-type]

    @cached_property
    def simplified_loss(self) -> Node:
        """The normal form of the loss, known to be usable."""
        return usable_loss(self.loss)

    @cached_property
    def has_symmetric_loss(self) -> bool:
        """Whether errors of either sign cost the same, as they do if they do under each atom."""
        return all(atom.symmetric for atom in self.simplified_loss.atoms())

    @cached_property
    def scale(self) -> Transform:
        """The map from Y's units to those of the fitted function: a likelihood's is its link."""
        likelihood = self.simplified_loss.likelihood
        if not likelihood:
            return self.output_transform
        if self.output_transform.name:
            raise ValueError(
                f"{self.loss!r} sees Y as it is, and predicts through its own link. Leave out "
                f"output_transform={self.output_transform.name!r}."
            )
        return link_of(likelihood)

    @property
    def separable(self) -> Kernel:
        """The part of the kernel that the output kernel multiplies."""
        return summands(self.kernel)[0]

    @property
    def has_terms(self) -> bool:
        """Whether the kernel has concurrent terms too."""
        return bool(summands(self.kernel)[1])

    @property
    def k_x(self) -> Kernel:
        """The input kernel, at its width and with the constant that corrects the intercept."""
        kernel = self.separable.with_gamma(self.gamma) if self.gamma else self.separable
        return kernel + 1 if self.fit_intercept else kernel

    @property
    def k_theta(self) -> Kernel:
        """The output kernel, at its width."""
        kernel = self.output_kernel
        return kernel.with_gamma(self.output_gamma) if self.output_gamma else kernel


_NAMES = frozenset(each.name for each in fields(Recipe))


def with_loss_fields(loss: object, parameters: dict[str, object]) -> dict[str, object]:
    """The parameters, with ``loss__kappa`` and its like turned into a whole new ``loss``."""
    prefix = "loss__"
    inner = {k.removeprefix(prefix): v for k, v in parameters.items() if k.startswith(prefix)}
    if not inner:
        return dict(parameters)
    plain = {k: v for k, v in parameters.items() if not k.startswith(prefix)}
    loss = plain.get("loss", loss)
    if not isinstance(loss, ConvexFunction):
        raise ValueError(f"Invalid parameter {min(inner)!r} for the loss {loss!r}.")
    return plain | {"loss": loss.with_params(**inner)}
