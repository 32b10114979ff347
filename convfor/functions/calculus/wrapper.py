"""What the rules that take one function share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Self

from ..base import ConvexFunction
from ..node import Node, as_node


class Wrapper(Node):
    """A dataclass around one ``function``, which it keeps as it was written."""

    function: ConvexFunction

    @cached_property
    def inner(self) -> Node:
        """The function as a node."""
        return as_node(self.function)

    def children(self) -> tuple[Node, ...]:
        return (self.inner,)

    def around(self, function: ConvexFunction) -> Self:
        """The same rule on another function."""
        return self if function is self.function else replace(self, function=function)  # type: ignore[type-var]

    def mapped(self, change: Callable[[Node], Node]) -> Self:
        return self.around(change(self.inner))
