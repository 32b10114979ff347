"""Linear maps of a curve: what the calculus asks of one, and the weights and the slopes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg.lapack import dpttrf, dpttrs

from convfor.functions.node import Node, ProxMap
from convfor.functions.notation import Style, number
from convfor.functions.proximal import Fusion
from convfor.functions.sites import Polyline, Rows, Sites
from convfor.functions.traits import Traits
from convfor.numerics import Array

GraphProjection = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class LinearMap(ABC):
    """A linear map M from each curve r, under the measure μ, to an image s, under a measure ν.

    A map is first bound to ``sites``. What it does also depends on the gaps, so it computes only
    once `under` has given it μ. Adjoints and distances are taken under μ and ν.
    """

    sites: Sites | None = field(default=None, kw_only=True)
    mu: Array = field(default_factory=lambda: np.empty(0), kw_only=True)

    onto = True  # every table is an image, so that a dual point has only one adjoint preimage
    has_free_image = False  # the gaps leave a subspace of the image free: `Sites.free`
    # For estimates of time and memory. Both are 0 for a sparse map.
    density = 0  # its coefficients for each entry of a curve
    tables = 0  # the arrays that it holds, in units of the table of curves
    measure_free = False  # the image and ν depend on μ only through its gaps

    def bound_to(self, sites: Sites) -> Self:
        """The map for tables whose entries lie at these sites."""
        return replace(self, sites=sites)

    def rows(self, index: Rows) -> Self:
        """The map for some of the rows."""
        return replace(self, sites=self.sites.rows(index)) if self.sites else self

    def under(self, mu: Array) -> Self:
        """The bound map under a measure of the table's shape. The last one is kept."""
        last = vars(self).get("_last")
        if last is None or not np.array_equal(last.mu, mu):
            last = vars(self)["_last"] = replace(self, mu=np.array(mu, dtype=float))
        return last

    # Known without the measure

    @abstractmethod
    def traits(self, f: Traits) -> Traits:
        """The traits of f∘M, given those of f."""

    @abstractmethod
    def written(self, style: Style, adjoint: bool = False) -> str:
        """What follows f in the notation of f∘M, or f* in that of its conjugate."""

    @property
    @abstractmethod
    def gain(self) -> float:
        """The rough size of the image of noise of size 1."""

    @property
    @abstractmethod
    def image_sites(self) -> Sites | None:
        """The locations of the image, as far as they are known yet."""

    @property
    def width(self) -> int | None:
        """The number of locations, if the map holds values for each."""
        return None

    def has_prox(self, f: Node) -> bool:
        """Whether `prox_map` knows the proximal map of f∘M."""
        return f.curvature > 0

    # Known under a measure

    @property
    @abstractmethod
    def nu(self) -> Array:
        """The measure of the image, of the shape of the image's table."""

    @abstractmethod
    def apply(self, R: Array) -> Array:
        """M r for each row, as a new table."""

    @abstractmethod
    def adjoint(self, B: Array) -> Array:
        """M* b for each row."""

    @abstractmethod
    def preimage(self, S: Array) -> Array:
        """The shortest r whose image is nearest to s."""

    @abstractmethod
    def adjoint_preimage(self, A: Array) -> Array:
        """The shortest b for which M* b is nearest to a."""

    @abstractmethod
    def graph_projection(self, k: float) -> GraphProjection:
        """The map from (r₀, s₀) to the pair (r, M r) that minimises ‖r − r₀‖² + k‖M r − s₀‖²."""

    @abstractmethod
    def as_sparse(self) -> sparse.sparray:
        """M as one matrix, for tables that are flattened row by row."""

    def kernel(self) -> list[Array]:
        """Curves whose image is zero."""
        return []

    def row_space_part(self, A: Array) -> Array:
        """The nearest result of `adjoint`."""
        return A

    def amplification(self) -> tuple[Array | float, Array | float]:
        """By how much `apply` and `adjoint_preimage` may magnify an error, in each row."""
        return self.gain, 1 / self.gain

    def prox_map(self, f: Node) -> ProxMap:
        """The proximal map of f∘M. That of a square is a projection on the graph of M."""
        projection = lru_cache(1)(self.graph_projection)
        zeros = np.zeros(self.nu.shape)
        return lambda R, step: projection(step * f.curvature)(R, zeros)[0]


@dataclass(frozen=True, eq=False)
class Weighting(LinearMap):
    """r ↦ w·r, as `ConvexFunction.weighted` builds it."""

    weight: Any  # a function of the location, or values, which become a tuple
    inverted: bool = False  # w is one over the function

    def __post_init__(self) -> None:
        if not callable(self.weight):
            if np.ndim(self.weight) != 1 or not np.size(self.weight):
                raise ValueError(
                    "weighted takes a function of the location, or one value for each location "
                    f"of the grid; got an array of shape {np.shape(self.weight)}."
                )
            vars(self).update(weight=tuple(_positive(self.weight).tolist()))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Weighting):
            return False
        if callable(self.weight) or callable(other.weight):
            return self.weight == other.weight and self.inverted == other.inverted
        return self.width == other.width and np.allclose(self.weight, other.weight, 1e-12, 0)

    def bound_to(self, sites: Sites) -> Self:
        bound = super().bound_to(sites)
        _ = bound.w  # so that a bad weight is refused here, and not inside a solver
        return bound

    @cached_property
    def w(self) -> Array:
        """The weight at each site, of shape (1, m) or (n, m)."""
        sites = self.sites
        if sites is None:  # then only its rough size is asked for
            return np.ones((1, 1)) if callable(self.weight) else np.array([self.weight])
        if not callable(self.weight):
            columns = grid_columns(sites, len(self.weight), "weighted", "values")
            return np.array(self.weight)[None, columns]
        values = np.ones(sites.points.shape[:2])
        known = ~np.isnan(sites.points).any(axis=2)
        values[known] = _evaluated(self.weight, sites.points[known])
        return 1 / values if self.inverted else values

    def traits(self, f: Traits) -> Traits:
        return f._replace(separable=False, radial=False)

    def written(self, style: Style, adjoint: bool = False) -> str:
        if style != "code":
            dot = r"\cdot" if style == "latex" else "·"
            return f"({dot}/w)" if self.inverted else f"(w {dot})"
        if callable(self.weight):
            return f".weighted({getattr(self.weight, '__name__', repr(self.weight))})"
        return f".weighted([{', '.join(map(number, self.weight))}])"

    @property
    def gain(self) -> float:
        return float(np.median(self.w))

    @property
    def image_sites(self) -> Sites | None:
        return self.sites

    @property
    def width(self) -> int | None:
        return None if callable(self.weight) else len(self.weight)

    def inverse(self) -> Weighting:
        """The weighting by 1/w."""
        if callable(self.weight):
            return replace(self, inverted=not self.inverted)
        return replace(self, weight=1 / np.array(self.weight))

    @property
    def nu(self) -> Array:
        return self.mu

    def apply(self, R: Array) -> Array:
        return self.w * R

    adjoint = apply  # type: ignore[assignment]

    def preimage(self, S: Array) -> Array:
        return S / self.w

    adjoint_preimage = preimage  # type: ignore[assignment]

    def graph_projection(self, k: float) -> GraphProjection:
        w = np.broadcast_to(self.w, self.mu.shape).copy()  # broadcasting at each call is slower
        of_curve = 1 / (1 + k * w * w)
        of_image = k * w * of_curve

        def project(R: Array, S: Array) -> tuple[Array, Array]:
            nearest = of_curve * R + of_image * S
            return nearest, w * nearest

        return project

    def as_sparse(self) -> sparse.sparray:
        return sparse.diags_array(np.broadcast_to(self.w, self.mu.shape).ravel())

    def has_prox(self, f: Node) -> bool:
        return f.has_prox and (_takes_steps_by_entry(f) or f.measure_free)

    def prox_map(self, f: Node) -> ProxMap:
        # In terms of w·r, distances are measured under μ/w².
        w = np.broadcast_to(self.w, self.mu.shape).copy()
        inverse = 1 / w
        squares = w * w
        if _takes_steps_by_entry(f):
            return lambda R, step: f.proximal(w * R, step * squares, self.mu) * inverse
        prox = f.prox_map(self.mu / squares)
        return lambda R, step: prox(w * R, step) * inverse


def _takes_steps_by_entry(f: Node) -> bool:
    """Whether a proximal map takes a table of steps, as those of built-in separable atoms do."""
    if isinstance(getattr(f, "map", None), Weighting):
        return _takes_steps_by_entry(f.children()[0])
    return f.traits.separable and all(atom.built_in for atom in f.atoms())


def grid_columns(sites: Sites, count: int, method: str, items: str) -> Array:
    """The table's columns in the user's grid, for which ``method`` was given ``count`` items."""
    if sites.columns is None:
        raise ValueError(
            f"{method} was given {items} for the locations of a grid, but these curves, or their "
            "slopes, have locations of their own. Pass a function of the locations."
        )
    if count != sites.width:
        raise ValueError(
            f"{method} was given {count} {items}, but the grid has {sites.width} locations. "
            "Pass one for each, or a function of the locations."
        )
    return sites.columns


def _evaluated(weight: Callable[[Array], ArrayLike], points: Array) -> Array:
    """A user's function at some points of shape (k, d), whether or not it takes arrays."""
    if not len(points):
        return np.ones(0)
    points = points[:, 0].copy() if points.shape[1] == 1 else points.copy()
    try:
        values = np.broadcast_to(weight(points), len(points))
    except (TypeError, ValueError):
        values = np.array([weight(point) for point in points])
    if values.size != len(points):
        raise ValueError("The function given to weighted must return one number for each location.")
    return _positive(values.ravel())


def _positive(weights: ArrayLike) -> Array:
    values = np.asarray(weights, dtype=float)
    good = np.isfinite(values) & (values > 0)
    if not good.all():
        raise ValueError(
            f"weighted needs positive, finite weights, but one is {values[~good][0]:g}. "
            "To leave a location out, give it a quadrature weight of zero."
        )
    return values


@dataclass(frozen=True, eq=False)
class Slopes(LinearMap):
    """r ↦ its slopes, each at the middle of its interval, and weighed by the interval's length.

    The adjoint takes −ℓ·∫ᶿ a dμ to a, where ℓ is the length of the curve and ∫ a dμ = 0.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slopes)

    @property
    def measure_free(self) -> bool:  # type: ignore[override]
        return not (self.sites and self.sites.repeated)

    def traits(self, f: Traits) -> Traits:
        return f._replace(separable=False, radial=False, rates=(0, 0))

    def written(self, style: Style, adjoint: bool = False) -> str:
        if adjoint:
            return r"(-\ell\textstyle\int^\theta \cdot)" if style == "latex" else "(−ℓ∫ᶿ·)"
        return {"code": ".of_derivative()", "text": "(∂·)", "latex": r"(\partial\,\cdot)"}[style]

    @property
    def gain(self) -> float:
        return 1 / self.sites.spacing if self.sites else 1.0

    @cached_property
    def image_sites(self) -> Sites | None:
        assert self.sites is not None
        self.sites.require_line("of_derivative()")
        if not self.mu.size:  # the middles depend on the gaps
            return Sites(self.sites.points)
        line = self.line
        return Sites(line.table(line.place[line.left] + line.lengths / 2, np.nan)[..., None])

    @cached_property
    def line(self) -> Polyline:
        """The observed points."""
        return Polyline(self.sites, self.mu, self.mu.shape)

    @cached_property
    def nu(self) -> Array:
        return self.line.table(self.line.lengths / self.line.spans)

    def apply(self, R: Array) -> Array:
        return self.line.table(self.line.jumps(R) / self.line.lengths)

    def adjoint(self, B: Array) -> Array:
        return self.line.sources(B.take(self.line.slots) / self.line.spans)

    def preimage(self, S: Array) -> Array:
        jumps = self.line.table(S.take(self.line.slots) * self.line.lengths)
        return self.line.balanced(jumps.cumsum(axis=1) - jumps)

    def adjoint_preimage(self, A: Array) -> Array:
        return self.line.table(self.line.flows(A) * self.line.spans)

    def graph_projection(self, k: float) -> GraphProjection:
        # The multipliers of the constraint s = M r are a flow along each interval. They solve a
        # tridiagonal system whose condition does not depend on k.
        line = self.line
        slack = line.spans / k  # by how much a unit of flow moves a slope off its target
        left = 1 / line.mass[line.left]
        right = 1 / line.mass[line.right]
        # LAPACK needs at least two equations, so two trivial ones are appended.
        diagonal = np.append(left + right + slack * line.lengths, [1, 1])
        beside = np.append(-right * (np.diff(line.left, append=-1) == 1), 0)
        factors = dpttrf(diagonal, beside)[:2]

        def project(R: Array, S: Array) -> tuple[Array, Array]:
            slopes = S.take(line.slots)
            mismatch = np.concatenate([line.jumps(R) - slopes * line.lengths, [0.0, 0.0]])
            flows = dpttrs(*factors, mismatch, overwrite_b=True)[0][:-2]
            return R - line.sources(flows), line.table(slopes + slack * flows)

        return project

    def as_sparse(self) -> sparse.sparray:
        return self.line.jump_matrix(1 / self.line.lengths)

    def kernel(self) -> list[Array]:
        return [(self.mu > 0).astype(float)]

    def row_space_part(self, A: Array) -> Array:
        return self.line.balanced(A)

    def amplification(self) -> tuple[Array, Array]:
        line = self.line
        return line.table(1 / line.lengths).max(axis=1), line.table(line.spans).max(axis=1)

    def has_prox(self, f: Node) -> bool:
        return f.curvature > 0 or hinge_rates(f) is not None

    def prox_map(self, f: Node) -> ProxMap:
        rates = hinge_rates(f)
        if rates is None:
            return super().prox_map(f)
        return Fusion(self.line, *(rate / self.line.spans for rate in rates))


def hinge_rates(f: Node) -> tuple[float, float] | None:
    """(a, b), if f(s) = ∫ max(a·s, b·s) dν. Of the slopes, such an f is a total variation."""
    f = f.simplify()
    return f.conjugate().bounds if f.traits.separable and not f._parameters else None
