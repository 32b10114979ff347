"""How the labels of one coordinate become numbers."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Ruler:
    """The kind, unit and origin of a coordinate, as ``fit`` saw them."""

    kind: str = "number"
