"""Objects as JSON and arrays. Only the classes listed here are ever written or built.

The names of these classes and of their fields are part of the file format.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from sklearn import config_context, model_selection
from sklearn.base import BaseEstimator
from sklearn.gaussian_process import kernels as process_kernels

from .. import functions, losses
from ..kernels import FeatureMap, kinds
from ..numerics import Array

_T = TypeVar("_T", bound=type)
_CLASSES: dict[str, type] = {}
_ROUTED_METHODS = ("fit", "predict", "score")


def storable(cls: _T) -> _T:
    """Allow a dataclass or an estimator of a higher layer in saved models."""
    _CLASSES[cls.__name__] = cls
    return cls


def _allow(module: Any, names: str, prefix: str = "") -> None:
    _CLASSES.update({prefix + name: getattr(module, name) for name in names.split()})


storable(FeatureMap)
_allow(functions, "Ball Box InfConv Norm Pinball Scaled SquaredNorm Sum")
_allow(losses, "EpsilonInsensitive Huber")
_allow(kinds, "Custom Gaussian Named Precomputed Shifted")
_allow(
    process_kernels,
    "ConstantKernel DotProduct ExpSineSquared Exponentiation Matern PairwiseKernel Product RBF "
    "RationalQuadratic Sum WhiteKernel",
    "sklearn.",
)
_allow(
    model_selection,
    "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut "
    "PredefinedSplit RepeatedKFold ShuffleSplit TimeSeriesSplit",
    "sklearn.",
)


def encode(value: Any, arrays: list[Array], place: str) -> Any:
    """A value as JSON, with its arrays appended to ``arrays``. ``place`` names it in errors."""

    def each(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: encode(item, arrays, f"{place}.{key}") for key, item in items.items()}

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (list, tuple, range)):
        kind = "tuple" if isinstance(value, tuple) else "list"
        return {kind: [encode(item, arrays, place) for item in value]}
    if isinstance(value, Mapping):
        return {"dict": each(value)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": encode(value.get_state(), arrays, place)}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return {"objects": encode(array.ravel().tolist(), arrays, place), "shape": array.shape}
        if not any(array is known for known in arrays):
            arrays.append(array)
        return {"array": next(k for k, known in enumerate(arrays) if known is array)}

    name = next((name for name, cls in _CLASSES.items() if type(value) is cls), None)
    if name is None:
        raise TypeError(
            f"Cannot save {place} = {value!r}: a saved model holds no Python code, such as a "
            "callable or a class of your own. Use built-in losses and named or "
            "sklearn.gaussian_process kernels, or pickle the model."
        )
    node: dict[str, Any] = {"class": name, "fields": each(_fields(value))}
    if isinstance(value, BaseEstimator):
        state = {key: item for key, item in vars(value).items() if key not in node["fields"]}
        if state.pop("_metadata_request", None) is not None:
            routing = value.get_metadata_routing()
            node["routing"] = {name: getattr(routing, name).requests for name in _ROUTED_METHODS}
        node["state"] = each({key: item for key, item in state.items() if _is_state(value, key)})
    return node


def decode(node: Any, read_array: Callable[[int], Array]) -> Any:
    """The inverse of `encode`."""

    def each(items: dict[str, Any]) -> dict[str, Any]:
        return {key: decode(item, read_array) for key, item in items.items()}

    match node:
        case None | bool() | int() | float() | str():
            return node
        case {"list": items}:
            return [decode(item, read_array) for item in items]
        case {"tuple": items}:
            return tuple(decode(item, read_array) for item in items)
        case {"dict": items}:
            return each(items)
        case {"array": int(k)}:
            return read_array(k)
        case {"objects": items, "shape": shape}:
            return np.fromiter(decode(items, read_array), dtype=object).reshape(shape)
        case {"random_state": state}:
            generator = np.random.RandomState()
            generator.set_state(decode(state, read_array))
            return generator
        case {"class": name, "fields": fields} if name in _CLASSES:
            fields = each(fields)
            value = _CLASSES[name](*fields.pop("terms", ()), **fields)
            for key, item in each(node.get("state", {})).items():
                if not _is_state(value, key):
                    raise ValueError(f"{name} has no attribute {key!r}")
                setattr(value, key, item)
            for method in _ROUTED_METHODS if "routing" in node else ():
                with config_context(enable_metadata_routing=True):
                    getattr(value, f"set_{method}_request")(**node["routing"][method])
            return value
    raise ValueError(f"unknown entry {str(node)[:60]}")


def _fields(value: Any) -> dict[str, Any]:
    """The arguments that build the value."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    held = getattr(value, "cvargs", {}) | vars(value)  # repeated splitters keep some in cvargs
    return {name: held[name] for name in inspect.signature(type(value)).parameters}


def _is_state(model: Any, key: str) -> bool:
    """Whether an attribute is one that ``fit`` sets."""
    if key.startswith("_"):
        return any(key in inspect.get_annotations(cls) for cls in type(model).__mro__ if _own(cls))
    return key.endswith("_") and not hasattr(type(model), key)


def _own(cls: type) -> bool:
    return cls.__module__.startswith("convfor.")
