"""The search for the parameters of least cross-validated error."""
