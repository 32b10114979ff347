"""Objects as JSON and arrays. Only what a schema lists is ever written or built."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
from sklearn import config_context

from convfor.numerics import Array

Stored = dict[str, Any]  # the fields of an object, or its further attributes
Upgrade = Callable[[Stored, Stored], None]  # changes both in place into those of the next format

_ROUTED_METHODS = ("fit", "predict", "score")


@dataclass(frozen=True)
class Entry:
    """How one kind of object is stored.

    ``name`` and ``fields`` are the format. Each field is the attribute and the
    keyword argument of the same name, unless ``write`` and ``read`` say otherwise. So a class can
    be renamed or reshaped with no change to any file.
    """

    name: str
    cls: type | str  # "module:name" for an estimator, which lies above this layer
    fields: str = ""  # separated by spaces
    write: Callable[[Any], dict[str, Any]] | None = None  # the fields of an object
    read: Callable[..., Any] | None = None  # the object, from its fields as keywords
    state: str = ""  # attributes that are set afterwards, if the object has them

    @property
    def type(self) -> Any:
        """The class."""
        return resolve_name(self.cls) if isinstance(self.cls, str) else self.cls

    def fields_of(self, value: Any) -> Stored:
        """The fields that are stored of a value."""
        names = self.fields.split()
        return self.write(value) if self.write else {name: getattr(value, name) for name in names}

    def state_of(self, value: Any) -> dict[str, Any]:
        """The attributes of a value that are stored beside its fields."""
        held = value.__getstate__()
        return {name: held[name] for name in self.state.split() if name in held}

    def build(self, fields: dict[str, Any], state: dict[str, Any]) -> Any:
        """The value that was stored."""
        unknown = (fields.keys() - self.fields.split()) | (state.keys() - self.state.split())
        if unknown:
            raise ValueError(f"{self.name} has no field {min(unknown)!r}")
        value = (self.read or self.type)(**fields)
        for name, item in state.items():
            setattr(value, name, item)
        return value


def encode(value: Any, place: str, entries: Mapping[type, Entry], arrays: list[Array]) -> Any:
    """A value as JSON. ``place`` names it in errors.

    Its arrays are appended to ``arrays``, each once, and the JSON holds their numbers.
    """
    nested = partial(encode, entries=entries, arrays=arrays)

    def each(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: nested(item, f"{place}.{key}") for key, item in items.items()}

    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = float(value) if value.dtype.kind == "f" else value.item()
    match value:
        case float() if not np.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case _ if type(value) in entries:
            entry = entries[type(value)]
            node = {"class": entry.name, "fields": each(entry.fields_of(value))}
            if entry.state:
                node["state"] = each(entry.state_of(value))
            if entry.state and getattr(value, "_metadata_request", None) is not None:
                routing = value.get_metadata_routing()
                node["routing"] = {key: getattr(routing, key).requests for key in _ROUTED_METHODS}
            return node
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case list():
            return {"list": [nested(item, place) for item in value]}
        case tuple():
            return {"tuple": [nested(item, place) for item in value]}
        case Mapping() if all(isinstance(key, str) for key in value):
            return {"dict": each(value)}
        case Mapping():
            return {"pairs": nested(list(value.items()), place)}
        case np.generic():
            return {"scalar": nested(np.asarray(value), place)}
        case _ if hasattr(value, "__array__"):
            array = np.asarray(value)
            if array.dtype.hasobject:
                return {"objects": nested(array.ravel().tolist(), place), "shape": array.shape}
            if not any(array is known for known in arrays):
                arrays.append(array)
            return {"array": next(k for k, known in enumerate(arrays) if known is array)}
        case Iterator():
            raise TypeError(
                f"Cannot save {place}: it is a generator, which the fit has used up. "
                "Pass a list of its items instead, or call set_params to replace it."
            )
    raise TypeError(
        f"Cannot save {place} = {value!r}: a saved model holds no Python code, such as a "
        "callable or a class of your own. Use built-in losses and named or "
        "sklearn.gaussian_process kernels, or pickle the model (cloudpickle takes lambdas)."
    )


def decode(
    node: Any,
    entries: Mapping[str, Entry],
    array: Callable[[int], Array],
    upgrades: Sequence[tuple[str, Upgrade]] = (),
) -> Any:
    """The value that some JSON stands for.

    ``array`` reads the file's array of a number. ``upgrades`` names the steps that bring entries
    of an older format up to date, oldest first.
    """
    nested = partial(decode, entries=entries, array=array, upgrades=upgrades)
    match node:
        case None | bool() | int() | float() | str():
            return node
        case {"float": str(text)}:
            return float(text)
        case {"list": items}:
            return list(map(nested, items))
        case {"tuple": items}:
            return tuple(map(nested, items))
        case {"range": [int(start), int(stop), int(step)]}:
            return range(start, stop, step)
        case {"dict": items}:
            return {key: nested(item) for key, item in items.items()}
        case {"pairs": items}:
            return dict(nested(items))
        case {"array": int(k)}:
            return array(k)
        case {"scalar": scalar}:
            return nested(scalar)[()]
        case {"objects": items, "shape": shape}:
            return np.fromiter(nested(items), dtype=object).reshape(shape)
        case {"random_state": state}:  # as format 1 wrote it
            return entries["numpy.RandomState"].build({"state": nested(state)}, {})
        case {"class": name, "fields": stored} if name in entries:
            fields = nested({"dict": stored})
            state = nested({"dict": node.get("state", {})})
            for upgraded, upgrade in upgrades:
                if upgraded == name:
                    upgrade(fields, state)
            value = entries[name].build(fields, state)
            for method in _ROUTED_METHODS if "routing" in node else ():
                with config_context(enable_metadata_routing=True):
                    getattr(value, f"set_{method}_request")(**node["routing"][method])
            return value
    raise ValueError(f"unknown entry {str(node)[:60]}")
