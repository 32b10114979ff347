"""The built-in atoms, by how they read a curve.

- ``pointwise.py``: each value alone, as the quantile loss does.
- ``norms.py``: all values together, in any order.
- ``shapes.py``: values with their locations, as total variation does.
- ``likelihood.py`` and ``families.py``: values with the observations that they belong to.

A new atom is a frozen dataclass on `Node`, in one of these files. `pointwise.Pinball` is the
shortest to copy: traits, value, conjugate, proximal map, conic form and notation. Export it from
``convfor/__init__.py``, give it an entry in ``io/schema.py``, and add its definition to
``tests/oracle.py``. No solver needs a change.
"""
