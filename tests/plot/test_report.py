"""The HTML report."""

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from convfor import FunctionalRegressorCV, MultiCurveRegressor, SquaredNorm, load

MARKUP = '<script>alert("x")</script> & $\\frac$ "><img src=x>'
QUICK = {"lam": 1e-4, "gamma": 0.1, "output_gamma": 3.0, "output_transform": None, "cv": 2}
QUICK |= {"fit_intercept": True, "loss": SquaredNorm()}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def curves(rng, n=60, m=12):
    X = rng.uniform(-1, 1, (n, 2))
    return X, 5 + 2 * X[:, :1] * np.linspace(1, 2, m) + 0.1 * rng.normal(size=(n, m))


def test_it_tells_the_truth_and_keeps_labels_as_text(rng, tmp_path):
    X, Y = curves(rng)
    Y[5, 2:8] = -999
    rows = [f"{MARKUP} {k}" for k in range(60)]
    X = pd.DataFrame({MARKUP: X[:, 0], "wind": X[:, 1]}, index=rows)
    Y = pd.DataFrame(Y, rows, [f"<b>{letter}" for letter in "abcdefghijkl"])
    FunctionalRegressorCV().fit(X, Y).save(tmp_path / "model")
    load(tmp_path / "model").report(tmp_path / "report.html", title=MARKUP)

    page = Page(tmp_path / "report.html")
    assert {MARKUP, rows[5], "<b>c", "<b>h", "sentinel value -999"} <= set(page.texts)
    assert ("p", {"class": "warning"}) not in page.tags
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    sources = [given["src"] for _, given in page.tags if "src" in given]
    assert len(sources) >= 3
    assert all(source.startswith("data:image/png;base64,") for source in sources)
    errors = re.search(r"([\d.]+)usual error, against ([\d.]+)", "".join(page.texts)).groups()
    typical = np.sqrt(Y.drop(rows[5]).var(ddof=0).mean())
    assert list(map(float, errors)) == [pytest.approx(0.1, 0.2), pytest.approx(typical, 0.3)]
    assert any(given.get("alt") == f"The contrast of {MARKUP}" for _, given in page.tags)


@pytest.mark.filterwarnings("ignore:Too much of the data")  # four curves can hardly be judged
@pytest.mark.parametrize("kind", ["locations", "surface", "precomputed", "vector", "tiny"])
def test_every_kind_of_model_has_one(kind, rng, tmp_path):
    (X, Y), settings, locations = curves(rng, 4 if kind == "tiny" else 30), {}, None
    Y[2] += 30 * (kind != "tiny")
    if kind == "locations":
        locations = np.linspace(0, 1, 12) + rng.normal(0, 0.01, Y.shape)
    elif kind == "surface":
        settings = {"grid": [(a, b) for a in range(3) for b in range(4)]}
    elif kind == "precomputed":
        X, settings = rbf_kernel(X, gamma=0.1), {"kernel": "precomputed", "gamma": None}
    elif kind == "vector":
        Y = Y[:, 0]
    model = FunctionalRegressorCV(**QUICK | settings).fit(X, Y, locations=locations)
    model.report(tmp_path / "report.html")
    texts = Page(tmp_path / "report.html").texts
    assert f"{model.best_estimator_.duality_gap_:.1e}" in texts
    assert "too few curves" in texts if kind == "tiny" else any(t.startswith("2: ") for t in texts)


def test_the_outer_fold_shows_a_band_that_fails(rng, tmp_path):
    X, Y = curves(rng, 120)
    Y[90:] += 0.3 * rng.normal(size=(30, 12))
    model = FunctionalRegressorCV(time_ordered=True, mask_outliers=False, **QUICK).fit(X, Y)
    model.report(tmp_path / "report.html")
    text = "".join(Page(tmp_path / "report.html").texts)
    assert "The band does not hold. " in text and "previous curve" in text


def test_several_outputs_on_given_curves(rng, tmp_path):
    X, Y = curves(rng, 80)
    model = MultiCurveRegressor(FunctionalRegressorCV(**QUICK), ["a"] * 6 + ["b"] * 6)
    model.fit(X[:40], Y[:40])
    Y[40:, 6:] += 1
    model.report(tmp_path / "report.html", 2024, X[39:], Y[39:])
    text = "".join(Page(tmp_path / "report.html").texts)
    lower, upper = model.estimators_[0].predict_band(X[39:])
    held = ((lower <= Y[39:, :6]) & (upper >= Y[39:, :6])).all(axis=1).sum()
    verdicts = re.findall(r"The band (holds|does not hold)\D+(\d+) of 41", text)
    assert [verdict for verdict, _ in verdicts] == ["does not hold", "holds", "does not hold"]
    assert int(verdicts[1][1]) == held and "1 of these curves were among the training" in text


def test_refusals_name_the_remedy(data, tmp_path):
    with pytest.raises(FileNotFoundError, match="create the folder"):
        FunctionalRegressorCV(**QUICK).fit(*data).report(tmp_path / "no" / "report.html")
    with pytest.raises(ValueError, match="must be refitted"):
        load(Path(__file__).parents[1] / "saved" / "format1_search.convfor").report(
            tmp_path / "page"
        )
