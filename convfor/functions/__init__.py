"""Convex functions of a curve, and their calculus. Nothing here knows about kernels.

`ConvexFunction` is what users call and subclass. Its `simplify` gives a tree of `Node`, which is
what the solvers read.
"""
