"""The linear map Φ from coefficients to fitted values. Solvers need not know what is inside it.

First come the output features φ(θ) at the training locations, in the three shapes that they take,
and then the designs, which join them with the features of the inputs. Last comes, for each of the
three designs, a cheap approximation of the square loss's Hessian M = Φᵀ Ω Φ, which preconditions
the solvers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from convfor.fit.problem.weights import Weights
from convfor.functions.conic import Constraints, Expression, cp
from convfor.numerics import Array, row_blocks

Operator = Callable[[Array], Array]
_PANEL = 128  # rows of a triangular factor that are multiplied at once
_SINGLE_RANGE = 1e4  # single precision serves along axes up to this many times the level


@dataclass(frozen=True)
class OutputFeatures:
    """The linear map from coordinates T (a row for each curve) to values T_i · φ(θ_ij).

    This class is for curves that share their locations: ``matrix`` has a row for each of those.
    """

    matrix: Array

    def expand(self, T: Array) -> Array:
        """The values, as a new n × m array."""
        return T @ self.matrix.T

    def contract(self, B: Array) -> Array:
        """The adjoint of `expand`."""
        return B @ self.matrix

    def contract_each(self, stack: Array) -> Array:
        """`contract` for each table along the last axis."""
        if type(self) is OutputFeatures:  # one product serves all tables
            return self.matrix.T @ stack
        return np.dstack([self.contract(B) for B in np.moveaxis(stack, 2, 0)])

    def contract_conic(self, B: Expression) -> Expression:
        """`contract` for a CVXPY expression."""
        return B @ cp.Constant(self.matrix, name="Phi_Theta")

    def at(self, rows: Array, columns: Array) -> Array:
        """The features of some observed entries, a row for each."""
        return self.matrix[columns]

    def leading(self, rank: int, dtype: type) -> Self:
        """The map for the first ``rank`` features, in a given precision."""
        return replace(self, matrix=self.matrix[:, :rank].astype(dtype))

    def product_weights(self, weights: Weights) -> Array:
        """The weights nearest to Ω under which the input and output features are orthogonal."""
        return np.outer(weights.curves, weights.columns)

    def __getitem__(self, rows: slice) -> OutputFeatures:
        """The map for some of the curves."""
        return self


class IdentityFeatures(OutputFeatures):
    """Each location has a feature of its own. ``matrix`` holds only the diagonal, as a vector."""

    def expand(self, T: Array) -> Array:
        return T * self.matrix

    def contract(self, B: Array) -> Array:
        return B * self.matrix

    def contract_conic(self, B: Expression) -> Expression:
        return B @ cp.Constant(sparse.diags_array(self.matrix), name="Phi_Theta")

    def at(self, rows: Array, columns: Array) -> Array:
        return (columns[:, None] == np.arange(len(self.matrix))) * self.matrix

    def leading(self, rank: int, dtype: type) -> Self:
        # No location can do without its feature, so all of them stay.
        return replace(self, matrix=self.matrix.astype(dtype))


@dataclass(frozen=True)
class RaggedFeatures(OutputFeatures):
    """Each curve has its own locations. ``matrix`` has a row for each observed entry."""

    observed: Array
    starts: Array  # the rows of curve i are starts[i]:starts[i + 1]

    def expand(self, T: Array) -> Array:
        values = np.zeros(self.observed.shape, self.matrix.dtype)
        repeated = np.repeat(T, np.diff(self.starts), axis=0)
        values[self.observed] = np.einsum("ij,ij->i", repeated, self.matrix)
        return values

    def contract(self, B: Array) -> Array:
        by_curve = B[self.observed], np.arange(len(self.matrix)), self.starts
        return sparse.csr_array(by_curve, shape=(len(B), len(self.matrix))) @ self.matrix

    def contract_conic(self, B: Expression) -> Expression:
        parts = np.split(self.matrix, self.starts[1:-1])
        operator = sparse.block_diag([sparse.coo_array(part.T) for part in parts])
        # Columns of zeros for the gaps let it act on the whole table.
        entries = sparse.eye_array(self.observed.size, format="csr")[self.observed.ravel()]
        flat = cp.Constant(operator @ entries, name="Phi_Theta") @ cp.vec(B, order="C")
        return cp.reshape(flat, (len(self.observed), self.matrix.shape[1]), order="C")

    def at(self, rows: Array, columns: Array) -> Array:
        # An entry's row in `matrix` is the first of its curve, plus the entries before it.
        return self.matrix[self.starts[rows] + self.observed.cumsum(axis=1)[rows, columns] - 1]

    def product_weights(self, weights: Weights) -> Array:
        # No product of weights serves: other curves have no entry at these locations.
        return weights.table()

    def __getitem__(self, rows: slice) -> OutputFeatures:
        starts = self.starts[rows.start : rows.stop + 1]
        matrix = self.matrix[starts[0] : starts[-1]]
        return RaggedFeatures(matrix, self.observed[rows], starts - starts[0])


@dataclass(frozen=True)
class Design:
    """F = Φ_X C Φ_Θᵀ, for the features Φ_X of the inputs and Φ_Θ of the locations."""

    inputs: Array  # Φ_X
    outputs: OutputFeatures  # Φ_Θ
    input_spectrum: Array  # s and t: Φᵀ Ω Φ is the diagonal s ⊗ t, or nearly
    output_spectrum: Array

    separable = True  # the kernel of the entries is K_X ⊗ K_Θ

    @property
    def ranks(self) -> tuple[int, int]:
        """The numbers of input and of output features."""
        return len(self.input_spectrum), len(self.output_spectrum)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the coefficients."""
        return self.ranks

    @cached_property
    def spectrum(self) -> Array:
        """The weighted mean square of each feature of Φ: s ⊗ t."""
        return self.input_spectrum[:, None] * self.output_spectrum

    def __getitem__(self, rows: slice) -> Self:
        """The map for some of the curves."""
        return replace(self, inputs=self.inputs[rows], outputs=self.outputs[rows])

    def apply(self, C: Array) -> Array:
        """ΦC, as a new n × m array."""
        return self.outputs.expand(self.inputs @ C)

    def adjoint(self, B: Array) -> Array:
        """ΦᵀB, as a new array."""
        return self.inputs.T @ self.outputs.contract(B)

    def add_adjoint(self, B: Array, total: Array) -> None:
        """Add ΦᵀB to ``total``. A block of rows may reach only some of the coefficients."""
        total += self.adjoint(B)

    def adjoint_conic(self, B: Expression, gain: float) -> tuple[Expression, Constraints]:
        """gain·ΦᵀB for a CVXPY expression, and the constraints that define it."""
        # Two stages keep the program sparse: Φ_Xᵀ B Φ_Θ at once would couple all entries.
        scores = cp.Variable((len(self.inputs), self.ranks[1]), name="B")
        inputs = cp.Constant(gain * self.inputs, name="Phi_X")
        return inputs.T @ scores, [self.outputs.contract_conic(B) == scores]

    def hessian(self, weights: Weights) -> Hessian:
        """A cheap approximation of Φᵀ Ω Φ."""
        return Hessian(self.spectrum)

    def gram(self, rows: Array, columns: Array) -> Array:
        """ΦΦᵀ among some observed entries."""
        left = self.inputs[rows]
        right = self.outputs.at(rows, columns)
        return (left @ left.T) * (right @ right.T)

    def leading(self, input_rank: int, output_rank: int, dtype: type) -> Self:
        """The map with only the first features of Φ_X and Φ_Θ, in a given precision."""
        outputs = self.outputs.leading(output_rank, dtype)
        return replace(
            self,
            inputs=self.inputs[:, :input_rank].astype(dtype, copy=False),
            outputs=outputs,
            input_spectrum=self.input_spectrum[:input_rank],
            output_spectrum=self.output_spectrum[: outputs.matrix.shape[-1]],
        )

    def with_terms(self, extra: Array) -> Design:
        """The sum of Φ_X ⊗ Φ_Θ and the terms that have these features, of shape (n, m, q)."""
        factors = self.inputs, self.outputs, self.input_spectrum, self.output_spectrum
        return ExtendedDesign(*factors, extra) if extra.shape[2] else self

    def split(self, C: Array) -> tuple[Array, Array]:
        """The matrix of coefficients on Φ_X ⊗ Φ_Θ, and the vector of all others."""
        return C, np.empty(0)

    def join(self, matrix: Array, others: Array) -> Array:
        """The inverse of `split`."""
        return matrix


@dataclass(frozen=True)
class TriangularDesign(Design):
    """Φ_X is lower triangular and not rotated. Some of its principal axes are known instead."""

    axes: Array
    variances: Array

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, inputs=self.inputs[rows, : rows.stop], outputs=self.outputs[rows])

    @cached_property
    def _panels(self) -> list[tuple[slice, Array]]:
        """Groups of rows, each without the columns in which it is zero."""
        n, width = self.inputs.shape
        cuts = row_blocks(n, 1, _PANEL)
        return [(rows, self.inputs[rows, : width - n + rows.stop]) for rows in cuts]

    def apply(self, C: Array) -> Array:
        scores = [panel @ C[: panel.shape[1]] for _, panel in self._panels]
        return self.outputs.expand(np.concatenate(scores))

    def add_adjoint(self, B: Array, total: Array) -> None:
        scores = self.outputs.contract(B)
        start = self.inputs.shape[1] - len(scores)  # the columns before this one are full
        total[:start] += self.inputs[:, :start].T @ scores
        for rows, _ in self._panels:
            columns = slice(start + rows.start, start + rows.stop)
            total[columns] += self.inputs[rows.start :, columns].T @ scores[rows.start :]

    def hessian(self, weights: Weights) -> Hessian:
        n, k = self.axes.shape
        # The variance that the known axes leave is spread evenly over all other directions.
        level = max(float(self.input_spectrum.sum() - self.variances.sum()), 0) / max(n - k, 1)
        # The inverse cancels along an axis, so those far above the level keep double precision.
        large = np.count_nonzero(self.variances > _SINGLE_RANGE * level)
        axes = np.ascontiguousarray(self.axes[:, :large]), self.axes[:, large:].astype(np.float32)
        along = np.split(np.outer(self.variances, self.output_spectrum), [large])
        return LowRankHessian(self.spectrum, axes, along, level * self.output_spectrum)

    def leading(self, input_rank: int, output_rank: int, dtype: type) -> Self:
        # The columns of a triangular factor are not in order of size, so all of them stay.
        return super().leading(self.ranks[0], output_rank, dtype)


@dataclass(frozen=True)
class ExtendedDesign(Design):
    """F = Φ_X C Φ_Θᵀ + Ψw. The coefficients are one vector: C row by row, and then w."""

    extra: Array  # Ψ, contiguous, of shape (n, m, q), and finite at gaps too

    separable = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.ranks[0] * self.ranks[1] + self.extra.shape[2],)

    @property
    def _table(self) -> Array:
        """Ψ, with a row for each entry."""
        return self.extra.reshape(-1, self.extra.shape[2])

    def __getitem__(self, rows: slice) -> Self:
        return replace(super().__getitem__(rows), extra=self.extra[rows])

    def apply(self, C: Array) -> Array:
        matrix, w = self.split(C)
        values = super().apply(matrix)
        values += (self._table @ w).reshape(values.shape)
        return values

    def adjoint(self, B: Array) -> Array:
        return self.join(super().adjoint(B), B.ravel() @ self._table)

    def adjoint_conic(self, B: Expression, gain: float) -> tuple[Expression, Constraints]:
        matrix, constraints = super().adjoint_conic(B, gain)
        w = cp.Constant(gain * self._table, name="Psi").T @ cp.vec(B, order="C")
        return cp.hstack([cp.vec(matrix, order="C"), w]), constraints

    def hessian(self, weights: Weights) -> Hessian:
        """The diagonal s ⊗ t, with full rows for w. On a grid, all of it ignores the gaps."""
        n, _, q = self.extra.shape
        roots = np.sqrt(self.outputs.product_weights(weights))[:, :, None]
        weighted = self.extra * roots
        corner = weighted.reshape(-1, q).T @ weighted.reshape(-1, q)
        weighted *= roots
        scores = self.outputs.contract_each(weighted)
        border = (self.inputs.T @ scores.reshape(n, -1)).reshape(-1, q)
        return BorderedHessian(self.join(self.spectrum, corner.diagonal()), border, corner)

    def gram(self, rows: Array, columns: Array) -> Array:
        extra = self.extra[rows, columns]
        return super().gram(rows, columns) + extra @ extra.T

    def split(self, C: Array) -> tuple[Array, Array]:
        count = self.ranks[0] * self.ranks[1]
        return C[:count].reshape(self.ranks, order="C"), C[count:]

    def join(self, matrix: Array, others: Array) -> Array:
        return np.concatenate([matrix.ravel(), others])


def resized(C: Array, shape: tuple[int, ...]) -> Array:
    """Coefficients for a design with more or fewer `leading` features: cut, or padded by zeros."""
    result = np.zeros(shape)
    common = tuple(map(slice, map(min, C.shape, shape)))
    result[common] = C[common]
    return result


@dataclass(frozen=True)
class Hessian:
    """A diagonal M. Its methods take coefficients in their own shape, or flat."""

    diagonal: Array

    drift = 1.0  # an `inverse` is worth renewing once the curvature has moved by this factor

    def energy(self, C: Array) -> float:
        """⟨C, MC⟩."""
        flat = C.ravel()
        return flat.dot(self.diagonal.ravel() * flat)

    def inverse(self, lam: float, curvature: float = 1.0) -> Operator:
        """The map (λ + curvature·M)⁻¹."""
        divisor = lam + curvature * self.diagonal
        return lambda V: V / divisor.reshape(V.shape)


@dataclass(frozen=True)
class BorderedHessian(Hessian):
    """A diagonal M with q full rows and columns at its end, inverted by their Schur complement."""

    border: Array  # the last q columns, above the corner
    corner: Array

    drift = 1.5

    def energy(self, C: Array) -> float:
        head = C[: len(self.border)]
        tail = C[len(head) :]
        energy = head @ (self.diagonal[: len(head)] * head + 2 * (self.border @ tail))
        return float(energy + tail @ self.corner @ tail)

    def inverse(self, lam: float, curvature: float = 1.0) -> Operator:
        k = len(self.border)
        pivots = lam + curvature * self.diagonal[:k]
        roots = np.sqrt(pivots)
        scaled = self.border * (curvature / roots)[:, None]
        values, vectors = np.linalg.eigh(curvature * self.corner - scaled.T @ scaled)
        # Where the diagonal is only near the truth, the complement can come out negative.
        complement = (vectors / (lam + np.abs(values))) @ vectors.T

        def solve(V: Array) -> Array:
            head = V[:k] / roots
            tail = complement @ (V[k:] - head @ scaled)
            return np.concatenate([(head - scaled @ tail) / roots, tail])

        return solve


@dataclass(frozen=True)
class LowRankHessian(Hessian):
    """M = M_X ⊗ diag(t), where M_X is known along some axes, and has one level in all others."""

    axes: tuple[Array, ...]  # in groups, each in the precision that it needs
    along: list[Array]  # the diagonal of M on each group: its variances ⊗ t
    across: Array  # the level times t

    def energy(self, C: Array) -> float:
        C = C.reshape(self.diagonal.shape)
        energy = np.vdot(C, self.across * C)
        for axes, along in zip(self.axes, self.along, strict=True):
            inside = _coordinates(axes, C)
            energy += np.vdot(inside, (along - self.across) * inside)
        return float(energy)

    def inverse(self, lam: float, curvature: float = 1.0) -> Operator:
        # Divide as if M had its level everywhere, after a correction along each known axis.
        outside = 1 / (lam + curvature * self.across)
        shares = [1 / (outside * (lam + curvature * along)) - 1 for along in self.along]

        def solve(V: Array) -> Array:
            G = V.reshape(self.diagonal.shape).copy()
            # The largest axes come last, and so also take out what the others' rounding added.
            for axes, share in zip(self.axes[::-1], shares[::-1], strict=True):
                G += axes @ (share * _coordinates(axes, G)).astype(axes.dtype, copy=False)
            G *= outside
            return G.reshape(V.shape)

        return solve


def _coordinates(axes: Array, C: Array) -> Array:
    """The coordinates of C along some axes, in their precision."""
    return axes.T @ C.astype(axes.dtype, copy=False)
