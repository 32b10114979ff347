"""The solvers, one to a file. `choice` picks among them."""
