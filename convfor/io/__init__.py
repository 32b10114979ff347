"""Saved models: one versioned file of arrays and JSON, which holds no code."""
