"""Saved models: one versioned file of arrays and JSON, which holds no code."""

from .archive import load, save
from .codec import storable

__all__ = ["load", "save", "storable"]
