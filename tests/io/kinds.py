"""Small models of every kind, for the files in tests/saved.

The files of a format are written once, by the release that has that format:
``python tests/io/kinds.py tests/saved``.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.gaussian_process.kernels import ExpSineSquared
from sklearn.model_selection import KFold

from convfor import (
    Between,
    CurveForecaster,
    FunctionalRegressor,
    FunctionalRegressorCV,
    Gamma,
    Huber,
    Increasing,
    Logistic,
    MultiCurveRegressor,
    Norm,
    Parameter,
    Pinball,
    Poisson,
    SquaredNorm,
    TotalVariation,
    Trend,
    Tweedie,
)
from convfor.kernels import Concurrent, Gaussian

N = 24  # training rows; two more are for predictions


def kinds():
    """For each name: the estimator, X, Y, and the options of fit and of predict."""
    rng, theta = np.random.RandomState(0), np.linspace(0, 1, 6)
    X = rng.normal(size=(N + 2, 2))
    Y = 3 + np.sin(X[:, :1] + 3 * theta) + X[:, 1:] * theta + 0.1 * rng.normal(size=(N + 2, 6))
    faulty, own = Y.copy(), np.sort(rng.uniform(size=(N + 2, 6)))
    faulty[3], faulty[7, 2], faulty[9, 4] = faulty[3] + 9, -999, np.nan
    days = pd.date_range("2024-03-20", periods=N + 2, tz="Europe/Paris")
    table = pd.DataFrame(X, days, ["a", "b"]).assign(day=["work", "rest"] * 13, on=X[:, 0] > 0)
    heat = X[:, :1] + rng.normal(size=(N + 2, 6))
    curves = pd.concat({"heat": pd.DataFrame(heat, columns=theta), "z": pd.Series(X[:, 1])}, axis=1)
    hours = pd.date_range("2024-03-31", periods=6, freq="h", tz="Europe/Paris")
    years = pd.period_range("2020", periods=6, freq="Y")
    mesh = [[a, b] for a in (0, 1) for b in (0, 0.5, 1)]
    gram = np.exp(-((X[:, None] - X[:N]) ** 2).sum(axis=2))
    plain, tuned, line = FunctionalRegressor, FunctionalRegressorCV, {"grid": [0.1, 0.5]}
    shifts = SquaredNorm() | 0.2 * Norm(1).weighted(1 + theta) | 0.5 * TotalVariation()
    counts = rng.poisson(Y).astype(float)
    gappy = table.copy()
    gappy.iloc[[2, N], 0] = np.nan
    gappy.iloc[[5, N + 1], 2] = None
    doses = pd.DataFrame({"a": X[:, 0], "dose": pd.Categorical(np.resize([1, 2, 5], N + 2))})
    slopes = SquaredNorm() | 0.1 * Norm(2).of_derivative() | Trend(1)
    both = pd.concat({"flow": pd.DataFrame(faulty), "level": pd.DataFrame(100 * Y[:, :4])}, axis=1)
    changed = Y + 5 * (np.arange(N + 2) >= N - 6)[:, None]
    return {
        "identity": (plain(Huber(0.3), output_kernel="identity"), X, faulty, {}, {}),
        "matrix": (plain(Pinball(0.7), output_kernel=np.eye(6) + 1), X, Y, {}, {}),
        "precomputed": (plain(kernel="precomputed"), gram, Y, {}, {}),
        "locations": (plain(), X, Y, {"locations": own[:N]}, line),
        "periodic": (plain(output_kernel=ExpSineSquared(periodicity=1.2)), X, Y, {}, {"grid": [2]}),
        "vector": (plain(kernel="linear"), X, Y[:, 0], {}, {}),
        "surface": (plain(grid=mesh, quadrature="trapezoid"), X, Y, {}, {"grid": [[0.2, 0.3]]}),
        "low_rank": (plain(shifts, n_components=5, n_output_components=3), X, faulty, {}, {}),
        "concurrent": (
            plain(kernel=Gaussian() + Concurrent({"heat": 1}, n_components=8)),
            curves,
            Y + heat,
            {},
            line,
        ),
        "dates": (
            plain(grid="columns"),
            table,
            pd.DataFrame(Y, days, hours),
            {},
            {"grid": hours[1:3]},
        ),
        "periods": (
            plain(grid="columns"),
            X,
            pd.DataFrame(Y, columns=years),
            {},
            {"grid": years[1:3]},
        ),
        "constraints": (
            plain(constraints=[Between(3), Increasing()], output_transform="log1p"),
            X,
            Y,
            {},
            {},
        ),
        "tuned_in_order": (tuned(time_ordered=True), table, pd.DataFrame(faulty, days), {}, {}),
        "tuned_groups": (
            tuned(),
            X,
            faulty,
            {"groups": np.arange(N) // 2, "trusted": np.arange(N) == 3},
            line,
        ),
        "tuned_locations": (tuned(mask_outliers="report"), X, faulty, {"locations": own[:N]}, line),
        "tuned_transform": (
            tuned(output_transform="sqrt", constraints=[Between(upper=4)]),
            X,
            Y,
            {},
            {},
        ),
        "tuned_concurrent": (
            tuned(kernel=Gaussian() + Concurrent({"heat": 1}, n_components=8)),
            curves,
            Y + heat,
            {},
            {},
        ),
        "tuned_vector": (tuned(mask_outliers=False), X, Y[:, 0], {}, {}),
        # From format 3 on.
        "poisson": (plain(Poisson() | 2 * Norm(1)), X, counts, {}, {}),
        "logistic": (plain(Logistic()), X, 1.0 * (Y > 3), {}, {}),
        "entry_weights": (plain(Huber(0.3)), X, Y, {"sample_weight": 1 + counts[:N]}, {}),
        "gaps_in_x": (plain(), gappy, Y, {}, {}),
        "numbered_levels": (plain(), doses, Y, {}, {}),
        "slopes": (plain(slopes), X, Y, {}, {}),
        "named_solver": (plain(Pinball(0.3), solver="lagrangian"), X, Y, {}, {}),
        "tuned_poisson": (tuned(Poisson()), X, counts, {}, {}),
        "tuned_quantile": (tuned(Pinball(0.8), solver="lagrangian"), X, Y, {}, {}),
        "tuned_gaps_in_x": (tuned(), gappy, pd.DataFrame(faulty, days), {}, {}),
        "tuned_numbered_levels": (tuned(kernel="rbf"), doses, Y, {}, {}),
        "tuned_splitter": (tuned(cv=KFold(3), param_grid={"lam": [1e-4, 1e-2]}), X, Y, {}, {}),
        "tuned_precomputed": (tuned(kernel="precomputed"), gram, faulty, {}, {}),
        "tuned_change": (tuned(time_ordered=True), X, changed, {}, {}),
        "several_outputs": (MultiCurveRegressor(), X, both, {}, {}),
        # From format 4 on.
        "gamma": (plain(Gamma() | Parameter("a", 0.5) * Norm(1)), X, Y, {}, {}),
        "tweedie": (plain(Tweedie(1.5)), X, counts, {}, {}),
        "of_matrix": (plain(Huber(0.3).of(np.tri(6))), X, faulty, {}, {}),
        "tuned_blank": (tuned(Huber(Parameter("k")), scoring=Norm(1)), X, Y, {}, {}),
        "tuned_kinds": (tuned(mask_outliers=["sentinel"]), X - 999 * (X < -2), faulty, {}, {}),
    }


def forecaster():
    """A forecaster of two sites with a time zone, a number and a text, after an update."""
    rng = np.random.RandomState(0)
    times = pd.date_range("2024-03-04", periods=4 * 26, freq="6h").tz_localize("Europe/Paris")
    X = pd.DataFrame({"heat": rng.normal(size=len(times))}, times)
    X["shift"] = np.where(times.day % 2, "early", "late")
    y = pd.DataFrame(
        rng.normal(9, 0.1, (len(times), 2)) + X[["heat"]].to_numpy(), times, ["a", "b"]
    )
    return CurveForecaster().fit(y[:96], X).update(y[96:100])


def forecasts(model):
    """What that forecaster says."""
    found = model.predict(), model.predict_band(coverage=0.7), model.history_["error"]
    return [np.asarray(value).tolist() for value in found]


def answers(model, X, options):
    """What a model says of the rows that it has not seen."""
    found = {"predicted": model.predict(X[N:], **options)}
    if isinstance(model, FunctionalRegressorCV):
        found |= {
            "band": model.predict_band(X[N:], 0.7, **options),
            "novelty": model.novelty(X[N:]),
            "curves": np.flatnonzero(model.outlier_curves_),
            "points": np.flatnonzero(model.outlier_points_),
            "flagged": model.outliers()["position"],
        }
    if isinstance(model, MultiCurveRegressor):
        found["flagged"] = model.outliers()["position"]
    return {name: np.asarray(value).tolist() for name, value in found.items()}


if __name__ == "__main__":
    from convfor.io.schema import FORMAT_VERSION

    folder, expected = Path(sys.argv[1]), {}
    for name, (model, X, Y, fitting, options) in kinds().items():
        path = folder / f"format{FORMAT_VERSION}_{name}.convfor"
        model.fit(X[:N], Y[:N], **fitting).save(path)
        expected[name] = answers(model, X, options)
    (folder / f"format{FORMAT_VERSION}_kinds.json").write_text(json.dumps(expected))
    model = forecaster()
    model.save(folder / f"format{FORMAT_VERSION}_forecaster.convfor")
    (folder / f"format{FORMAT_VERSION}_forecaster.json").write_text(json.dumps(forecasts(model)))
