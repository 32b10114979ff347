"""A fitted function from inputs to curves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from convfor.data.domains import Domain
from convfor.fit.constraints import Constraint, project
from convfor.fit.intercept import TypicalCurve
from convfor.fit.linalg.factor import FeatureMap
from convfor.fit.recipe import TRANSFORMS, Transform
from convfor.numerics import Array, row_blocks

_BLOCK_ENTRIES = 1_000_000  # prediction holds a few arrays of this size beside its result

Term = Callable[[Array, Domain], Array]  # g(x, θ), of shape n × m × 1


@dataclass(frozen=True, eq=False)
class GridOnly:
    """The output map of a model that exists on its grid alone: a feature for each location."""

    points: Array

    @property
    def rank(self) -> int:
        """The number of features."""
        return len(self.points)

    def __call__(self, points: Array) -> sparse.csr_array:
        """The sparse identity, for points that must be the grid itself."""
        if not np.array_equal(points, self.points):
            raise ValueError(
                "An output_kernel that is 'identity' or a matrix predicts on the training grid "
                "only. Leave out grid and locations, or fit with a kernel such as 'rbf'."
            )
        return sparse.eye_array(self.rank, format="csr")


@dataclass(frozen=True, eq=False)
class Predictor:
    """h(x)(θ) = intercept(θ) + inputs(x) · outputs(θ) + Σ g(x, θ) over any concurrent terms g.

    Users see it back in Y's units, and then constrained.
    """

    inputs: FeatureMap
    outputs: FeatureMap | GridOnly
    intercept: TypicalCurve
    transform: Transform = TRANSFORMS[None]
    constraints: tuple[Constraint, ...] = ()
    terms: tuple[Term, ...] = ()

    @property
    def dimension(self) -> int:
        """The number of coordinates of a location."""
        return self.intercept.knots.shape[1]

    def __call__(self, X: Array, domain: Domain) -> Array:
        """The curves that users see, and NaN where a curve has no location."""
        return project(self.transform.inverse(self.raw(X, domain)), self.constraints, domain)

    def allowed(self, curves: Array, domain: Domain) -> Array:
        """The nearest curves that the transform can give, and that obey the constraints."""
        return project(curves.clip(*self.transform.range), self.constraints, domain)

    def raw(self, X: Array, domain: Domain) -> Array:
        """The values of h itself, which the loss sees."""
        if domain.dimension != self.dimension:
            raise ValueError(
                f"The model's locations have {self.dimension} coordinate(s), but those in "
                f"{'grid' if domain.shared else 'locations'} have {domain.dimension}."
            )
        curves = np.empty((len(X), domain.width))
        curves[:] = domain.tabulate(self.intercept)
        for term in self.terms:
            curves += term(X, domain)[..., 0]
        if domain.shared:
            features = self.outputs(domain.locations).T
            for rows in row_blocks(len(X), max(domain.width, self.inputs.rank), _BLOCK_ENTRIES):
                curves[rows] += self.inputs(X[rows]) @ features
            return curves
        # Each curve has its own locations, and NaN from the intercept where it has none.
        for rows in row_blocks(len(X), domain.width * self.outputs.rank, _BLOCK_ENTRIES):
            given = ~np.isnan(curves[rows])
            features = self.outputs(domain.locations[rows][given])
            coordinates = self.inputs(X[rows])[np.nonzero(given)[0]]
            curves[rows][given] += (features * coordinates).sum(axis=1)
        return curves
