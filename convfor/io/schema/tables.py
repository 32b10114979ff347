"""What a model knows of the user's tables."""

from ...domain import Grid, OwnLocations, Ruler
from ...tables import Sample, TableSchema
from ...tables.categories import Category
from ...tables.imputation import Imputer
from ...tables.inputs import InputSchema
from ...tables.outputs import OutputSchema
from ...variables import Variable
from ..entry import Entry
from . import labels

ENTRIES = [
    *labels.ENTRIES,
    Entry("TableSchema", TableSchema, "x y"),
    Entry("InputSchema", InputSchema, "width labels categories named grouped layout imputer"),
    Entry("Imputer", Imputer, "rows doubts chains"),
    Entry(
        "OutputSchema",
        OutputSchema,
        "grid rulers labels level_names flat own_locations by_label guessed",
    ),
    Entry("Category", Category, "position levels shares gappy"),
    Entry("Variable", Variable, "name columns levels locations boolean"),
    Entry("Ruler", Ruler, "kind origin day_start zone"),
    Entry("Grid", Grid, "points measure rulers rule period"),
    Entry("OwnLocations", OwnLocations, "locations rulers period"),
    Entry("Sample", Sample, "X Y sample_weight domain variables ids grouped entry_weight guessed"),
]
