"""Pair the rows and the columns of two tables by their labels."""

from __future__ import annotations

import unicodedata
from collections.abc import Hashable, Iterable

import numpy as np

from convfor.data.frames import Labels, is_pandas
from convfor.data.notice import warn
from convfor.data.times import instant, is_missing, parse
from convfor.numerics import Array


def check_alignment(**tables: object) -> None:
    """Refuse tables whose row labels hold the same ids in different places."""
    labelled = [(name, table.index) for name, table in tables.items() if is_pandas(table)]
    for name, index in labelled[1:]:
        first, reference = labelled[0]
        if (
            len(index) != len(reference)
            or type(index) is type(reference)
            and index.equals(reference)
        ):
            continue
        ours, theirs = meanings(reference), meanings(index)
        known = set(ours)
        differing = [row for row, label in enumerate(theirs) if label != ours[row]]
        if not any(theirs[row] in known for row in differing):
            continue
        row = differing[0]
        place = f"row {row} is {reference[row]!s} in {first} but {index[row]!s} in {name}"
        if known == set(theirs):
            raise ValueError(
                f"{first} and {name} have the same row labels in a different order: {place}. Align "
                f"them with {name}.loc[{first}.index], or pass arrays to pair the rows by position."
            )
        # A lag, or an index that was reset, looks the same and is meant.
        if not (are_positions(ours) or are_positions(theirs)):
            warn(
                f"{first} and {name} share row labels that stand in different places: {place}. "
                f"Rows are paired by position. To pair them by label, use {first}.align({name}, "
                "join='inner', axis=0); if the shift is meant, pass arrays."
            )


def are_positions(labels: Iterable[Hashable]) -> bool:
    """Whether the labels are 0, 1, 2, ..., which pandas gives to a table that has none."""
    return all(type(label) is int and label == k for k, label in enumerate(labels))


def places_among(labels: Labels, known: Labels) -> Array | None:
    """The place of each label among the known ones, or None if any has no single place."""
    for keys in (_exact_keys, meanings):
        ours, theirs = keys(known), keys(labels)
        if ours == theirs:
            return np.arange(len(known))
        place = {label: k for k, label in enumerate(ours)}
        if len(place) == len(ours) and all(label in place for label in theirs):
            return np.array([place[label] for label in theirs], dtype=int)
    return None


def match_columns(
    labels: Labels | None, known: Labels | None, name: str, other: str = "the training table"
) -> Array | None:
    """The place of each column among the known ones; None if they are paired as they stand."""
    if labels is None or known is None:
        return None
    places = places_among(labels, known)
    if places is not None and len(set(places.tolist())) == len(places):
        return None if np.array_equal(places, np.arange(len(known))) else places
    ours = set(meanings(known))
    unseen = [label for label, key in zip(labels, meanings(labels), strict=True) if key not in ours]
    if are_positions(labels) or are_positions(known) and len(unseen) == len(labels):
        return None
    cause = f"has columns that differ from those of {other}, and some of their labels repeat"
    if unseen:
        cause = f"has a column {unseen[0]!r} that {other} lacks"
    raise ValueError(
        f"{name} {cause}. Use the same column labels, or pass an array to pair the columns in "
        "the order in which they stand."
    )


def shared_order(
    labels: Labels | None, known: Labels | None, name: str, other: str
) -> Array | slice:
    """The index that puts columns in the order of the known ones, if they share any label."""
    if not labels or not known or len(labels) != len(known):
        return slice(None)
    if set(meanings(labels)).isdisjoint(meanings(known)):
        return slice(None)
    places = match_columns(labels, known, name, other)
    return slice(None) if places is None else np.argsort(places)


def _exact_keys(labels: Iterable[Hashable]) -> list[Hashable]:
    """Labels that can be compared: NaN, NaT and NA all become None."""
    if set(map(type, labels := list(labels))) <= {int, str}:
        return labels
    return [
        tuple(_exact_keys(c)) if isinstance(c, tuple) else None if is_missing(c) else c
        for c in labels
    ]


def tidy(value: Hashable) -> Hashable:
    """A label without what cannot be seen: outer spaces and Unicode's other spellings."""
    if isinstance(value, str):
        return unicodedata.normalize("NFKC", value).strip() or None
    return None if is_missing(value) else value


def meanings(labels: Iterable[Hashable]) -> list[Hashable]:
    """What the labels mean, so that 8 is "8", and a time is the text that a file holds for it."""
    return [tuple(meanings(c)) if isinstance(c, tuple) else _meaning(tidy(c)) for c in labels]


def _meaning(label: Hashable) -> Hashable:
    if isinstance(label, str) and label.isdecimal():
        return int(label)  # a long id has more digits than a float
    if isinstance(label, (int, np.integer)) and not isinstance(label, np.timedelta64):
        return int(label)
    kind, value = parse(label)
    if kind == "date":
        return kind, int(instant(value).astype("datetime64[us]").astype(int)), value.tzinfo is None
    return ("hours", value) if kind in ("clock", "duration") else value
