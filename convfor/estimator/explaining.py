"""What a fitted estimator can say about its inputs and its residuals."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .. import inspection
from ..fitting import Predictor
from ..numerics import Array, check_count
from ..tables import Sample, TableSchema


class ExplainingMixin:
    """The methods that explain a fit. The tables that they return need pandas."""

    loss: Any
    _predictor: Predictor
    _tables: TableSchema

    def importance(
        self, X: Any, Y: Any, locations: Any = None, *, n_repeats: int = 5, random_state: Any = 0
    ) -> Any:
        """How much each variable matters at each location.

        It is the rise in the mean of (y − ŷ)² when the rows of that whole variable are shuffled.
        Pass curves that the model has not seen, to learn what matters for new ones.

        Parameters
        ----------
        X, Y, locations
            As in ``fit``.
        n_repeats : int, default=5
            The number of shuffles to average.
        random_state : int or RandomState, default=0

        Returns
        -------
        DataFrame
            One row a variable and one column a location, in the squared units of Y. Curves with
            their own locations are gathered at up to 20 of them.

        Examples
        --------
        >>> import pandas as pd
        >>> from convfor import FunctionalRegressor
        >>> X = pd.DataFrame({"sun": [0, 1, 0, 1], "wind": [0, 0, 1, 1]})
        >>> Y = pd.DataFrame({"noon": 5 * X.sun, "night": 2 * X.wind})
        >>> model = FunctionalRegressor(output_kernel="identity").fit(X, Y)
        >>> model.importance(X, Y).idxmax().to_dict()
        {'noon': 'sun', 'night': 'wind'}
        """
        check_is_fitted(self)
        check_count(n_repeats or 0, "n_repeats")
        sample = self._tables.sample(X, Y, None, locations)
        return self._importance(sample, n_repeats, random_state)

    def _importance(self, sample: Sample, n_repeats: int = 5, random_state: Any = 0) -> Any:
        import pandas as pd

        rises, points = inspection.importance(self._predictor, sample, n_repeats, random_state)
        grid = self._tables.default_grid
        on_grid = grid is not None and np.array_equal(points, grid.points)
        names = [variable.name for variable in sample.variables]
        return pd.DataFrame(
            rises,
            pd.Index(names, name="variable", tupleize_cols=False),
            self._tables.y.columns(None if on_grid else points),
        )

    def effect(self, X: Any, variable: Hashable, grid: Any = None) -> Any:
        """The mean predicted curve as one variable is set to each of its typical values.

        The mean is over the rows of X, whose other variables stay as they are. A category takes
        each level. A number takes each value if it has up to seven, and otherwise five quantiles
        from 10 % to 90 %. An input curve takes the mean curve of each fifth of X by level.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, n_features)
        variable : label
            Its name; in a plain array, the number of its column.
        grid : array-like, optional
            As in ``predict``.

        Returns
        -------
        DataFrame
            One row a value (of an input curve, its mean level) and one column a location.

        Examples
        --------
        >>> import pandas as pd
        >>> from convfor import FunctionalRegressor
        >>> X = pd.DataFrame({"day": ["work", "rest", "work", "rest"]})
        >>> Y = pd.DataFrame({"am": [8, 2, 8, 2], "pm": [4, 6, 4, 6]})
        >>> FunctionalRegressor(output_kernel="identity").fit(X, Y).effect(X, "day").round(1)
               am   pm
        day
        rest  2.0  6.0
        work  8.0  4.0
        """
        import pandas as pd

        check_is_fitted(self)
        tables = self._tables
        known = {each.name: each for each in tables.variables}
        if variable not in known:
            names = list(known) if len(known) <= 20 else [*[*known][:10], "…", *[*known][-10:]]
            raise ValueError(
                f"X has no variable {variable!r}. Pass one of {names}. To take several columns "
                "as one curve, name it with variables= in the model."
            )
        inputs = tables.inputs(X)
        domain = tables.domain(len(inputs), grid)
        curves, values = inspection.effect(self._predictor, inputs, domain, known[variable])
        return pd.DataFrame(curves, pd.Index(values, name=variable), tables.y.columns(grid))

    @property
    def coef_(self) -> Array:
        """The coefficient surface β of a linear kernel: ŷ(θ_j) = ŷ₀(θ_j) + Σ_k β_jk·x_k.

        It has a row for each location of ``grid_``, and a column for each column of X, or for
        each level of a category. With an ``output_transform`` it is on the transformed scale.

        Examples
        --------
        >>> from convfor import FunctionalRegressor
        >>> model = FunctionalRegressor(kernel="linear", lam=1e-9)
        >>> model.fit([[0], [1], [2]], [[1, 0], [3, -1], [5, -2]]).coef_.round(3)
        array([[ 2.],
               [-1.]])
        """
        check_is_fitted(self)
        grid = self._tables.default_grid
        if not self._predictor.inputs.kernel.linear or self._predictor.concurrent or grid is None:
            raise AttributeError(
                "coef_ needs a linear kernel and a grid. For any model, use effect(X, variable)."
            )
        width = sum(len(variable.columns) for variable in self._tables.variables)
        return inspection.coefficients(self._predictor, width, grid)

    def decompose(self, X: Any, Y: Any, locations: Any = None) -> tuple[Array, ...]:
        """Each term's share of the residuals, in the cheapest split under the loss f □ g □ ….

        Under ``SquaredNorm() | 0.1 * Norm(1)``, for example, the shares are noise and spikes.

        Parameters
        ----------
        X, Y, locations
            As in ``fit``.

        Returns
        -------
        tuple of ndarray, each of Y's shape
            One for each term, in the order written, with NaN at gaps. They sum to
            ``Y - predict(X)``, or with an ``output_transform`` to the residuals on its scale.

        Examples
        --------
        >>> from convfor import FunctionalRegressor, Huber
        >>> model = FunctionalRegressor(Huber(1)).fit([[0]], [[0, 0, 0]])
        >>> noise, spikes = model.decompose([[0]], [[0.5, 9, -0.25]])
        >>> noise, spikes
        (array([[ 0.5 ,  1.  , -0.25]]), array([[0., 8., 0.]]))
        """
        check_is_fitted(self)
        sample, predictor = self._tables.sample(X, Y, None, locations), self._predictor
        forward, domain = predictor.transform, sample.domain
        residuals = forward(sample.Y) - forward(predictor(sample.X, domain))
        seen = ~np.isnan(residuals)
        loss = getattr(self, "best_estimator_", self).loss
        weights = seen * domain.measure
        shares = loss.split(residuals, weights if weights.any() else ~seen, domain.locations)
        return tuple(
            self._tables.as_given(np.where(seen, share, np.nan), Y, locations).reshape(np.shape(Y))
            for share in shares
        )
