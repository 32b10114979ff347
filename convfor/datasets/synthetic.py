"""The synthetic curves of Lambert et al. (2022)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convfor.numerics import Array, check_count, check_number

_LENGTH_SCALES = (0.05, 0.1, 0.5, 0.7)


def make_curves(
    n_curves: int = 100,
    n_locations: int = 100,
    *,
    n_features: int = 100,
    noise: float = 0.0,
    length_scales: Sequence[float] = _LENGTH_SCALES,
    random_state: int | np.random.Generator | None = None,
) -> tuple[Array, Array]:
    """Input and output curves that mix Gaussian-process atoms with the same coefficients.

    For each length scale ℓ, one input atom and one output atom are drawn on [0, 1] with the
    covariance exp(−(s − t)² / 2ℓ²). Then x_i = Σ_k u_ik·input_k and y_i = Σ_k u_ik·output_k, with
    u uniform on ±0.75. Each call draws its own atoms, so split one call into training and test.

    Parameters
    ----------
    n_curves, n_locations, n_features : int, default=100
    noise : float, default=0
        The standard deviation of white noise on Y. One seed gives the same curves at any noise.
    length_scales : sequence of float, default=(0.05, 0.1, 0.5, 0.7)
    random_state : int or Generator, optional

    Returns
    -------
    X : ndarray of shape (n_curves, n_features)
    Y : ndarray of shape (n_curves, n_locations)

    Examples
    --------
    >>> from convfor.datasets import make_curves
    >>> X, Y = make_curves(30, 20, noise=0.1, random_state=0)
    >>> X.shape, Y.shape
    ((30, 100), (30, 20))
    """
    sizes = {"n_curves": n_curves, "n_locations": n_locations, "n_features": n_features}
    for name, size in sizes.items():
        check_count(size, name)
    check_number(noise, "noise")
    rng = np.random.default_rng(random_state)
    inputs, outputs = (
        np.vstack([process_paths(1, m, scale, rng) for scale in length_scales])
        for m in (n_features, n_locations)
    )
    coefficients = rng.uniform(-0.75, 0.75, (n_curves, len(length_scales)))
    Y = coefficients @ outputs
    if noise:
        Y += rng.normal(0, noise, Y.shape)
    return coefficients @ inputs, Y


def process_paths(count: int, m: int, length_scale: float, rng: np.random.Generator) -> Array:
    """Zero-mean, unit-variance paths on [0, 1].

    White noise smoothed by a Gaussian has the wanted covariance. Unlike a factor of the
    covariance matrix, it gives the same path for one seed on any grid and with any BLAS.
    """
    check_number(length_scale, "length_scale", ends="()")
    sources = np.arange(-5 * length_scale, 1 + 5 * length_scale, length_scale / 3)
    smoother = np.exp(-(((np.linspace(0, 1, m) - sources[:, None]) / length_scale) ** 2))
    return rng.standard_normal((count, len(sources))) @ (
        smoother / np.linalg.norm(smoother, axis=0)
    )
