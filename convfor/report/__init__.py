"""One self-contained HTML page about a self-tuned model."""

from .checks import Check
from .sections import write_report

__all__ = ["Check", "write_report"]
