"""Objects of NumPy and scikit-learn that users pass as parameters."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.gaussian_process import kernels

from convfor.io.entry import Entry

_BITS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_KERNELS = {
    "ConstantKernel": "constant_value constant_value_bounds",
    "DotProduct": "sigma_0 sigma_0_bounds",
    "ExpSineSquared": "length_scale periodicity length_scale_bounds periodicity_bounds",
    "Exponentiation": "kernel exponent",
    "Matern": "length_scale length_scale_bounds nu",
    "PairwiseKernel": "gamma gamma_bounds metric pairwise_kernels_kwargs",
    "Product": "k1 k2",
    "RBF": "length_scale length_scale_bounds",
    "RationalQuadratic": "length_scale alpha length_scale_bounds alpha_bounds",
    "Sum": "k1 k2",
    "WhiteKernel": "noise_level noise_level_bounds",
}
_SPLITTERS = {
    "GroupKFold": "n_splits shuffle random_state",
    "GroupShuffleSplit": "n_splits test_size train_size random_state",
    "KFold": "n_splits shuffle random_state",
    "LeaveOneGroupOut": "",
    "LeaveOneOut": "",
    "LeavePGroupsOut": "n_groups",
    "LeavePOut": "p",
    "PredefinedSplit": "test_fold",
    "ShuffleSplit": "n_splits test_size train_size random_state",
    "TimeSeriesSplit": "n_splits max_train_size test_size gap",
}


def _random_state(state: Any) -> np.random.RandomState:
    name = state["bit_generator"] if isinstance(state, dict) else state[0]
    if name not in _BITS:
        raise ValueError(f"unknown bit generator {name!r}")
    generator = np.random.RandomState(getattr(np.random, name)())
    generator.set_state(state)
    return generator


ENTRIES = [
    *(Entry(f"sklearn.{name}", getattr(kernels, name), own) for name, own in _KERNELS.items()),
    *(
        Entry(f"sklearn.{name}", getattr(model_selection, name), own)
        for name, own in _SPLITTERS.items()
    ),
    Entry(
        "sklearn.RepeatedKFold",
        model_selection.RepeatedKFold,
        "n_splits n_repeats random_state",
        write=lambda cv: {**cv.cvargs, "n_repeats": cv.n_repeats, "random_state": cv.random_state},
    ),
    Entry(
        "numpy.RandomState",
        np.random.RandomState,
        "state",
        write=lambda generator: {"state": generator.get_state(legacy=False)},
        read=_random_state,
    ),
]
