"""Ways to spoil points, stretches or whole curves. Gaps stay gaps.

The local and the global outliers are those of Lambert et al. (2022).
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from convfor.data.tables import as_outputs
from convfor.datasets.synthetic import process_paths
from convfor.numerics import Array, check_number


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
        paths = process_paths(len(rows), curves.shape[1], length_scale, rng)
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
    paths = process_paths(int(mask.sum()), curves.shape[1], length_scale, rng)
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
