"""A user's atom as a node, also on curves that have gaps."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from convfor.functions.base import ConvexFunction, defines
from convfor.functions.calculus.conjugate import Conjugate
from convfor.functions.conic import Conic, Expression, Split, cp
from convfor.functions.custom.asking import asking_methods, informed
from convfor.functions.custom.declared import Declared, Formula
from convfor.functions.custom.probing import (
    SHAPE_ERRORS,
    accepts,
    is_symmetric,
    mean_slope,
    probe_width,
    probes,
)
from convfor.functions.evaluation import evaluate, prox_by_definition
from convfor.functions.measure import integral
from convfor.functions.node import Node, same_fields
from convfor.functions.notation import Style
from convfor.functions.sites import Rows, Sites
from convfor.functions.traits import Traits
from convfor.numerics import Array

# How the atom's NumPy methods are called on rows with gaps: with zeros there, on the observed
# entries alone, or never, because neither way agrees with its conic form.
Calling = Literal["zeros", "observed", "never"]


@dataclass(frozen=True)
class UserAtom(Node):
    """An atom. Once bound, it sees the whole grid in order, with its gaps minimised out."""

    atom: ConvexFunction
    places: tuple[int, ...] = ()  # of the table's columns, among those that the atom sees
    width: int = 0
    gaps: bool = False
    sites: Sites | None = None  # if the atom asks for y or theta
    formula: Formula | None = None  # if it was declared as a sum over the entries
    probed: bool = True  # False inside the atom's default `value`, which a probe would call again

    built_in = False

    @cached_property
    def traits(self) -> Traits:
        atom = self.atom
        rates = None
        if self.probed and atom.quantile is not None:
            both = 2 * self.slope(1e9)
            rates = both * (1 - atom.quantile), both * atom.quantile
        # The rules that use these two traits need the same function at every entry, least at 0.
        separable = (atom.separable or bool(self.formula)) and not self.located
        radial = atom.radial and not self.located
        return Traits(atom.finite, separable, radial, atom.degree, rates)

    @cached_property
    def symmetric(self) -> bool:  # type: ignore[override]
        can_be_tried = not (self.sees_y or self._parameters)
        return self.atom.symmetric or (can_be_tried and is_symmetric(self.on_trial))

    def simplify(self) -> Node:
        return self

    def matches(self, other: Node) -> bool:
        return isinstance(other, UserAtom) and same_fields(self.atom, other.atom)

    @cached_property
    def sees_y(self) -> bool:
        return any("y" in asked for asked in asking_methods(self.atom).values())

    @cached_property
    def located(self) -> bool:
        return bool(asking_methods(self.atom))

    @cached_property
    def on_trial(self) -> ConvexFunction:
        """The atom, as it can be tried on made-up curves."""
        return informed(self.atom, self.sites, trial=True)

    @cached_property
    def _informed(self) -> ConvexFunction:
        """The atom, as it is called on the table that it is bound to."""
        return informed(self.atom, self.sites)

    def rows(self, index: Rows) -> Node:
        if self.sites is None:
            return self
        formula = self.formula and self.formula.rows(index)
        part = replace(self, sites=self.sites.rows(index), formula=formula)
        # What was learned by trying the atom holds for any rows.
        vars(part).update(
            traits=self.traits, sees_y=self.sees_y, located=self.located, _calling=self._calling
        )
        return part

    def bound_to(self, sites: Sites) -> Node:
        if self.width:
            return self
        atom = self.atom
        formula = atom.formula(sites) if isinstance(atom, Declared) else None
        if self.located or formula:  # it sees just the columns of the table
            return UserAtom(
                atom, gaps=sites.gaps, sites=sites if self.located else None, formula=formula
            )
        count = sites.points.shape[1]
        width = sites.grid_size
        places = np.arange(count) if sites.ranks is None else sites.ranks
        if not accepts(atom, width):
            width = max(width, probe_width(atom, width))  # a curve too short for it gets gaps
        elif sites.shuffled and not accepts(atom, width + 1):
            raise ValueError(
                f"{type(atom).__name__} holds one value for each location, but a loss sees a curve "
                "in order of location, and the grid is not in that order. Sort the grid, the "
                "columns and those values together, or use the method weighted."
            )
        return UserAtom(atom, tuple(places.tolist()), width, sites.gaps or width > count)

    @cached_property
    def _conjugate(self) -> Node:
        if not defines(self.atom, "conjugate"):
            return Conjugate(self)
        conjugate = self.atom.conjugate().simplify()
        if not self.width:
            return conjugate.bound_to(self.sites) if self.sites else conjugate
        sites = Sites.of(np.linspace(0, 1, self.width)[:, None], np.array(self.places), self.gaps)
        return conjugate.bound_to(sites)

    def conjugate(self) -> Node:
        return self._conjugate

    @property
    def has_prox(self) -> bool:
        return bool(self.formula) or (self.atom.has_prox and self._calling != "never")

    def value(self, R: Array, mu: Array) -> Array:
        if self.formula:
            with np.errstate(over="ignore"):
                return integral(self.formula(R)[0], mu)
        if not defines(self.atom, "value") or self._calling == "never":
            return evaluate(self, R, mu)
        return _call(self._informed.value, self._calling, self._wide(R), self._wide(mu))

    def proximal(self, R: Array, step: float, mu: Array) -> Array:
        if self.formula:
            return self.formula.proximal(R, step, centred=not self.sees_y) * (mu > 0)
        result = _call(self._informed.proximal, self._calling, self._wide(R), self._wide(mu), step)
        if self.width > len(self.places):
            result = result[:, self.places]
        return result * (mu > 0) if self.gaps else result

    def conic(self, R: Expression, mu: Array) -> Conic:
        if self.width > len(self.places):
            R = R @ self._wide(np.eye(len(self.places)))
        mu = self._wide(mu)
        if self.gaps and not mu.all():
            R = cp.multiply(mu > 0, R)
            if self._reads_gaps:  # then the values there are minimised out
                R = R + cp.multiply(mu == 0, cp.Variable(mu.shape))
        return self._informed.conic(R, mu)

    def upper_bound(self, R: Array, mu: Array, split: Split | None) -> tuple[Array, Array]:
        if self.traits.finite or split is None or split.cost is None:
            return super().upper_bound(R, mu, split)
        if defines(self.atom, "value") and self._calling != "never":
            factor, values = super().upper_bound(R, mu, split)
            if (factor > 0.999).all():
                return factor, values
        # Shrinking cannot satisfy an equality constraint, so the solver's own cost is the bound.
        return np.ones(len(R)), split.cost

    def slope(self, size: float) -> float:
        return mean_slope(self.on_trial, size, probe_width(self.on_trial, self.width or None))

    def _written(self, style: Style) -> str:
        return self.atom._written(style)

    def _wide(self, table: Array) -> Array:
        """A table on the whole grid, with zeros in the columns that it lacks."""
        if self.width == len(self.places):
            return table
        wide = np.zeros((*table.shape[:-1], self.width))
        wide[..., self.places] = table
        return wide

    @cached_property
    def _probes(self) -> tuple[Array, Array]:
        """Curves of three sizes, with gaps at an end, inside, and all around one or two points."""
        width = probe_width(self.on_trial, self.width or None)
        steps = np.arange(width)
        seen = np.array([steps > 0, steps % 3 != 2, steps == 1, steps % (width - 1 or 1) == 0])
        seen[~seen.any(axis=1)] = True
        mu = np.tile(seen * (2 + np.cos(steps)), (3, 1))
        R = np.repeat([0.05, 1, 8], 4)[:, None] * (0.7 + probes(width)[2]) * (mu > 0)
        return R, mu / mu.sum(axis=1, keepdims=True)

    def _varies_at_gaps(self, value: Callable[[Array, Array], Array]) -> bool:
        """Whether the entries at gaps may change ``value``, the atom's NumPy or conic value."""
        atom = self.atom
        if not self.gaps or atom.separable or atom.radial or isinstance(atom, Declared):
            return False
        R, mu = self._probes
        with np.errstate(all="ignore"):
            values = [value(R + fill * (mu == 0), mu) for fill in (0, 9, -9)]
        return not (np.isfinite(values).all() and np.allclose(values, values[0], 1e-9, 1e-12))

    @cached_property
    def _reads_gaps(self) -> bool:
        """Whether the conic form depends on the entries at gaps."""
        return self._varies_at_gaps(lambda R, mu: evaluate(UserAtom(self.on_trial), R, mu))

    @cached_property
    def _calling(self) -> Calling:
        """The first way of calling that gives the value and proximal map of the conic form."""
        atom = self.on_trial
        own = defines(atom, "value") or atom.has_prox
        if not (own and self._varies_at_gaps(atom.value) and self._reads_gaps):
            return "zeros"
        R, mu = self._probes
        sizes = np.abs(R).max(axis=1)
        with_gaps = UserAtom(atom, gaps=True)
        vars(with_gaps).update(_reads_gaps=True)  # known from above, so it is not tried again
        found = prox_by_definition(with_gaps, R, 1.0, mu, sizes)
        if found is None:
            return "never"
        nearest, least = found
        ways: tuple[Calling, ...] = ("zeros",) if self.located else ("zeros", "observed")
        for way in ways:
            with suppress(*SHAPE_ERRORS):  # the observed entries may be too few for the atom
                point = nearest
                if atom.has_prox:
                    point = _call(atom.proximal, way, R, mu, 1.0) * (mu > 0)
                values = least
                if defines(atom, "value"):
                    values = _call(atom.value, way, (1 - 1e-7) * point, mu)
                errors = np.abs(point - nearest).max(axis=1), np.abs(values - least) / sizes
                if (np.array(errors) <= 1e-3 * sizes).all():
                    return way
        return "never"


def _call(method: Callable[..., Array], way: Calling, R: Array, mu: Array, *step: float) -> Array:
    """Call an atom's `value`, or with a ``step`` its `proximal`, in one of the two ways."""
    if way == "zeros" or mu.all():
        return method(R, *step, mu)
    mu = np.broadcast_to(mu, R.shape)
    result = np.zeros(R.shape if step else len(R))
    counts = np.count_nonzero(mu, axis=1)
    for count in np.unique(counts):  # rows with equally many observed entries form one table
        rows = np.flatnonzero(counts == count)
        columns = np.argsort(mu[rows] == 0, axis=1, kind="stable")[:, : max(count, 1)]
        entries = rows[:, None], columns
        result[entries if step else rows] = method(R[entries], *step, mu[entries])
    return result


def user_atoms(function: Node) -> list[UserAtom]:
    """The atoms of a simplified function that are not built in."""
    return [node for node in function.atoms() if isinstance(node, UserAtom)]
