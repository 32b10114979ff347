"""Users' atoms: how they are declared, tried out and adapted to gaps.

- ``adapter.py``: `UserAtom`, the node that wraps each of them. Start here.
- ``declared.py``: `from_cvxpy`, and the fast path for an expression that acts entry by entry.
- ``asking.py``: how ``y`` and ``theta`` reach an atom that asks for them.
- ``probing.py``: the tests of convexity, finiteness and symmetry, on a few curves.
- ``balance.py``: the rescaling of an atom's conic form for the solver.
"""
