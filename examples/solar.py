"""Predict a day's solar power from its irradiance, and list the days that do not fit."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from convfor import FunctionalRegressorCV, plot
from convfor.datasets import load_solar

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the figure")
folder = parser.parse_args().output

irradiance, power = load_solar()
held_out = np.arange(len(power)) // 7 % 5 == 4  # every fifth week
X, Y = irradiance[~held_out], power[~held_out]
model = FunctionalRegressorCV(grid="columns", verbose=True).fit(X, Y)

error = np.nanmean(np.abs(power[held_out] - model.predict(irradiance[held_out])))
print(f"Mean absolute error on {held_out.sum()} held-out days: {error:.0f} W")
print("\nFlagged day   score   measured   expected (kWh)")
measured, expected = (
    24 * np.nanmean(c, axis=1) / 1000
    for c in (Y[model.outlier_curves_], model.predict(X)[model.outlier_curves_])
)
for row in zip(
    Y.index[model.outlier_curves_],
    model.outlier_scores_[model.outlier_curves_],
    measured,
    expected,
    strict=True,
):
    print("{:%Y-%m-%d}{:>9.1f}{:>11.1f}{:>11.1f}".format(*row))

figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), sharey=True, layout="constrained")
scores = model.outlier_score(irradiance[held_out], power[held_out])
usual = power.index[held_out][np.argsort(scores)[len(scores) // 2]]
worst = Y.index[np.nanargmax(model.outlier_scores_)]
for ax, day, title in (
    (axes[0], usual, "A typical held-out day"),
    (axes[1], worst, "A flagged day"),
):
    plot.predictions(model, irradiance.loc[[day]], power.loc[[day]], pointwise=True, ax=ax)
    ax.set_title(f"{title}, {day:%Y-%m-%d}", fontsize="medium")
plot.outliers(model, Y, ax=axes[2]).set_title("All training days", fontsize="medium")
for ax in axes:
    ax.set(xlabel="hour", ylabel="", xlim=(3, 22), ylim=(-300, 4700))
axes[0].set_ylabel("power (W)")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "solar.png", dpi=110)
print(f"\nSaved {folder / 'solar.png'}")
