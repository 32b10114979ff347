"""Saved models: one versioned file of arrays and JSON, which holds no code."""

from .archive import load, save

__all__ = ["load", "save"]
