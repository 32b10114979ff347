"""The algorithms behind the proximal maps that have no closed form."""
