"""The saved format: every kind of object that a file can hold, with its fields."""

from . import estimators, foreign, kernels, losses, noise, predictors, tables

# Raise this when an entry changes or changes its meaning, and migrate the older files.
FORMAT_VERSION = 2
SCHEMA = [
    entry
    for area in (estimators, predictors, kernels, losses, tables, noise, foreign)
    for entry in area.ENTRIES
]
