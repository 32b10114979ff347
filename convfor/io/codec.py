"""Objects as JSON and arrays. Only what a schema lists is ever written or built."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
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

    def fields_of(self, value: Any) -> dict[str, Any]:
        """What is stored of a value."""
        if self.write:
            return self.write(value)
        return {name: getattr(value, name) for name in self.fields.split()}

    def state_of(self, value: Any) -> dict[str, Any]:
        """The attributes of a value that are stored beside its fields."""
        held = value.__getstate__()
        return {name: held[name] for name in self.state.split() if name in held}

    def build(self, fields: dict[str, Any], state: dict[str, Any]) -> Any:
        """The value that was stored."""
        for given, known in ((fields, self.fields), (state, self.state)):
            if unknown := given.keys() - set(known.split()):
                raise ValueError(f"{self.name} has no field {min(unknown)!r}")
        value = (self.read or self.type)(**fields)
        for name, item in state.items():
            setattr(value, name, item)
        return value


class Encoder:
    """Turns values into JSON, and collects their ``arrays``."""

    def __init__(self, schema: Sequence[Entry]) -> None:
        self.entries = {entry.type: entry for entry in schema}
        self.arrays: list[Array] = []

    def __call__(self, value: Any, place: str) -> Any:
        """A value as JSON. ``place`` names it in errors."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = float(value) if value.dtype.kind == "f" else value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if type(value) in self.entries:
            return self._record(self.entries[type(value)], value, place)
        if isinstance(value, range):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, (list, tuple)):
            kind = "tuple" if isinstance(value, tuple) else "list"
            return {kind: [self(item, place) for item in value]}
        if isinstance(value, Mapping):
            if all(isinstance(key, str) for key in value):
                return {"dict": self._each(value, place)}
            return {"pairs": self(list(value.items()), place)}
        if isinstance(value, np.generic):
            return {"scalar": self(np.asarray(value), place)}
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value), place)
        if isinstance(value, Iterator):
            raise TypeError(
                f"Cannot save {place}: it is a generator, which the fit has used up. "
                "Pass a list of its items instead, or call set_params to replace it."
            )
        raise TypeError(
            f"Cannot save {place} = {value!r}: a saved model holds no Python code, such as a "
            "callable or a class of your own. Use built-in losses and named or "
            "sklearn.gaussian_process kernels, or pickle the model (cloudpickle takes lambdas)."
        )

    def _each(self, items: Mapping[str, Any], place: str) -> dict[str, Any]:
        return {key: self(item, f"{place}.{key}") for key, item in items.items()}

    def _array(self, array: Array, place: str) -> Any:
        if array.dtype.hasobject:
            return {"objects": self(array.ravel().tolist(), place), "shape": array.shape}
        if not any(array is known for known in self.arrays):
            self.arrays.append(array)
        return {"array": next(k for k, known in enumerate(self.arrays) if known is array)}

    def _record(self, entry: Entry, value: Any, place: str) -> Any:
        node = {"class": entry.name, "fields": self._each(entry.fields_of(value), place)}
        if entry.state:
            node["state"] = self._each(entry.state_of(value), place)
            if getattr(value, "_metadata_request", None) is not None:
                routing = value.get_metadata_routing()
                node["routing"] = {key: getattr(routing, key).requests for key in _ROUTED_METHODS}
        return node


class Decoder:
    """Builds values from JSON.

    ``array`` reads the file's array of a number. ``upgrades`` names the steps that bring entries
    of an older format up to date, oldest first.
    """

    def __init__(
        self,
        schema: Sequence[Entry],
        array: Callable[[int], Array],
        upgrades: Sequence[tuple[str, Upgrade]] = (),
    ) -> None:
        self.entries = {entry.name: entry for entry in schema}
        self.array = array
        self.upgrades = upgrades

    def __call__(self, node: Any) -> Any:
        """The value that some JSON stands for."""
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"float": str(text)}:
                return float(text)
            case {"list": items}:
                return list(map(self, items))
            case {"tuple": items}:
                return tuple(map(self, items))
            case {"range": [int(start), int(stop), int(step)]}:
                return range(start, stop, step)
            case {"dict": items}:
                return self._each(items)
            case {"pairs": items}:
                return dict(self(items))
            case {"array": int(k)}:
                return self.array(k)
            case {"scalar": array}:
                return self(array)[()]
            case {"objects": items, "shape": shape}:
                return np.fromiter(self(items), dtype=object).reshape(shape)
            case {"random_state": state}:  # as format 1 wrote it
                return self.entries["numpy.RandomState"].build({"state": self(state)}, {})
            case {"class": name} if name in self.entries:
                return self._record(self.entries[name], node)
        raise ValueError(f"unknown entry {str(node)[:60]}")

    def _each(self, items: dict[str, Any]) -> dict[str, Any]:
        return {key: self(item) for key, item in items.items()}

    def _record(self, entry: Entry, node: dict[str, Any]) -> Any:
        fields = self._each(node["fields"])
        state = self._each(node.get("state", {}))
        for name, upgrade in self.upgrades:
            if name == entry.name:
                upgrade(fields, state)
        value = entry.build(fields, state)
        for method in _ROUTED_METHODS if "routing" in node else ():
            with config_context(enable_metadata_routing=True):
                getattr(value, f"set_{method}_request")(**node["routing"][method])
        return value
