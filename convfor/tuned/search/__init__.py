"""The search for the parameters of least held-out error. `Tuner.select` is the way in."""
