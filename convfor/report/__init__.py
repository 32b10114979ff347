"""One self-contained HTML page about a self-tuned model."""

from .sections import write_report

__all__ = ["write_report"]
