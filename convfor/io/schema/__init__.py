"""The saved format: every kind of object that a file can hold, with its fields."""

from convfor.io.schema import estimators, foreign, kernels, losses, noise, predictors, tables

# Raise this when an entry changes, and migrate the older files. Format 2 lacks only the fields
# that have defaults, and it wrote NaN and Infinity, which are not JSON.
FORMAT_VERSION = 3
SCHEMA = [
    entry
    for area in (estimators, predictors, kernels, losses, tables, noise, foreign)
    for entry in area.ENTRIES
]
