"""The curves and points that stand out from the noise."""
