"""What a worker does with one block of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from convfor.data.domains import Domain
from convfor.data.inputs import InputSchema
from convfor.data.tables import as_outputs
from convfor.fit.cluster.arrays import checked
from convfor.fit.intercept import sites_of, working_values
from convfor.fit.linalg.concurrent import ConcurrentMap, term_features
from convfor.fit.linalg.factor import FeatureMap
from convfor.fit.posing import Posed
from convfor.fit.problem.certificate import Sums, block_sums
from convfor.fit.problem.design import Design
from convfor.fit.problem.problem import Block
from convfor.fit.problem.weights import Weights
from convfor.fit.recipe import Transform
from convfor.functions.calculus.convolution import Envelope
from convfor.functions.node import Node
from convfor.functions.sites import Sites
from convfor.numerics import Array, evenly, row_blocks


def survey(
    X: Array, Y: Array, weights: Array, start: int, measure: Array, count: int, at_random: bool
) -> tuple[float, Array, Array, Array]:
    """Check a block, and take about ``count`` of its rows: evenly, or ``at_random``.

    Returns the weight of all that the block observes, and those rows of X, Y and the weights.
    """
    X, Y, weights = checked(X, Y, weights, start)
    observed = _observed(Y.reshape(len(Y), -1), weights, measure)
    usable = np.flatnonzero(observed.any(axis=1))
    # The sample must show every column that is observed, and a gap in Y if there is one.
    seen = np.c_[observed, ~np.isnan(X) & observed.any(axis=1, keepdims=True)]
    needed = np.r_[seen.argmax(axis=0), usable[~observed[usable].all(axis=1)][:1]]
    order = np.random.RandomState(start).permutation(usable) if at_random else usable
    rows = np.union1d(evenly(order, count), np.intersect1d(needed, usable))
    return float(weights @ (observed @ measure)), X[rows], Y[rows], weights[rows]


def _observed(Y: Array, weights: Array, measure: Array) -> Array:
    """The entries that carry weight."""
    return ~np.isnan(Y) & (weights > 0)[:, None] & (measure > 0)


class Prepared(NamedTuple):
    """A block as a part of the problem. It is a tuple of arrays, so Dask knows its size."""

    rows: Array  # those that carry weight
    Y: Array
    X: Array  # only for the design's further terms, whose features would be too large to keep
    features: Array
    weights: tuple[Any, ...]  # the fields of `Weights`, which sum to 1 within the block
    seen: tuple[Any, ...]  # the y and the origin of its sites, if the loss sees y


@dataclass(frozen=True)
class Shared:
    """All that a worker needs of the posed problem. Its size does not grow with the rows."""

    schema: InputSchema
    inputs: FeatureMap
    design: Design  # without rows
    envelope: Envelope  # bound to one row, until a worker binds it to its own
    transform: Transform
    columns: Array  # of Y, as the problem orders them
    domain: Domain  # of those
    terms: list[ConcurrentMap]
    intercept: Array
    loss: Node  # not bound to any sites
    sites: Sites

    @classmethod
    def of(cls, posed: Posed, schema: InputSchema) -> Shared:
        """Take it from the problem that was posed on a sample."""
        data = posed.data
        return cls(
            schema,
            posed.inputs.map,
            posed.problem.design[:0],
            posed.problem.smooth_loss.rows(slice(1)),
            posed.recipe.output_transform,
            data.columns,
            data.domain,
            posed.terms,
            posed.intercept(data.points),
            posed.recipe.simplified_loss,
            sites_of(data),
        )


def prepare(shared: Shared, X: Array, Y: Array, weights: Array) -> Prepared:
    """The features, targets and weights of a block that has some weight."""
    Y = as_outputs(Y).reshape(len(Y), -1)
    likelihood = shared.loss.likelihood
    if likelihood:
        likelihood.check(Y)
    Y = shared.transform(Y)[:, shared.columns]
    observed = _observed(Y, weights, shared.domain.measure)
    rows = np.flatnonzero(observed.any(axis=1))
    observed = observed[rows]
    omega = Weights.of(weights[rows], shared.domain.measure, None if observed.all() else observed)
    targets = np.where(observed, Y[rows] - shared.intercept, 0.0)
    sites = replace(shared.sites, y=np.where(observed, Y[rows], np.nan))
    if likelihood:
        targets, sites = working_values(likelihood, sites, shared.intercept)
    seen = (sites.y, sites.origin) if shared.loss.sees_y else ()
    X = shared.schema.read(X[rows])
    kept = X if shared.terms else np.empty((len(X), 0))
    return Prepared(rows, targets, kept, shared.inputs(X), tuple(vars(omega).values()), seen)


def sums(
    shared: Shared, block: Prepared, C: Array, share: float, dual: Array | None = None
) -> Sums:
    """What a block that has this ``share`` of the weight adds to the sums at C."""
    weights = Weights(*block.weights)

    def part(rows: slice) -> Block:
        design = replace(shared.design, inputs=block.features[rows])
        extra = term_features(shared.terms, block.X[rows], shared.domain)
        return Block(rows, block.Y[rows], weights[rows], design.with_terms(extra))

    envelope = shared.envelope
    if block.seen:
        sites = replace(shared.sites, y=block.seen[0], origin=block.seen[1])
        envelope = envelope.mapped(lambda f: f.bound_to(sites))
    return block_sums(map(part, row_blocks(*block.Y.shape)), envelope, C, dual, share)


def dual(fit: tuple[Shared, Array], X: Array, Y: Array, weights: Array, start: int) -> tuple[Array]:
    """The dual variables of a block at the coefficients C, in the columns of Y."""
    shared, C = fit
    Y = Y.reshape(len(Y), -1)
    table = np.zeros(Y.shape)
    if _observed(Y[:, shared.columns], weights, shared.domain.measure).any():
        block = prepare(shared, X, Y, weights)
        table[block.rows[:, None], shared.columns] = _dual_of(shared, block, C)
    return (table,)


def count_active(shared: Shared, block: Prepared, C: Array) -> tuple[int, int]:
    """How many of a block's dual variables are not zero, and how many entries it observes."""
    active = np.count_nonzero(_dual_of(shared, block, C))
    return int(active), int(np.count_nonzero(Weights(*block.weights).table()))


def _dual_of(shared: Shared, block: Prepared, C: Array) -> Array:
    """The dual variables of a prepared block, which `sums` writes as it passes over the rows."""
    values = np.empty(block.Y.shape)
    sums(shared, block, C, 1.0, values)
    return values


def largest_kernel(block: Prepared) -> float:
    """The largest diagonal entry of the low-rank input kernel in a block."""
    return float(np.einsum("ij,ij->i", block.features, block.features).max())
