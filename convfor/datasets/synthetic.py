"""Simulated data: curves, and the outliers and noise that spoil them. Gaps stay gaps.

The curves and the local and global outliers are those of Lambert et al. (2022).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.tables import as_outputs
from convfor.numerics import Array, check_count, check_number


def make_curves(
    n_curves: int = 100,
    n_locations: int = 100,
    *,
    n_features: int = 100,
    noise: float = 0.0,
    length_scales: Sequence[float] = (0.05, 0.1, 0.5, 0.7),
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
        np.vstack([_process_paths(1, m, scale, rng) for scale in length_scales])
        for m in (n_features, n_locations)
    )
    coefficients = rng.uniform(-0.75, 0.75, (n_curves, len(length_scales)))
    Y = coefficients @ outputs
    if noise:
        Y += rng.normal(0, noise, Y.shape)
    return coefficients @ inputs, Y


def add_local_outliers(
    Y: ArrayLike,
    share: float = 0.1,
    *,
    curve_share: float = 1.0,
    amplitude: float | None = None,
    random_state: int | np.random.Generator | None = None,
) -> tuple[Array, Array]:
    """Replace some points of some curves by uniform noise. Gaps stay gaps.

    Parameters
    ----------
    Y : array-like of shape (n, m)
    share : float, default=0.1
        The share of the observed points of the chosen curves that is replaced.
    curve_share : float, default=1
        The share of curves that is chosen.
    amplitude : float, optional
        The noise is uniform on ± this; by default the largest absolute value in Y.
    random_state : int or Generator, optional

    Returns
    -------
    spoiled : ndarray of shape (n, m)
    mask : ndarray of bool, of shape (n, m)
        The replaced points.

    Examples
    --------
    >>> from convfor.datasets import add_local_outliers, make_curves
    >>> Y = make_curves(10, 20, random_state=0)[1]
    >>> spoiled, mask = add_local_outliers(Y, 0.1, random_state=0)
    >>> int(mask.sum())
    20
    """
    spoiled, _, rng = _prepared(Y, random_state)
    amplitude = _amplitude(amplitude, spoiled)
    rows = _choose(np.ones(len(spoiled), dtype=bool), curve_share, "curve_share", rng)
    mask = _choose((~np.isnan(spoiled).T & rows).T, share, "share", rng)
    spoiled[mask] = rng.uniform(-amplitude, amplitude, np.count_nonzero(mask))
    return spoiled, mask


def add_global_outliers(
    Y: ArrayLike,
    share: float = 0.1,
    *,
    kind: str = "swap",
    amplitude: float | None = None,
    length_scale: float = 0.05,
    random_state: int | np.random.Generator | None = None,
) -> tuple[Array, Array]:
    """Replace whole curves.

    Parameters
    ----------
    Y : array-like of shape (n, m)
    share : float, default=0.1
        The share of curves that is replaced.
    kind : {"swap", "process"}, default="swap"
        "swap" passes the chosen curves around, gaps and all, and negates them. "process" draws
        unrelated Gaussian-process paths, and keeps each curve's gaps.
    amplitude : float, optional
        For "process", twice the paths' standard deviation; by default Y's largest absolute value.
    length_scale : float, default=0.05
        For "process", as a share of the curve's length.
    random_state : int or Generator, optional

    Returns
    -------
    spoiled : ndarray of shape (n, m)
    mask : ndarray of bool, of shape (n,)
        The replaced curves.

    Examples
    --------
    >>> from convfor.datasets import add_global_outliers, make_curves
    >>> Y = make_curves(10, 20, random_state=0)[1]
    >>> spoiled, mask = add_global_outliers(Y, 0.2, random_state=0)
    >>> int(mask.sum())
    2
    """
    if kind not in ("swap", "process"):
        raise ValueError(f"kind must be 'swap' or 'process', got {kind!r}.")
    spoiled, curves, rng = _prepared(Y, random_state)
    mask = _choose(~np.isnan(curves).all(axis=1), share, "share", rng)
    rows = rng.permutation(np.flatnonzero(mask))
    if kind == "swap":
        curves[rows] = -curves[np.roll(rows, 1)]
    else:
        paths = _process_paths(len(rows), curves.shape[1], length_scale, rng)
        paths *= _amplitude(amplitude, curves) / 2
        curves[rows] = np.where(np.isnan(curves[rows]), np.nan, paths)
    return spoiled, mask


def add_shifted_stretches(
    Y: ArrayLike,
    share: float = 0.3,
    *,
    length: tuple[float, float] = (0.1, 0.4),
    amplitude: float | None = None,
    random_state: int | np.random.Generator | None = None,
) -> tuple[Array, Array]:
    """Shift one stretch of consecutive columns in some curves, as a sensor that slips does.

    Parameters
    ----------
    Y : array-like of shape (n, m)
    share : float, default=0.3
        The share of curves that gets a stretch.
    length : pair of float, default=(0.1, 0.4)
        A stretch's share of the columns is uniform between these.
    amplitude : float, optional
        A shift is up or down, by between half of this and all of it. By default it is the largest
        absolute value in Y.
    random_state : int or Generator, optional

    Returns
    -------
    spoiled : ndarray of shape (n, m)
    mask : ndarray of bool, of shape (n, m)
        The shifted points.

    Examples
    --------
    >>> from convfor.datasets import add_shifted_stretches, make_curves
    >>> Y = make_curves(10, 20, random_state=0)[1]
    >>> spoiled, mask = add_shifted_stretches(Y, 0.3, length=(0.25, 0.25), random_state=0)
    >>> int(mask.sum())
    15
    """
    if np.shape(length) != (2,):
        raise ValueError(f"length must be a pair (shortest, longest), got {length!r}.")
    check_number(length[0], "The shortest length", 0, 1, ends="(]")
    check_number(length[1], "The longest length", length[0], 1, ends="[]")
    spoiled, curves, rng = _prepared(Y, random_state)
    n, m = curves.shape
    seen = ~np.isnan(curves)
    rows = _choose(seen.any(axis=1), share, "share", rng)
    widths = np.maximum(np.rint(m * rng.uniform(*length, (n, 1))), 1).astype(int)
    into = np.arange(m) - rng.integers(m - widths + 1)
    mask = rows[:, None] & seen & (into >= 0) & (into < widths)
    shifts = rng.choice([-1, 1], (n, 1)) * rng.uniform(0.5, 1, (n, 1))
    curves += mask * _amplitude(amplitude, curves) * shifts
    return spoiled, mask.reshape(spoiled.shape)


def add_process_noise(
    Y: ArrayLike,
    share: float = 0.1,
    *,
    amplitude: float | None = None,
    length_scale: float = 0.05,
    random_state: int | np.random.Generator | None = None,
) -> tuple[Array, Array]:
    """Add a path of a Gaussian process to some whole curves.

    Parameters
    ----------
    Y : array-like of shape (n, m)
    share : float, default=0.1
        The share of curves that gets a path.
    amplitude : float, optional
        Twice the paths' standard deviation; by default the largest absolute value in Y.
    length_scale : float, default=0.05
        The ℓ of the covariance exp(−(s − t)² / 2ℓ²), as a share of the curve's length.
    random_state : int or Generator, optional

    Returns
    -------
    spoiled : ndarray of shape (n, m)
    mask : ndarray of bool, of shape (n,)
        The spoiled curves.

    Examples
    --------
    >>> from convfor.datasets import add_process_noise, make_curves
    >>> Y = make_curves(10, 20, random_state=0)[1]
    >>> spoiled, mask = add_process_noise(Y, 0.2, random_state=0)
    >>> int(mask.sum())
    2
    """
    spoiled, curves, rng = _prepared(Y, random_state)
    mask = _choose(~np.isnan(curves).all(axis=1), share, "share", rng)
    paths = _process_paths(int(mask.sum()), curves.shape[1], length_scale, rng)
    curves[mask] += _amplitude(amplitude, curves) / 2 * paths
    return spoiled, mask


def add_point_noise(
    Y: ArrayLike,
    share: float = 0.1,
    *,
    amplitude: float | None = None,
    random_state: int | np.random.Generator | None = None,
) -> tuple[Array, Array]:
    """Add Gaussian noise at some points.

    Parameters
    ----------
    Y : array-like of shape (n, m)
    share : float, default=0.1
        The share of the observed points that gets noise.
    amplitude : float, optional
        Twice the noise's standard deviation; by default the largest absolute value in Y.
    random_state : int or Generator, optional

    Returns
    -------
    spoiled : ndarray of shape (n, m)
    mask : ndarray of bool, of shape (n, m)
        The spoiled points.

    Examples
    --------
    >>> from convfor.datasets import add_point_noise, make_curves
    >>> Y = make_curves(10, 20, random_state=0)[1]
    >>> spoiled, mask = add_point_noise(Y, 0.1, random_state=0)
    >>> int(mask.sum())
    20
    """
    spoiled, _, rng = _prepared(Y, random_state)
    mask = _choose(~np.isnan(spoiled), share, "share", rng)
    spoiled[mask] += rng.normal(0, _amplitude(amplitude, spoiled) / 2, int(mask.sum()))
    return spoiled, mask


def _prepared(
    Y: ArrayLike, random_state: int | np.random.Generator | None
) -> tuple[Array, Array, np.random.Generator]:
    """A copy of Y to spoil, a view of it as a matrix, and the random generator."""
    spoiled = as_outputs(Y).copy()
    return spoiled, spoiled.reshape(len(spoiled), -1), np.random.default_rng(random_state)


def _choose(eligible: Array, share: float, name: str, rng: np.random.Generator) -> Array:
    """A mask of that share of the eligible entries."""
    check_number(share, name, 0, 1, ends="[]")
    mask = np.zeros(eligible.shape, dtype=bool)
    places = np.flatnonzero(eligible)
    mask.flat[rng.choice(places, round(share * len(places)), replace=False)] = True
    return mask


def _amplitude(amplitude: float | None, Y: Array) -> float:
    """The amplitude that was given, or else the largest absolute value in Y."""
    if amplitude is None:
        return float(np.nanmax(np.abs(Y)))
    check_number(amplitude, "amplitude")
    return amplitude


def _process_paths(count: int, m: int, length_scale: float, rng: np.random.Generator) -> Array:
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
