"""Draw the pictures of the manual, from the code on its pages."""

import argparse
import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

from convfor import plot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the figures")
folder = parser.parse_args().output
folder.mkdir(parents=True, exist_ok=True)


def run(name, blocks=None):
    """The names that a page's code leaves behind."""
    text, names = (Path(__file__).resolve().parents[1] / "docs" / name).read_text("utf-8"), {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)[:blocks]), names)
    return names


page = run("explaining.md")
plt.gcf().set_size_inches(7, 5.5)
plt.savefig(folder / "decomposition.png", dpi=100)

figure, axes = plt.subplots(1, 2, figsize=(10, 3), layout="constrained")
plot.importance(page["table"], ax=axes[0])
plot.effect(page["model"], page["X"], "temperature", ax=axes[1])
figure.savefig(folder / "explaining.png", dpi=100)

run("study.md")
plt.gcf().set_size_inches(8, 3.2)
plt.savefig(folder / "contrast.png", dpi=100)

with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # the page saves a model
    page = run("forecasting.md", blocks=4)  # the next block replaces the model
figure, axes = plt.subplots(1, 2, figsize=(10, 3.2), sharey=True, layout="constrained")
for ax, known, title in zip(axes, (None, page["morning"]), ("Today", "At 9:00"), strict=True):
    plot.fan(page["model"], page["X"][-1:], page["Y"][-1:], known, ax=ax)
    ax.set(title=title, xlabel="hour", ylabel="load (MW)")
figure.savefig(folder / "fan.png", dpi=100)
