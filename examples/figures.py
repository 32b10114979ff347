"""Draw the pictures of the manual's page on reading a model, from the code on that page."""

import argparse
import re
from pathlib import Path

import matplotlib.pyplot as plt

from convfor import plot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the figures")
folder = parser.parse_args().output
folder.mkdir(parents=True, exist_ok=True)

text = (Path(__file__).parents[1] / "docs" / "explaining.md").read_text("utf-8")
page = {}
exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)), page)
plt.gcf().set_size_inches(7, 5.5)
plt.savefig(folder / "decomposition.png", dpi=100)

figure, axes = plt.subplots(1, 2, figsize=(10, 3), layout="constrained")
plot.importance(page["table"], ax=axes[0])
plot.effect(page["model"], page["X"], "temperature", ax=axes[1])
figure.savefig(folder / "explaining.png", dpi=100)
