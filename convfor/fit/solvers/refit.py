"""The kernel model's part in a splitting: steps towards a ridge fit whose target moves."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convfor.fit.problem.design import BorderedHessian, ExtendedDesign, Hessian
from convfor.fit.problem.problem import Problem
from convfor.functions.atoms.shapes import Span
from convfor.functions.calculus.composition import Composed
from convfor.functions.calculus.convolution import InfConv
from convfor.functions.calculus.maps import LinearMap
from convfor.functions.measure import agree, orthonormal
from convfor.numerics import Array

_MAX_STEPS = 100


class Refit:
    """Steps on penalty·‖E‖²/2 + λ‖C‖²/2, where E is the image of the residual less a given table.

    The refit takes over the outer layers of the loss, so that ADMM need not iterate on them:

    - Of a loss f(M r), it applies the ``maps`` M, however ill-conditioned, and leaves ``loss`` = f.
    - It takes the null space of the loss, such as an offset for each curve, out of E. Otherwise
      the penalty would hold C still in directions where only λ has a say. A subspace that the loss
      is convolved with then needs no block, and becomes part of ``subspace``.

    On complete curves the Hessian is known, and one step is exact. Elsewhere an approximation
    of it preconditions conjugate gradients. One step of them is mostly enough, as the next call
    goes on from there. At a small λ, directions that change the fit only at gaps need more.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.steps = 1  # that the last call with an allowance took
        self.all_steps = 0
        self.loss = problem.loss
        self.mu = np.broadcast_to(problem.weights.mu, problem.Y.shape)  # of the image
        self.maps: list[LinearMap] = []
        free = self._without_subspaces()
        while isinstance(self.loss, Composed) and problem.design.separable:
            M, self.loss = self.loss.under(self.mu, self.mu.shape)
            self.maps.append(M)
            self.mu = M.nu
            free = [_image_of_direction(M, q) for q in free] + self._without_subspaces()
        self.subspace = orthonormal(free, self.mu)
        more = self.loss.null_space(self.mu)
        self.null_space = orthonormal(free + more, self.mu) if more else self.subspace
        self._weighted_null_space = (self.null_space * self.mu[:, None]).swapaxes(1, 2).copy()
        self._omega = problem.weights.curves[:, None] * self.mu
        self._hessian, self._rotation = self._approximate_hessian()

    def _without_subspaces(self) -> list[Array]:
        """Drop from ``loss`` the subspaces that it is convolved with, and return their bases."""
        terms = self.loss.parts if isinstance(self.loss, InfConv) else [self.loss]
        rest = InfConv.of_terms(term for term in terms if not isinstance(term, Span))
        if not rest.traits.finite:  # then the subspaces are needed to reach its domain
            return []
        self.loss = rest
        return [q for term in terms if isinstance(term, Span) for q in term.null_space(self.mu)]

    def image(self, R: Array) -> Array:
        """The argument of ``loss`` at some residuals."""
        for M in self.maps:
            R = M.apply(R)
        return R

    def adjoint(self, B: Array) -> Array:
        """The adjoint of `image`, which takes a dual point of ``loss`` to one of the problem."""
        for M in reversed(self.maps):
            B = M.adjoint(B)
        return B

    def outside_null_space(self, E: Array) -> Array:
        """Take the part in the null space out of E, in place."""
        if self.null_space.size:
            E -= (E[:, None] @ self._weighted_null_space @ self.null_space)[:, 0]
        return E

    def _approximate_hessian(self) -> tuple[Hessian, Array | None]:
        """The Hessian if each curve had the mean metric, and the rotation that it is given in.

        The rotation is of the output features, and makes the Hessian diagonal.
        """
        design = self.problem.design
        weights = self.problem.weights
        if not (self.maps or self.null_space.size):
            return self.problem.hessian, None
        gram = np.diag(design.output_spectrum)
        for k, unit in enumerate(np.eye(len(gram)) if self.maps else ()):
            feature = weights.mask(design.outputs.expand(np.tile(unit, (len(self.mu), 1))))
            metric = weights.weigh(self.adjoint(self.image(feature)))
            gram[k] = design.outputs.contract(metric).sum(axis=0)
        largest = gram.diagonal().max()
        directions = self.null_space.swapaxes(0, 1)
        for q in directions:
            B = design.outputs.contract(weights.mu * self.adjoint(q))
            gram -= B.T @ (weights.curves[:, None] * B)
        values, rotation = np.linalg.eigh(gram)
        rest = replace(design, output_spectrum=values.clip(1e-14 * largest))
        if not isinstance(rest, ExtendedDesign):
            return Hessian(rest.spectrum), rotation
        extra = rest.extra * (weights.mu > 0)[..., None]
        for q in directions:
            extra = extra - q[:, :, None] * ((weights.mu * q)[:, None] @ extra)
        hessian = replace(rest, extra=extra).hessian(weights)
        assert isinstance(hessian, BorderedHessian)
        border = rotation.T @ hessian.border.reshape(*design.ranks, -1)
        return replace(hessian, border=border.reshape(hessian.border.shape)), rotation

    def set_penalty(self, penalty: float) -> None:
        """Set the ADMM penalty on E."""
        self.penalty = penalty
        self.ridge = self.problem.lam / penalty
        self._inverse = self._hessian.inverse(self.ridge)

    def _preconditioned(self, V: Array) -> Array:
        """(ridge + the approximate Hessian)⁻¹ V."""
        if self._rotation is None:
            return self._inverse(V)
        design = self.problem.design
        matrix, others = design.split(V)
        matrix, others = design.split(self._inverse(design.join(matrix @ self._rotation, others)))
        return design.join(matrix @ self._rotation.T, others)

    def _pullback(self, E: Array) -> Array:
        """The gradient of −‖E‖²/2 in C."""
        return self.problem.design.adjoint(self.problem.weights.weigh(self.adjoint(E)))

    def improve(self, C: Array, E: Array, allowance: float | None) -> None:
        """Move C towards the minimum by conjugate gradients, and E with it, both in place.

        The steps go on until the gradient would add at most ``allowance`` to a duality gap.
        Without one, they are as many as last time.
        """
        problem = self.problem
        descent = self._pullback(E) - self.ridge * C
        direction = np.zeros(())
        last_slope = 1.0
        for step in range(1, 1 + (self.steps if allowance is None else _MAX_STEPS)):
            self.all_steps += 1
            preconditioned = self._preconditioned(descent)
            slope = np.vdot(descent, preconditioned)
            if not slope > 0:
                return
            direction = preconditioned + (slope / last_slope) * direction
            last_slope = slope
            F = self.image(problem.weights.mask(problem.design.apply(direction)))
            F = self.outside_null_space(F)
            curvature = np.vdot(self._omega * F, F) + self.ridge * np.vdot(direction, direction)
            length = slope / curvature
            C += length * direction
            F *= length
            E -= F
            if allowance is None and step == self.steps:
                return
            descent -= self._pullback(F) + (length * self.ridge) * direction
            if allowance is not None:
                self.steps = step
                if self.penalty * np.vdot(descent, descent) <= 2 * self.ridge * allowance:
                    return


def _image_of_direction(M: LinearMap, q: Array) -> Array:
    """M q, with zeros in the rows where q is in the kernel of M up to rounding."""
    image = M.apply(q)
    return image * ~agree(image, 0 * image, M.gain * np.abs(q).max(axis=1))[:, None]
