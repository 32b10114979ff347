"""What the benchmarks share: options, the real data, and writing tables into the docs."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.model_selection import GroupKFold, KFold

ROOT = Path(__file__).resolve().parents[1]
TABLES = ("bike", "adelaide", "air", "canada", "viscosity")
DAILY = TABLES[:3]  # their rows are days, in order
MORE_TABLES = ("yields", "river", "pedestrians", "london", "dti_visits", "grf", "climate", "trips")
_BY_WEEK = (*DAILY, *MORE_TABLES[:4], "trips", "solar")


def options(description, **switches):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, default=ROOT.parent / "shared" / "data", help="the real data sets"
    )
    parser.add_argument("--write", action="store_true", help="rewrite the table in the docs")
    for name, words in switches.items():
        parser.add_argument(f"--{name}", action="store_true", help=words)
    return parser.parse_args()


def filled(curves):
    """An array of the curves, with their gaps interpolated."""
    table = pd.DataFrame(np.asarray(curves, dtype=float))
    return table.interpolate(axis=1, limit_direction="both").to_numpy(copy=True)


def real_data(folder):
    """The DTI and lip data with the gaps of X filled, or nothing if the folder is absent."""
    if not folder.is_dir():
        print(f"Skipping the DTI and lip rows: {folder} is absent. Pass --data.")
        return {}

    def read(name):
        return np.genfromtxt(folder / f"{name}.csv", delimiter=",", skip_header=1)

    return {
        "DTI": (filled(read("dti_cca")), read("dti_rcst")),
        "lip": (read("lip_emg"), read("lip_acceleration")),
    }


def real_tables(folder, names=TABLES):
    """Each real set as DataFrames X and Y, or nothing if the folder is absent."""
    if not folder.is_dir():
        print(f"Skipping the real tables: {folder} is absent. Pass --data.")
        return {}
    return {name: real_table(folder, name) for name in names}


def real_table(folder, name, output="nox"):
    """X and Y. `london` has five outputs, of which ``output=None`` keeps all."""
    X = pd.read_csv(folder / f"{name}_inputs.csv", header=[0, 1], index_col=0)
    several = name == "london"
    Y = pd.read_csv(folder / f"{name}_outputs.csv", header=[0, 1] if several else 0, index_col=0)
    return X, Y[output] if several and output else Y


def real_groups(folder, name):
    """Each row's subject, or None if the set has no subjects."""
    path = folder / f"{name}_groups.csv"
    return pd.read_csv(path)["group"].to_numpy() if path.exists() else None


def held_out_splits(name, n, groups=None):
    """The rows to train on and to test on: every fourth week of daily sets, else four folds."""
    if groups is not None:
        return list(GroupKFold(4).split(np.arange(n), groups=groups))
    if name not in _BY_WEEK:
        return list(KFold(4, shuffle=True, random_state=0).split(np.arange(n)))
    week = np.arange(n) // 7 % 4
    held_out = range(4) if n < 500 else [1]
    return [(np.flatnonzero(week != k), np.flatnonzero(week == k)) for k in held_out]


def last_quarter(n):
    """The split that tests on the newest quarter of the rows."""
    return [(np.arange(3 * n // 4), np.arange(3 * n // 4, n))]


def one_hot(X):
    """A table as an array in its own units, with a column for each level of a category."""
    return pd.get_dummies(X.set_axis(range(X.shape[1]), axis=1)).to_numpy(dtype=float)


def each(function, cases):
    """The function's value for each tuple of arguments, on all cores."""
    return Parallel(n_jobs=-1)(delayed(function)(*case) for case in cases)


def race(*calls, rounds=5):
    """The best time of each call. They take turns, so that all see the same machine."""
    times = np.empty((rounds, len(calls)))
    for index in np.ndindex(times.shape):
        started = time.perf_counter()
        calls[index[1]]()
        times[index] = time.perf_counter() - started
    return times.min(axis=0)


def geometric(ratios):
    return f"{np.exp(np.mean(np.log(ratios))):.3f}"


def percent(share):
    return "" if np.isnan(share) else f"{100 * share:.1f} %"


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def row(*cells):
    line = "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"
    print(line, flush=True)
    return line


def publish(page, header, rows, marker="benchmark"):
    """Replace the table between ``<!-- marker -->`` and the next ``<!-- end -->`` in a page."""
    table = [f"| {' | '.join(header)} |", "|" + "---|" * len(header), *rows]
    path, start, end = ROOT / "docs" / page, f"<!-- {marker} -->\n", "\n<!-- end -->"
    before, rest = path.read_text(encoding="utf-8").split(start)
    after = rest.split(end, maxsplit=1)[1]
    path.write_text(before + start + "\n".join(table) + end + after, encoding="utf-8")
