"""Convex functions of a curve, and their calculus. Nothing here knows about kernels.

`ConvexFunction` is what users call and subclass. Its `resolved` gives a tree of `Node`, which is
what the solvers read. The leaves of that tree are in ``atoms/``, or in ``custom/`` if a user
declared them, and the rules that combine them are in ``calculus/``.

"Rockafellar" in a comment is R. T. Rockafellar, *Convex Analysis* (1970).
"""
