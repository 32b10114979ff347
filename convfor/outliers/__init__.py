"""The size of ordinary residuals, and the curves and points that stand out from it."""
