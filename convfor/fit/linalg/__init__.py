"""Gram matrices, their factors and the ridge regressions on them."""
