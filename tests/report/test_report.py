"""The HTML report."""

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from convfor import FunctionalRegressorCV, load

MARKUP = '<script>alert("x")</script> & $\\frac$ "><img src=x>'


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
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    sources = [given["src"] for _, given in page.tags if "src" in given]
    assert len(sources) >= 3
    assert all(source.startswith("data:image/png;base64,") for source in sources)
    errors = re.search(r"([\d.]+)usual error, against ([\d.]+)", "".join(page.texts)).groups()
    typical = np.sqrt(Y.drop(rows[5]).var(ddof=0).mean())
    assert list(map(float, errors)) == [pytest.approx(0.1, 0.2), pytest.approx(typical, 0.03)]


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
        X, settings = rbf_kernel(X, gamma=0.1), {"kernel": "precomputed"}
    elif kind == "vector":
        Y = Y[:, 0]
    model = FunctionalRegressorCV(**settings).fit(X, Y, locations=locations)
    model.report(tmp_path / "report.html")
    texts = Page(tmp_path / "report.html").texts
    assert f"{model.best_estimator_.duality_gap_:.1e}" in texts
    assert "too few curves" in texts if kind == "tiny" else any(t.startswith("2: ") for t in texts)


def test_refusals_name_the_remedy(data, tmp_path):
    with pytest.raises(FileNotFoundError, match="create the folder"):
        FunctionalRegressorCV().fit(*data).report(tmp_path / "no" / "report.html")
    with pytest.raises(ValueError, match="must be refitted"):
        load(Path(__file__).parents[1] / "saved" / "format1_search.convfor").report(
            tmp_path / "page"
        )
