"""The columns of a later X against those of training, under scikit-learn's rules for names."""

from __future__ import annotations

import numpy as np

from convfor.data.frames import Labels
from convfor.data.labels import are_positions, match_columns, places_among
from convfor.data.notice import warn
from convfor.numerics import Array


def input_order(
    labels: Labels | None, width: int, known: Labels | None, expected: int
) -> Array | None:
    """Which of a later table's columns is each training column; None if they agree."""
    places = None
    if are_names(labels) and are_names(known):
        _require_names(labels or (), known or ())
    elif (places := match_columns(labels, known, "X")) is None:
        _warn_if_unchecked(labels, known)
    if width != expected:
        lost = ""
        if places is not None and known:
            lost = f" It lacks {known[np.setdiff1d(range(expected), places)[0]]!r}."
        raise ValueError(
            f"X has {width} features, but convfor is expecting {expected} features as input, "
            f"as in fit.{lost}"
        )
    return None if places is None else np.argsort(places)


def _warn_if_unchecked(labels: Labels | None, known: Labels | None) -> None:
    if are_names(known) and (labels is None or are_positions(labels)):
        message = "X does not have valid feature names, but the model was fitted with them."
    elif are_names(labels) and (known is None or are_positions(known)):
        message = "X has feature names, but the model was fitted without feature names."
    else:
        return
    warn(f"{message} Columns are paired by position.")


def are_names(labels: Labels | None) -> bool:
    """Whether the labels are all strings."""
    return labels is not None and set(map(type, labels)) == {str}


def _require_names(names: Labels, known: Labels) -> None:
    """Refuse other names, or another order, in the words that scikit-learn's users know."""
    places = places_among(names, known)
    if places is not None and places.tolist() == list(range(len(known))):
        return
    lines = ["The feature names should match those that were passed during fit."]
    for title, odd in [
        ("unseen at fit time", set(names) - set(known)),
        ("seen at fit time, yet now missing", set(known) - set(names)),
    ]:
        if odd:
            shown = [*sorted(map(str, odd))[:5], *["..."] * (len(odd) > 5)]
            lines += [f"Feature names {title}:", *(f"- {name}" for name in shown)]
    if len(lines) == 1:
        lines.append("Feature names must be in the same order as they were in fit.")
    raise ValueError("\n".join([*lines, "Select them with X[list(model.feature_names_in_)]."]))
