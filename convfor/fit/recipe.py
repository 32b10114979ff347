"""The description of a fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

from numpy.random import RandomState

from convfor.fit.constraints import Constraint, as_constraints
from convfor.fit.transforms import LINKS, TRANSFORMS, Transform, as_transform
from convfor.functions.atoms.norms import SquaredNorm
from convfor.functions.base import ConvexFunction
from convfor.functions.losses import usable_loss
from convfor.functions.node import Node
from convfor.kernels.base import Kernel
from convfor.kernels.concurrent import summands
from convfor.kernels.given import as_input_kernel, as_output_kernel
from convfor.kernels.standard import Gaussian
from convfor.numerics import check_count, check_number

# They turn a parameter as users write it into the value that a recipe holds.
_READERS: dict[str, Callable[..., object]] = {
    "kernel": as_input_kernel,
    "output_kernel": as_output_kernel,
    "output_transform": as_transform,
    "constraints": as_constraints,
}
# Parameters of the estimator that say how to read the tables or where to start, not what to fit.
_NOT_IN_RECIPE = ("grid", "quadrature", "variables", "warm_start")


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
        for name in _NOT_IN_RECIPE:
            changes.pop(name, None)
        unknown = changes.keys() - _NAMES
        if unknown:
            raise ValueError(
                f"Invalid parameter {min(unknown)!r}. Valid parameters are {sorted(_NAMES)}."
            )
        for name in changes.keys() & _READERS.keys():
            changes[name] = _READERS[name](changes[name])
        return replace(self, **changes)  # type: ignore[arg-type]

    @cached_property
    def simplified_loss(self) -> Node:
        """The normal form of the loss, known to be usable."""
        return usable_loss(self.loss)

    @property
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
        return LINKS[likelihood.link_name]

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
    plain = {k: v for k, v in parameters.items() if not k.startswith(prefix)}
    if not inner:
        return plain
    loss = plain.get("loss", loss)
    if not isinstance(loss, ConvexFunction):
        raise ValueError(f"Invalid parameter {min(inner)!r} for the loss {loss!r}.")
    return plain | {"loss": loss.with_params(**inner)}
