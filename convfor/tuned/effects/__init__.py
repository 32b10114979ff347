"""What the variables do to the curve: importance, contrasts, and tests of whether it is chance."""
