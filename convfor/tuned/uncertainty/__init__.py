"""What the held-out residual curves say: flags, bands and samples."""
