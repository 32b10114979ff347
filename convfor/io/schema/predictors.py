"""The fitted function."""

from convfor.fit.constraints import Between, Decreasing, Increasing
from convfor.fit.intercept import TypicalCurve
from convfor.fit.linalg.factor import FeatureMap
from convfor.fit.predictor import GridOnly, Predictor
from convfor.fit.transforms import LINKS, Transform, as_transform
from convfor.io.entry import Entry

ENTRIES = [
    Entry(
        "Predictor",
        Predictor,
        "inputs outputs intercept transform constraints concurrent",
        write=lambda value: {
            "concurrent" if k == "terms" else k: v for k, v in vars(value).items()
        },
        read=lambda concurrent=(), **fields: Predictor(**fields, terms=concurrent),
    ),
    Entry("FeatureMap", FeatureMap, "kernel anchors matrix"),
    Entry("GridOnly", GridOnly, "points"),
    Entry("TypicalCurve", TypicalCurve, "knots values period"),
    Entry("Transform", Transform, "name", read=lambda name: LINKS.get(name) or as_transform(name)),
    Entry("Between", Between, "lower upper"),
    Entry("Increasing", Increasing),
    Entry("Decreasing", Decreasing),
]
