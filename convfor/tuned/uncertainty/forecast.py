"""All that self-tuned models say of new rows: the curve, its band, and its whole distribution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convfor.numerics import Array
from convfor.tuned.model import TunedModel
from convfor.tuned.uncertainty.distribution import Distribution, Part
from convfor.tuned.uncertainty.predictive_scale import PredictiveScale
from convfor.tuned.uncertainty.request import Request
from convfor.tuned.uncertainty.scenarios import Scenarios
from convfor.tuned.uncertainty.standardised import scenarios_of


@dataclass(frozen=True, eq=False)
class Forecast:
    """The answers to a request for each output of the same rows, side by side."""

    requests: Sequence[Request]

    def expected(self) -> Array:
        """The prediction, given what was observed."""
        if self._informed:
            return self._law.expected()
        return np.hstack([request.predicted for request in self.requests])

    def band(self, coverage: float, pointwise: bool) -> Array:
        """The lower and the upper edge. After a lasting change they hold the new level too."""
        edges, start = self._edges(coverage, pointwise), 0
        for k, request in enumerate(self.requests):
            own = slice(start, start := start + request.domain.width)
            if (record := request.model.kept) and record.change:
                outlook = self._law.parts[k].outlook if self._informed else self._outlooks[k]
                edges[..., own] = outlook.widened(edges[..., own], record.change(request.domain))
        return edges.swapaxes(0, 1)

    def _edges(self, coverage: float, pointwise: bool) -> Array:
        if len(self.requests) > 1 and not pointwise:
            return self._law.band(coverage, pointwise)
        pairs = zip(self._outlooks, self.requests, strict=True)
        edges = np.dstack([o.edges(r.multipliers(coverage, pointwise)) for o, r in pairs])
        if self._informed:
            rows = ~np.isnan(self._law.observed).all(axis=1)
            edges[rows] = self._law.band(coverage, pointwise)[rows]
        return edges

    def repaired(self) -> Array:
        """The good observed values, and the expected ones in place of all others."""
        there = Forecast([request.at_observed for request in self.requests])
        good = np.hstack([request.good for request in there.requests])
        return np.where(np.isnan(good), there.law.expected(), good)

    @cached_property
    def law(self) -> Distribution:
        """That of possible curves. Data that was never negative stays so, and counts stay whole."""
        parts = list(self._law.parts)
        for k, (part, model) in enumerate(zip(parts, self._models, strict=True)):
            if (record := model.record).non_negative:
                whole = (
                    model.predictor.transform.is_link
                    and not (record.sample.Y[record.good] % 1).any()
                )
                limits = (max(part.outlook.limits[0], 0.0), part.outlook.limits[1])
                parts[k] = part._replace(outlook=replace(part.outlook, limits=limits), whole=whole)
        return replace(self._law, parts=tuple(parts))

    def _scenarios(self, familiar: bool) -> Scenarios:
        """The errors of a row from a known group, or from a new one. They are found once."""
        first, *others = self._models
        if (key := (bool(familiar), *others)) not in first.memo:
            sources = [model.source(familiar) for model in self._models]
            first.memo[key] = scenarios_of([(each.record, each.bands) for each in sources])
        return first.memo[key]

    @property
    def _models(self) -> list[TunedModel]:
        return [request.model for request in self.requests]

    @property
    def _informed(self) -> bool:
        return any(request.informed for request in self.requests)

    @cached_property
    def _outlooks(self) -> list[PredictiveScale]:
        return [request.outlook() for request in self.requests]

    @cached_property
    def _law(self) -> Distribution:
        knots = [model.record.knots for model in self._models]
        ends = np.cumsum([0, *map(len, knots)])
        familiar = np.all([request.groups >= 0 for request in self.requests], axis=0)
        given = np.hstack([request.residuals() for request in self.requests])
        believed = given.copy()
        for row in np.flatnonzero(~np.isnan(given).all(axis=1)):
            believed[row] = self._scenarios(familiar[row]).believed(given[row])
        odd, parts = np.isnan(believed) & ~np.isnan(given), []
        for k, (request, outlook) in enumerate(zip(self.requests, self._outlooks, strict=True)):
            columns = slice(ends[k], ends[k + 1])
            known = request.known(odd[:, columns])
            parts.append(Part(replace(outlook, known=known), knots[k], columns))
        return Distribution(tuple(parts), self.requests[0].X, believed, self._scenarios, familiar)
