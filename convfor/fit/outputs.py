"""The output kernel on a training set: a function of locations, a matrix, or the identity."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from convfor.fit.linalg.factor import Factor, FeatureMap
from convfor.fit.linalg.gram import Gram, RankTooLarge
from convfor.fit.memory import largest_rank, spare_memory
from convfor.fit.predictor import GridOnly
from convfor.fit.problem.design import (
    IdentityFeatures,
    OutputFeatures,
)
from convfor.fit.recipe import Recipe
from convfor.fit.training import TrainingSet
from convfor.kernels.base import Kernel
from convfor.kernels.given import Matrix, find_period
from convfor.kernels.standard import Identity
from convfor.numerics import Array


class OutputSide:
    """An output kernel that is factored at the training locations.

    A function of the locations predicts anywhere. An m × m matrix has values at Y's columns only.
    """

    def __init__(self, kernel: Kernel, data: TrainingSet) -> None:
        self.data = data
        self.kernel = kernel.bind(data.locations)
        self._points = data.columns[:, None] if isinstance(kernel, Matrix) else data.points
        self.gram = Gram(self.kernel, self._points, data.point_weights, "output_kernel")
        self.largest = self.gram.largest  # of the diagonal

    @staticmethod
    def of(kernel: Kernel, data: TrainingSet) -> OutputSide:
        """The side that suits the kernel. A kernel that does not suit the data is refused."""
        if kernel.grid_only and not data.domain.shared:
            raise ValueError(
                "An output_kernel that is 'identity' or a matrix needs a common grid. "
                "With locations, pass a kernel such as 'rbf'."
            )
        m = data.sample.Y.shape[1]
        if isinstance(kernel, Matrix) and kernel.values.shape != (m, m):
            raise ValueError(
                f"output_kernel has shape {kernel.values.shape} but Y has {m} columns. "
                f"Pass a {m} × {m} matrix, or a kernel such as 'rbf'."
            )
        return (IdentitySide if isinstance(kernel, Identity) else OutputSide)(kernel, data)

    @property
    def period(self) -> float | None:
        """The length after which the kernel repeats."""
        return find_period(self.kernel, self.data.points)

    @property
    def rows(self) -> int:
        """How many rows of output features a fit holds."""
        # Curves with their own locations need the features of each entry, and a working copy.
        return len(self.data.points) + (0 if self.data.domain.shared else 2 * self.data.Y.size)

    def factor(self, recipe: Recipe, accuracy: float) -> Factor:
        """Factor the kernel, in at most half of the memory."""
        room = largest_rank(spare_memory(recipe, self.data) / 2, self.rows)
        if not (recipe.n_output_components and self.data.domain.shared):
            return factor_within(self.gram, recipe, "n_output_components", accuracy, room)
        # A low rank depends on the order of its points. It takes them in that of Y's columns.
        order = np.argsort(self.data.columns)
        gram = Gram(self.kernel, self._points[order], self.gram.weights[order], self.gram.name)
        factor = factor_within(gram, recipe, "n_output_components", accuracy, room)
        back = np.argsort(order)
        unseen = None if factor.unseen is None else factor.unseen[back]
        return replace(factor, features=factor.features[back], unseen=unseen)

    def missed(self, factor: Factor, B: Array, inputs: Array, enough: float) -> float:
        """A bound on ⟨B, K_X B E⟩, where K_X has the features ``inputs``; see `Gram.missed`."""
        data = self.data
        by_point = B.T  # a row for each point, and a column for each curve
        if not data.domain.shared:
            places = data.places, np.nonzero(data.observed)[0]
            by_point = sparse.csr_array((B[data.observed], places), (len(data.points), len(B)))
            inputs = np.ascontiguousarray(inputs)
        return self.gram.missed(factor, lambda rows: by_point[rows] @ inputs, enough)

    def features(self, factor: Factor) -> OutputFeatures:
        """A factor's features at the training entries."""
        return self.data.features(factor.features)

    def for_prediction(self, factor: Factor, matrix: Array) -> tuple[Array, FeatureMap | GridOnly]:
        """Coefficients on a factor's features as a predictor holds them, and its output map."""
        if not isinstance(self.kernel, Matrix):
            return matrix, factor.map
        grid = self.data.sample.domain.locations
        return matrix @ factor.map(np.arange(len(grid))[:, None]).T, GridOnly(grid)


class IdentitySide(OutputSide):
    """K_Θ = diag(1/w), which is never formed: each location has a feature of its own."""

    rows = 0

    def __init__(self, kernel: Kernel, data: TrainingSet) -> None:
        self.data = data
        self.kernel = kernel
        self.scales = data.domain.measure**-0.5
        self.largest = float(self.scales.max()) ** 2

    def factor(self, recipe: Recipe, accuracy: float) -> Factor:
        if recipe.n_output_components:
            raise ValueError("n_output_components cannot approximate output_kernel='identity'.")
        features = sparse.diags_array(self.scales, format="csr")
        spectrum = self.data.point_weights * self.scales**2
        feature_map = FeatureMap(self.kernel, self.data.points, features)
        return Factor(features, spectrum, feature_map, 0.0, orthogonal=True)

    def features(self, factor: Factor) -> OutputFeatures:
        return IdentityFeatures(self.scales)

    def for_prediction(self, factor: Factor, matrix: Array) -> tuple[Array, FeatureMap | GridOnly]:
        grid = self.data.sample.domain.locations
        values = np.zeros((len(matrix), len(grid)))
        values[:, self.data.columns] = matrix * self.scales
        return values, GridOnly(grid)


def factor_within(
    gram: Gram, recipe: Recipe, parameter: str, accuracy: float, room: int, smallest: float = 0.0
) -> Factor:
    """Factor a kernel to the rank that ``parameter`` names, or else to ``accuracy``; or refuse."""
    rank = getattr(recipe, parameter)
    offset = 0.5  # decides which points a low rank is built on
    if rank and recipe.random_state is not None:
        offset = check_random_state(recipe.random_state).uniform()
    try:
        return gram.factor(accuracy, room, rank, offset, smallest)
    except RankTooLarge:
        what = "curves" if parameter == "n_components" else "locations"
        raise ValueError(
            f"The kernel of {len(gram.points):,} {what} needs more working memory than max_memory="
            f"{recipe.max_memory:.3g} bytes, which has room for rank {room}. Pass {parameter}="
            f"{min(room, 500)} to fit with a low-rank kernel, or raise max_memory."
        ) from None
