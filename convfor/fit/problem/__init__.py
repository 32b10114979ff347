"""The optimisation problem that every solver receives, and the certificate of a solution."""
