"""One entry of the saved format: a name, its fields, and the class that holds them today."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Entry:
    """How one kind of object is stored.

    ``name`` and ``fields`` are the format, and never change. Each field is the attribute and the
    keyword argument of the same name, unless ``write`` and ``read`` say otherwise. So a class can
    be renamed or reshaped with no change to any file.
    """

    name: str
    cls: type | str  # "module:name" for a class that must not be imported here
    fields: str = ""  # separated by spaces
    write: Callable[[Any], dict[str, Any]] | None = None  # the fields of an object
    read: Callable[..., Any] | None = None  # the object, from its fields as keywords
    state: str = ""  # attributes that are set afterwards, if the object has them

    def holds(self, value: Any) -> bool:
        """Whether the value is of exactly this class."""
        if isinstance(self.cls, str) and self.cls.partition(":")[0] not in sys.modules:
            return False
        return type(value) is self.type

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
        """The attributes that it has besides."""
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
