"""Predict one brain tract's profile from another's, with and without bad training data.

The folder must hold dti_cca.csv and dti_rcst.csv: one curve a row, a header of locations, and
empty cells at gaps. They are the DTI data of the R package refund, collected at Johns Hopkins
University and the Kennedy-Krieger Institute.
"""

import argparse
from pathlib import Path

import numpy as np

from convfor import FunctionalRegressor, Huber, SquaredNorm, cross_check
from convfor.datasets import add_global_outliers, add_local_outliers
from convfor.metrics import nmse

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
paths = [folder / "dti_cca.csv", folder / "dti_rcst.csv"]
if not all(path.is_file() for path in paths):
    parser.error(f"{folder} does not hold both dti_cca.csv and dti_rcst.csv")
X, Y = (np.genfromtxt(path, delimiter=",", skip_header=1) for path in paths)

model = FunctionalRegressor(Huber(0.03), lam=1e-3, gamma=1.25, output_gamma=100)
print(f"loss       {model.loss}\nconjugate  {model.loss.conjugate()}\n")
report = cross_check(model, X[:70], Y[:70])
print(report)

training_sets = {
    "as measured": Y[:70],
    "10 % bad points": add_local_outliers(Y[:70], random_state=0)[0],
    "10 % bad curves": add_global_outliers(Y[:70], random_state=0)[0],
}
print(f"\n{'test error (NMSE)':<30}" + "".join(f"{name:>17}" for name in training_sets))
for loss in (SquaredNorm(), Huber(0.03, p=1), Huber(0.03, p=2)):
    model.set_params(loss=loss)
    errors = [nmse(Y[70:], model.fit(X[:70], y).predict(X[70:])) for y in training_sets.values()]
    print(f"{loss!r:<24}{model.solver_:<6}" + "".join(f"{error:>17.5f}" for error in errors))

raise SystemExit(not report.ok)
