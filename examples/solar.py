"""Predict a day's solar power from its irradiance, find the days that do not fit, and report."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from convfor import Between, FunctionalRegressorCV, plot
from convfor.datasets import load_solar

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the results")
folder = parser.parse_args().output
folder.mkdir(parents=True, exist_ok=True)

irradiance, power = load_solar()
inputs = pd.concat({"irradiance": irradiance}, axis=1)
held_out = np.arange(len(power)) // 7 % 5 == 4  # every fifth week
model = FunctionalRegressorCV(grid="columns", constraints=[Between(lower=0)], verbose=True)
model.fit(inputs[~held_out], power[~held_out])

error = np.nanmean(np.abs(power[held_out] - model.predict(inputs[held_out])))
print(f"Mean absolute error on {held_out.sum()} held-out days: {error:.0f} W")
flags = model.outliers()
longest = flags.nlargest(15, "points").sort_values("row")
print(f"\nThe longest of {len(flags)} flagged stretches:")
print(longest[["row", "from", "to", "reason"]].to_string(index=False))

figure, axes = plt.subplots(1, 3, figsize=(11, 3), sharey=True, layout="constrained")
shown = held_out & power.notna().all(axis=1)
energy = model.predict(inputs[shown], as_frame=True).sum(axis=1).sort_values()
flagged = flags.loc[flags["points"].idxmax(), "row"]
for ax, day, title in (
    (axes[0], energy.index[len(energy) * 3 // 4], "A bright day"),
    (axes[1], energy.index[len(energy) // 5], "A cloudy day"),
    (axes[2], flagged, "A flagged day"),
):
    plot.predictions(model, inputs.loc[[day]], power.loc[[day]], pointwise=True, ax=ax)
    ax.set(title=f"{title}, {day:%Y-%m-%d}", xlabel="hour", ylabel="", xlim=(3, 21))
    ax.get_legend().set_visible(ax is axes[2])
axes[0].set_ylabel("power (W)")
figure.savefig(folder / "solar.png", dpi=110)
plot.outliers(model, panels=8).figure.savefig(folder / "flags.png", dpi=90)

model.report(folder / "solar.html", title="Solar power from irradiance")
print(f"\nSaved two pictures in {folder}. Open the report: {(folder / 'solar.html').resolve()}")
