"""Imports point one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
# A part may import only from those before it.
LAYERS = [
    *("numerics", "functions", "data", "kernels", "metrics", "datasets"),
    *("fit", "tuned", "io", "plot", "estimators", "__init__"),
]
MODULES = sorted((ROOT / "convfor").rglob("*.py"))


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, part, *_ = f"{prefix}{alias.name}.__init__".split(".")
                if top == "convfor":
                    yield part


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_imports_point_down(path):
    part = path.relative_to(ROOT / "convfor").parts[0].removesuffix(".py")
    allowed = set(LAYERS[: LAYERS.index(part) + 1])
    assert set(imported_parts(path)) <= allowed
