"""What a model knows of the user's tables."""

from convfor.data.categories import Category
from convfor.data.domains import Grid, OwnLocations
from convfor.data.imputation import Imputer
from convfor.data.inputs import InputSchema
from convfor.data.outputs import OutputSchema
from convfor.data.ruler import Ruler
from convfor.data.sample import Sample
from convfor.data.schema import TableSchema
from convfor.data.variables import Variable
from convfor.io.entry import Entry
from convfor.io.schema import labels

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
