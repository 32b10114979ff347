"""The manual's code runs and prints what it shows, and the examples run."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import convfor

ROOT = Path(__file__).resolve().parents[1]
PAGES = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)


def without_figures(text):
    return re.sub(r"\s*\d[\d.e+-]*", " #", text)


@PAGES
def test_code_blocks(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace, printed = {"__name__": "__main__"}, ""
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            printed = capsys.readouterr().out
        elif language == "sh":  # these run the tests themselves, so they are only planned
            for line in code.splitlines():
                make, target = line.split()[:2]
                assert subprocess.run([make, "-n", target], cwd=ROOT).returncode == 0
        elif "seconds" in code:
            assert without_figures(printed) == without_figures(code)
        else:
            assert printed == code
    plt.close("all")


@PAGES
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / target).exists()
        if anchor:
            assert (
                f"# {anchor.replace('-', ' ')}\n"
                in (page.parent / target).read_text("utf-8").lower()
            )


def test_the_reference_names_everything(data):
    names = {*convfor.__all__, *convfor.plot.__all__, *convfor.datasets.__all__} - {"__version__"}
    for model in (convfor.FunctionalRegressor(), convfor.FunctionalRegressorCV()):
        names |= {
            name for name in vars(model.fit(*data)) if not name.startswith(("_", "n_features"))
        }
    assert names <= set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text("utf-8")))


def run_example(name, *arguments):
    command = [sys.executable, "-X", "utf8", ROOT / "examples" / f"{name}.py", *arguments]
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout


def test_the_quickstart_example():
    square, declared = map(float, re.findall(r"loss +(0\.\d+)", run_example("quickstart")))
    assert declared < square / 3


def test_the_dti_example(shared):
    square, *hubers = (
        line.split()[-4:] for line in run_example("dti", shared / "data").splitlines()[-3:]
    )
    assert all(row[0] == "lbfgs" and float(row[-1]) < float(square[-1]) / 3 for row in hubers)


def test_the_study_example(shared, tmp_path):
    printed = run_example("study", shared / "data", "--output", tmp_path)
    assert re.search(r"patient +\d+ +\d+ +-0\.0", printed) and (tmp_path / "study.png").exists()


def test_the_solar_example(tmp_path):
    assert "2013-12-05" in run_example("solar", "--output", tmp_path)  # a clear day without power
    assert (tmp_path / "solar.png").exists()


def test_the_forecast_example(tmp_path):
    assert "2013-09-30 12:00:00" in run_example("forecast", "--output", tmp_path)
    assert "a week ago" in (tmp_path / "forecast.html").read_text("utf-8")


def test_the_contamination_example(tmp_path):
    square, h1 = run_example(
        "contamination",
        "--output",
        tmp_path,
        "--seeds",
        "1",
        "--shares",
        "0.3",
        "--kinds",
        "bad points",
    ).splitlines()[1:3]
    assert float(h1.split()[-1]) < float(square.split()[-1]) / 5
    assert len(list(tmp_path.glob("*.png"))) == 3


def public_objects():
    for module in (convfor, convfor.plot, convfor.datasets, convfor.metrics):
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                yield pytest.param(value, id=name)
    for name in ("Concurrent", "Gaussian", "Identity", "Kernel", "Linear", "Matern"):
        yield pytest.param(getattr(convfor.kernels, name), id=name)


@pytest.mark.parametrize("value", list(public_objects()))
def test_every_public_name_has_an_example(value):
    assert ">>> " in value.__doc__
