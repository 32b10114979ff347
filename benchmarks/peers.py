"""The ordinary models that convfor is measured against. Each returns its curves for ``X_new``."""

import numpy as np
import pandas as pd
from common import filled, one_hot
from scipy.spatial.distance import pdist
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler


def standardised(X, X_new):
    """Two tables, one-hot and scaled by the first, with gaps at its mean."""
    both = one_hot(pd.concat([X, X_new]))
    scaled = StandardScaler().fit(both[: len(X)]).transform(both)
    return np.split(np.nan_to_num(scaled), [len(X)])


def kernel_ridge(X, Y, X_new):
    """Centred, RBF, and tuned by leave-one-out over 9 widths and 19 penalties."""
    (X, X_new), Y = standardised(X, X_new), filled(Y)
    mean, fits = Y.mean(axis=0), []
    for gamma in 10 ** np.arange(-3, 1.1, 0.5) / np.median(pdist(X, "sqeuclidean")):
        values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=gamma))
        rotated = vectors.T @ (Y - mean)
        for alpha in np.logspace(-7, 2, 19):
            scaled = vectors / (values + alpha)
            dual = scaled @ rotated
            left_out = dual / (scaled * vectors).sum(axis=1, keepdims=True)
            fits.append((np.mean(left_out**2), gamma, dual))
    _, gamma, dual = min(fits, key=lambda fit: fit[0])
    return rbf_kernel(X_new, X, gamma=gamma) @ dual + mean


def ridge(X, Y, X_new):
    X, X_new = standardised(X, X_new)
    return RidgeCV(np.logspace(-3, 5, 17)).fit(X, filled(Y)).predict(X_new)


def extra_trees(X, Y, X_new):
    X, X_new = standardised(X, X_new)
    trees = ExtraTreesRegressor(200, max_features=0.33, min_samples_leaf=2, random_state=0)
    return trees.fit(X, filled(Y)).predict(X_new)


def boosting(X, Y, X_new, **loss):
    """Gradient boosting on one row for each observed point."""
    Y = np.asarray(Y, dtype=float)
    rows, new_rows = np.split(_by_point(pd.concat([X, X_new]), Y.shape[1]), [len(X)])
    trees, leaves = (400, 31) if len(X) >= 200 else (150, 8)
    model = HistGradientBoostingRegressor(
        learning_rate=0.06,
        max_iter=trees,
        max_leaf_nodes=leaves,
        max_features=0.6,
        early_stopping=False,
        random_state=0,
        **loss,
    ).fit(rows[~np.isnan(Y)], Y[~np.isnan(Y)])
    return model.predict(new_rows.reshape(-1, rows.shape[2])).reshape(len(X_new), -1)


def _by_point(X, m):
    """The location, the scalars, and of each curve its value there and earlier, and summaries."""
    features = [np.arange(m)]
    for name in X.columns.unique(level=0):
        values = one_hot(X[[name]])
        if X[[name]].shape[1] > 1:
            there = np.round(np.linspace(0, values.shape[1] - 1, m)).astype(int)
            features += [values[:, there], values[:, there[np.maximum(np.arange(m) - m // 12, 0)]]]
            values = np.c_[values.mean(axis=1), values.max(axis=1), values.min(axis=1)]
        features += list(values.T[:, :, None])
    return np.stack(np.broadcast_arrays(*features), axis=2)


PEERS = {
    "Kernel ridge": kernel_ridge,
    "RidgeCV": ridge,
    "Extra trees": extra_trees,
    "Boosting": boosting,
}
# Their test errors on `held_out_splits`, as given in the README that comes with the data sets.
RECORDED = {
    "bike": (2546, 3970, 2772, 1669),
    "adelaide": (15180, 34650, 15800, 16920),
    "air": (0.002601, 0.003485, 0.01063, 0.003865),
    "canada": (0.08986, 0.1121, 0.09352, 0.1054),
    "viscosity": (0.09701, 0.09054, 0.1101, 0.09478),
    "yields": (0.002177, 0.002073, 0.003895, 0.003038),
    "river": (0.197, 0.1463, 0.2784, 0.6728),
    "pedestrians": (11960, 13420, 6943, 11300),
    "london": (4658, 6101, 4859, 3783),
    "dti_visits": (0.004267, 0.004208, 0.004329, 0.004995),
    "grf": (0.0371, 0.03239, 0.03727, 0.04227),
    "climate": (0.0002759, 0.008421, 0.004702, 0.001783),
    "trips": (0.6171, 0.6188, 0.6118, 0.6395),
}
