"""What the benchmarks share: the real data, timing on one thread, and Markdown tables."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DEFAULT_DATA = ROOT.parent / "shared" / "data"
