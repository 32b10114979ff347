"""Checks that can fail: forecasts of unseen curves beside simple ones, and tests of effects."""
