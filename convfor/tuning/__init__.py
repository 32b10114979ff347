"""The self-tuning procedure, which puts the search, the flags and the bands together."""
