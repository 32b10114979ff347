"""Anderson's acceleration of a fixed-point iteration."""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dposv

from convfor.numerics import Array

MEMORY = 10
_SETBACK = 2.0  # a mixed point whose residual is this many times the one before is taken back


class Anderson:
    """Mixes the last few images of a map so that their residuals cancel as far as they can.

    It keeps their differences only, for which single precision is enough.
    """

    def __init__(self, size: int, residual_size: int) -> None:
        self.images = np.zeros((MEMORY, size), dtype=np.float32)
        self.residuals = np.zeros((MEMORY, residual_size), dtype=np.float32)
        self.gram = np.zeros((MEMORY, MEMORY))
        self.forget()

    def forget(self) -> None:
        """Start anew, as when the map has changed."""
        self.count = 0
        self.unit = 0.0
        self.last: tuple[Array, Array, float] | None = None

    def next_point(self, image: Array, residual: Array, length: float) -> Array:
        """Where to apply the map next, given its last image, the residual and that one's norm."""
        last = self.last
        self.last = image, residual, length
        if last is None or not length:
            self.unit = length  # differences are stored in this unit, to suit single precision
            return image
        if self.count and not length <= _SETBACK * last[2]:
            self.forget()
            return last[0]

        # The newest differences replace the oldest.
        slot = self.count % MEMORY
        self.count += 1
        k = min(self.count, MEMORY)
        images = self.images[:k]
        residuals = self.residuals[:k]
        scale = 1 / (self.unit or length)
        np.multiply(image - last[0], scale, out=images[slot], casting="same_kind")
        np.multiply(residual - last[1], scale, out=residuals[slot], casting="same_kind")
        self.gram[slot, :k] = self.gram[:k, slot] = residuals @ residuals[slot]

        # The least squares mix, with a ridge because the differences are nearly dependent.
        gram = self.gram[:k, :k].copy()
        gram.flat[:: k + 1] *= 1 + 1e-6
        gram.flat[:: k + 1] += 1e-10 * (length * scale) ** 2
        _, mix, failed = dposv(gram, residuals @ (scale * residual).astype(np.float32))
        if failed:
            self.forget()
            return image
        return image - np.multiply(mix.astype(np.float32) @ images, 1 / scale, dtype=float)
