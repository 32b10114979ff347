"""The kinds of outlier, and which of them ``mask_outliers`` takes for faults."""

from __future__ import annotations

import numpy as np

Masking = bool | str | tuple[str, ...]  # a checked value of ``mask_outliers``
NAMES = ("stuck", "sentinel", "spike", "unit", "dropout", "unusual")


def read_masking(setting: object) -> Masking:
    """Check ``mask_outliers``. The result is false only if no outliers are looked for."""
    if isinstance(setting, (bool, np.bool_, int)):
        return bool(setting)
    if isinstance(setting, str) and setting in ("report", "all"):
        return setting
    if isinstance(setting, (list, tuple, set, frozenset)) and all(k in NAMES for k in setting):
        return tuple(name for name in NAMES if name in setting) or "none"
    raise ValueError(
        f"mask_outliers must be True, False, 'report', 'all' or a list of kinds among "
        f"{sorted(NAMES)}, got {setting!r}."
    )


def fault_codes(masking: Masking) -> list[int]:
    """The codes of the kinds that are faults. The other kinds count as unusual."""
    if masking in (True, "report"):
        masking = NAMES[:-1]
    chosen = {"all": NAMES, "none": (), False: ()}.get(masking, masking)
    return [code for code, name in enumerate(NAMES, 1) if name in chosen]
