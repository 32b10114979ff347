"""Imports point one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
# A part may import only from those before it.
LAYERS = [
    *("_version", "numerics", "variables", "holdout", "domain", "kernels", "linalg"),
    *("functions", "losses", "constraints", "transforms", "problem", "solvers"),
    *("tables", "metrics", "datasets", "fitting", "programs", "cluster"),
    *("selection", "noise", "model", "inspection", "inference", "io"),
    *("plot", "report", "estimator", "verify", "__init__"),
]
MODULES = sorted((ROOT / "convfor").rglob("*.py"))


def imported_parts(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                prefix = resolve_name("." * node.level + (node.module or ""), package) + "."
            for alias in node.names:
                top, part, *_ = f"{prefix}{alias.name}.__init__".split(".")
                if top == "convfor":
                    yield part


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_imports_point_down(path):
    own = path.relative_to(ROOT / "convfor").parts[0].removesuffix(".py")
    allowed = set(LAYERS[: LAYERS.index(own) + 1])
    if own in ("functions", "losses"):
        allowed -= {"kernels", "linalg"}
    assert set(imported_parts(path)) <= allowed
