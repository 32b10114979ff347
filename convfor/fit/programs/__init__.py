"""A model's problem in the user's hands: as a CVXPY program to edit, or as arrays to solve."""
