"""`FunctionalRegressorCV()` on contaminated curves against tuned peers, over ten seeds."""

import warnings

import numpy as np
from common import each, filled, options, percent, publish, real_data, row
from scipy.spatial.distance import pdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold
from sklearn.svm import SVR

from convfor import FunctionalRegressorCV, SquaredNorm
from convfor.datasets import add_global_outliers, add_local_outliers, make_curves
from convfor.metrics import nmse

SEEDS = range(10)
THETA, FOLDS = np.linspace(0, 1, 100), KFold(5, shuffle=True, random_state=0)
MILD = {
    "none": (0, 0),
    "10 % points": (0.1, 0),
    "10 % curves": (0, 0.1),
    "10 % of both": (0.1, 0.1),
}
HEAVY = {"30 % points": (0.3, 0), "30 % curves": (0, 0.3)}


def synthetic(rng):
    X, truth = make_curves(600, 100, random_state=rng)
    return X, truth, 0.1


def non_linear(rng):
    """A bump that grows and moves, on a wave whose phase shifts."""
    X = rng.uniform(-1, 1, (600, 3))
    height, place, phase = X.T[..., None]
    bump = (1 + height / 2) * np.exp(-(((THETA - 0.5 - 0.2 * place) / 0.15) ** 2))
    return X, bump + 0.3 * np.sin(2 * np.pi * THETA + 2 * phase), 0.1


def uneven_noise(rng):
    """Noise that grows tenfold along the curve, and with its level."""
    X, truth = make_curves(600, 100, random_state=rng)
    truth += 2 * np.sin(np.pi * THETA)
    return X, truth, (0.02 + 0.2 * THETA**2) * (1 + np.abs(truth)) / 2


def split(source, rng):
    """Training pairs, test inputs, the test curves to score on, and those that bands must hold."""
    if callable(source):
        X, truth, noise = source(rng)
        Y = truth + noise * rng.normal(size=truth.shape)
        return X[:100], Y[:100], X[100:], truth[100:], Y[100:]
    X, Y = source
    train, test = np.split(rng.permutation(len(X)), [round(0.7 * len(X))])
    return X[train], Y[train], X[test], Y[test], Y[test]


def widths(X, decades):
    return 10.0 ** np.asarray(decades) / np.median(pdist(X, "sqeuclidean"))


def kernel_ridge(X, Y, X_new):
    """Centred KernelRidge, tuned over 9 widths and 19 penalties by five-fold squared error."""
    Y, errors = filled(Y), {}
    for gamma in widths(X, np.arange(-3, 1.1, 0.5)):
        K = rbf_kernel(X, gamma=gamma)
        for train, test in FOLDS.split(X):
            values, vectors = np.linalg.eigh(K[np.ix_(train, train)])
            mean, left = Y[train].mean(axis=0), K[np.ix_(test, train)] @ vectors
            right = vectors.T @ (Y[train] - mean)
            for alpha in np.logspace(-7, 2, 19):
                error = np.sum((left / (values + alpha) @ right + mean - Y[test]) ** 2)
                errors[gamma, alpha] = errors.get((gamma, alpha), 0) + error
    (gamma, alpha), mean = min(errors, key=errors.get), Y.mean(axis=0)
    return KernelRidge(alpha, kernel="rbf", gamma=gamma).fit(X, Y - mean).predict(X_new) + mean


def svr(X, Y, X_new):
    """One SVR for each location, with γ and C tuned by absolute error on five of the locations."""
    Y = filled(Y)
    scale = np.abs(Y - np.median(Y, axis=0)).mean()

    def predict(gamma, C, X, Y, X_new):
        K, K_new = rbf_kernel(X, gamma=gamma), rbf_kernel(X_new, X, gamma=gamma)
        model = SVR(kernel="precomputed", C=C, epsilon=0.1, tol=1e-2)
        return scale * np.column_stack([model.fit(K, y / scale).predict(K_new) for y in Y.T])

    def error(candidate):
        probes = Y[:, (np.arange(2, 7) * Y.shape[1]) // 8]
        return sum(
            np.abs(predict(*candidate, X[train], probes[train], X[test]) - probes[test]).sum()
            for train, test in FOLDS.split(X)
        )

    candidates = [(gamma, C) for gamma in widths(X, [-2, -1, 0]) for C in (0.3, 3, 30, 300)]
    return predict(*min(candidates, key=error), X, Y, X_new)


def trial(source, points, curves, seed):
    rng = np.random.default_rng(seed)
    X, Y, X_test, truth, Y_test = split(source, rng)
    dirty, bad = add_global_outliers(Y, curves, random_state=rng)
    dirty = add_local_outliers(dirty, points, amplitude=np.nanmax(np.abs(Y)), random_state=rng)[0]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".* curves are unusual")
        model = FunctionalRegressorCV().fit(X, dirty)
    strict = model
    if not model.outliers()["fault"].all():
        strict = FunctionalRegressorCV(mask_outliers="all").fit(X, dirty)
    huber, square = (
        FunctionalRegressorCV(loss, mask_outliers=False).fit(X, dirty)
        for loss in (None, SquaredNorm())
    )
    bands = (own.predict_band(X_test) for own in (model, strict))
    return (
        nmse(truth, kernel_ridge(X, Y, X_test)),
        *(nmse(truth, own.predict(X_test)) for own in (model, huber, square)),
        nmse(truth, kernel_ridge(X, dirty, X_test)),
        nmse(truth, svr(X, dirty, X_test)),
        nmse(truth, np.broadcast_to(np.nanmedian(dirty, axis=0), truth.shape)),
        model.outlier_curves_[bad].mean() if curves else np.nan,
        model.outlier_curves_[~bad].mean(),
        *(1 - ((Y_test < lower) | (Y_test > upper)).any(axis=1).mean() for lower, upper in bands),
    )


def contaminated(data):
    studies = [
        ("DTI", data.get("DTI"), MILD | HEAVY),
        ("synthetic", synthetic, MILD | HEAVY),
        ("lip", data.get("lip"), {"none": (0, 0)}),
        ("non-linear", non_linear, MILD),
        ("uneven noise", uneven_noise, MILD),
    ]
    for name, source, contaminations in studies:
        for label, shares in contaminations.items() if source else ():
            results = each(trial, [(source, *shares, seed) for seed in SEEDS])
            yardstick, *means = np.mean(results, axis=0)
            ratios = (f"{error / yardstick:.2f}" for error in means[:-4])
            yield row(name, label, *ratios, *map(percent, means[-4:]))


if __name__ == "__main__":
    given = options(__doc__)
    rows = list(contaminated(real_data(given.data)))
    if given.write:
        models = ["convfor", "Unmasked Huber", "Square loss", "KernelRidge", "SVR", "Median curve"]
        flags = ["Bad curves found", "Good curves flagged", "Coverage", 'With `"all"`']
        publish("accuracy.md", ["Data", "Contamination", *models, *flags], rows, "contaminated")
