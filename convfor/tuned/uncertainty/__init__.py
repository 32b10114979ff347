"""What the held-out residual curves say of new ones: bands, quantiles, intervals and samples."""
