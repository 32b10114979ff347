"""What the benchmarks share: options, the real data, and writing tables into the docs."""

import argparse
import platform
import re
import time
from pathlib import Path

import numpy as np
import sklearn
from threadpoolctl import threadpool_info

from convfor import FillGaps

ROOT = Path(__file__).resolve().parents[1]


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, default=ROOT.parent / "shared" / "data", help="the DTI and lip tables"
    )
    parser.add_argument("--write", action="store_true", help="rewrite the table in the docs")
    return parser.parse_args()


def real_data(folder):
    """The DTI and lip data with the gaps of X filled, or nothing if the folder is absent."""
    if not folder.is_dir():
        print(f"Skipping the DTI and lip rows: {folder} is absent. Pass --data.")
        return {}

    def read(name):
        return np.genfromtxt(folder / f"{name}.csv", delimiter=",", skip_header=1)

    return {
        "DTI": (FillGaps().fit_transform(read("dti_cca")), read("dti_rcst")),
        "lip": (read("lip_emg"), read("lip_acceleration")),
    }


def race(*calls, rounds=5):
    """The best time of each call. They take turns, so that all see the same machine."""
    times = np.empty((rounds, len(calls)))
    for index in np.ndindex(times.shape):
        started = time.perf_counter()
        calls[index[1]]()
        times[index] = time.perf_counter() - started
    return times.min(axis=0)


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def row(*cells):
    line = "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"
    print(line, flush=True)
    return line


def publish(page, header, rows):
    """Replace the table between the two marks in a page of the docs."""
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    machine = (
        f"Measured on {name[1] if name else platform.machine()} with {blas['internal_api']} "
        f"({blas.get('architecture', 'default')} kernels), Python {platform.python_version()}, "
        f"NumPy {np.__version__} and scikit-learn {sklearn.__version__}."
    )
    table = [f"| {' | '.join(header)} |", "|" + "---|" * len(header), *rows, "", machine]
    path, start, end = ROOT / "docs" / page, "<!-- benchmark -->\n", "\n<!-- end -->"
    before, rest = path.read_text(encoding="utf-8").split(start)
    path.write_text(before + start + "\n".join(table) + end + rest.split(end)[1], encoding="utf-8")
