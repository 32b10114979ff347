"""What several fits share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TypeVar, cast

_T = TypeVar("_T")
_ALWAYS_KEPT = 4  # what one fit uses: the input kernel, two factors and the centred curves


class Cache:
    """Values by all that they were built from, the training set and so its weights included.

    It never changes a result, and is pickled empty.

    Parameters
    ----------
    capacity : float
        How many numbers it may hold; beyond that, what was used longest ago makes room.
    """

    def __init__(self, capacity: float = 20_000_000) -> None:
        self.capacity = capacity
        self._entries: dict[Hashable, tuple[object, int]] = {}

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return Cache, (self.capacity,)

    def get(self, key: Hashable, build: Callable[[], _T], size: Callable[[_T], int]) -> _T:
        """The value of a key, which is built if it is not there."""
        entries = self._entries
        # Threads may share the cache. Each step here is atomic, so at worst two build the same.
        if (entry := entries.pop(key, None)) is None:
            value = build()
            entry, held = (value, size(value)), list(entries.items())
            while len(held) > _ALWAYS_KEPT and sum(n for _, (_, n) in held) > self.capacity:
                entries.pop(held.pop(0)[0], None)
        entries[key] = entry
        return cast(_T, entry[0])
