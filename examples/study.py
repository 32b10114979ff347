"""Find where along a brain tract patients with multiple sclerosis differ from controls.

The folder must hold dti_visits_inputs.csv, dti_visits_outputs.csv and dti_visits_groups.csv, with
a row for each visit. They are the DTI data of the R package refund, collected at Johns Hopkins
University and the Kennedy-Krieger Institute.
"""

import argparse
from pathlib import Path

import pandas as pd

from convfor import FunctionalRegressorCV, plot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the figure")
given = parser.parse_args()
paths = [given.folder / f"dti_visits_{part}.csv" for part in ("inputs", "outputs", "groups")]
if missing := [path.name for path in paths if not path.is_file()]:
    parser.error(f"{given.folder} does not hold {missing[0]}")

visits = pd.read_csv(paths[0], header=[0, 1], index_col=0).droplevel(1, axis=1)
Y, subjects = (pd.read_csv(path, index_col=0) for path in paths[1:])
# The test score is left out: the disease lowers it, so holding it fixed would hide some effect.
X = visits[["sex", "days"]].assign(status=visits["case"].map({0: "control", 1: "patient"}))

model = FunctionalRegressorCV(grid="columns").fit(X, Y, groups=subjects["group"])
result = model.contrast("status", reference="control")
print(f"{len(Y)} visits of {subjects['group'].nunique()} subjects\n\n{result}\n")
print(model.significance()["p_value"].to_string(float_format="{:.2g}".format))

ax = plot.contrast(result)
ax.set(xlabel="position along the tract", ylabel="difference in fractional anisotropy")
given.output.mkdir(parents=True, exist_ok=True)
ax.figure.savefig(given.output / "study.png", dpi=120)
print(f"\nSaved {given.output / 'study.png'}")
