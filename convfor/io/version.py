"""The release, which every saved model and report names."""

__version__ = "0.4.0"
