"""Which columns of X form one variable."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Hashable

from convfor.data.frames import Labels
from convfor.data.labels import are_positions
from convfor.data.locations import locations_in
from convfor.data.notice import warn
from convfor.data.times import is_missing, parse
from convfor.numerics import Array

_SUFFIXED = re.compile(r"(.+?)[_ ]-?\d[\d.:]*\D*")  # such as "NO2_08:30"
_UNNAMED = "*"


def variable_names(labels: Labels | None, variables: object, width: int) -> Labels | None:
    """The variable of each column: from ``variables``, or from the first of several levels."""
    if variables is None:
        return first_level(labels, "X")
    if len(names := listed(variables)) != width:
        given = f"has {len(names)} entries" if names else f"is {variables!r}"
        raise ValueError(
            f"X has {width} columns but variables {given}. Pass a list with the name of each "
            "column's variable, such as ['temperature'] * 24 + ['weekday']."
        )
    return names


def listed(names: object) -> Labels:
    """A parameter that gives each column a name, or nothing if it is no list of names."""
    names = names.tolist() if hasattr(names, "tolist") else names
    if not isinstance(names, Collection) or isinstance(names, (str, dict, set)):
        return ()
    return tuple(names) if all(isinstance(name, Hashable) for name in names) else ()


def first_level(labels: Labels | None, name: str) -> Labels | None:
    """The curve that each column belongs to, if the labels have several levels."""
    pairs = [label for label in labels or () if isinstance(label, tuple) and label]
    if not labels or len(pairs) < len(labels):
        return None
    for label in pairs[1:]:
        if str(label[0]).startswith("Unnamed: ") and parse(label[-1])[0] != "name":
            warn(
                f"Column {label!r} of {name} has no name above it, so it counts as a curve of its "
                "own. If the header had merged cells, repeat the name above each of its columns."
            )
            break
    return tuple(label[0] for label in pairs)


def group_columns(names: Labels) -> dict[Hashable, list[int]]:
    """The columns of each variable, in order of first appearance."""
    groups: dict[Hashable, list[int]] = {}
    for k, name in enumerate(names):
        groups.setdefault(None if is_missing(name) else name, []).append(k)
    return groups


def curve_locations(labels: Labels | None, members: list[int]) -> Array | None:
    """The locations that the labels of one variable's columns name, if they do."""
    if labels is None or are_positions(labels):
        return None
    own = [labels[k] for k in members]
    return locations_in(tuple(c[1:] if isinstance(c, tuple) and len(c) > 1 else c for c in own))


def guess_from_labels(
    labels: Labels, types: list[str], categories: list[int], one_grid: bool
) -> Labels:
    """The variable of each column of a flat table, as far as its labels and types tell.

    Labels that differ only in a number form a curve. But "baseline", "week_1", "week_2" may be a
    single one, so a table of numbers is split only if two of those curves are equally long.
    """
    apart = {k for k, kind in enumerate(types) if kind == "boolean"}.union(categories)
    stems = {k: _stem(label) for k, label in enumerate(labels) if k not in apart}
    lengths = [count for count in Counter(stems.values()).values() if count > 1]
    if one_grid or not (categories or len(set(lengths)) < len(lengths)):
        if not one_grid and lengths and max(lengths) < len(stems):
            first, second, *_ = dict.fromkeys(stems.values())
            warn(
                f"FillGaps takes all the numbers in a row of X as one curve, though the labels "
                f"{first!r} and {second!r} differ. Name each column's variable with variables=."
            )
        stems = dict.fromkeys(stems, _UNNAMED)
    return tuple(stems.get(k, f"{label} (column {k})") for k, label in enumerate(labels))


def _stem(label: Hashable) -> str:
    if parse(label)[0] != "name":
        return _UNNAMED
    suffixed = _SUFFIXED.fullmatch(str(label))
    return f"{suffixed[1]}_*" if suffixed else re.sub(r"-?\d[\d.:]*(e[-+]?\d+)?", "*", str(label))
