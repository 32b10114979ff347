"""The built-in atoms. `pointwise.Pinball` is the shortest one to copy."""
