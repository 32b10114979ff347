"""The base class of the functions that read the locations of a curve."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from convfor.functions.node import Node
from convfor.functions.polyline import Polyline
from convfor.functions.sites import Rows, Sites
from convfor.numerics import Array


@dataclass(frozen=True)
class Located(Node):
    """A function that holds the ``sites`` it is bound to. Until then they are evenly spread."""

    sites: Sites | None = field(default=None, kw_only=True)

    located = True
    needs_line = True

    def bound_to(self, sites: Sites) -> Node:
        if self.needs_line:
            sites.require_line(self)
        return replace(self, sites=sites)

    def rows(self, index: Rows) -> Node:
        if self.sites is None or len(self.sites.points) == 1:
            return self
        return replace(self.mapped(lambda f: f.rows(index)), sites=self.sites.rows(index))  # type: ignore[type-var]

    def _fields(self) -> dict[str, object]:
        return {name: value for name, value in super()._fields().items() if name != "sites"}

    def line(self, mu: Array, shape: tuple[int, ...]) -> Polyline:
        """The observed points of a table of this shape."""
        return Polyline(self.sites, mu, shape)

    @property
    def repeated(self) -> bool:
        """Whether some curve has two entries at one location."""
        return self.sites is not None and self.sites.repeated
