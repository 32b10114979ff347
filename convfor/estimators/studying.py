"""The questions that a self-tuned model answers about effects."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from convfor.tuned.effects.contrast import Contrast
from convfor.tuned.effects.study import Study
from convfor.tuned.model import FittedModel, tuned

if TYPE_CHECKING:
    from pandas import DataFrame


class Studying:
    """An estimator that keeps its training rows, and knows which of them are independent."""

    _model: FittedModel

    def contrast(
        self,
        variable: Hashable,
        reference: Hashable = None,
        coverage: float = 0.95,
        simultaneous: bool = True,
    ) -> Contrast:
        """What a category or a number does to the curve, with the other variables held fixed.

        It is β in y(θ) = d·β(θ) + g(other variables, θ) + noise, where g may be curved. Unlike
        `effect` it is not shrunk. It is in Y's units, leaves out masked values, and takes as
        independent only whole groups, or with ``time_ordered`` long stretches. It needs pandas.

        Parameters
        ----------
        variable : label
            Its name; in a plain array, the number of its column.
        reference : label, optional
            The level that the others are compared with; by default the first.
        coverage : float, default=0.95
        simultaneous : bool, default=True
            The band holds all locations and levels at once, instead of each on its own.

        Returns
        -------
        Contrast
            With the DataFrames ``estimate``, ``standard_error``, ``lower``, ``upper`` and
            ``stretches``, and the ``p_value`` for no effect anywhere.

        Raises
        ------
        ValueError
            If the other variables determine this one, or there are too few groups.

        Examples
        --------
        >>> import numpy as np
        >>> from convfor import FunctionalRegressorCV
        >>> X, Y = np.arange(40)[:, None] % 2, np.random.default_rng(0).normal(size=(40, 10))
        >>> Y[:, 3:6] += 3 * X
        >>> FunctionalRegressorCV(grid=range(10)).fit(X, Y).contrast(0).stretches[["from", "to"]]
           from   to
        0   3.0  5.0
        """
        study = Study.of(model := tuned(self), "contrast")
        return study.contrast(model.variable(variable), reference, coverage, simultaneous)

    def significance(self) -> DataFrame:
        """For each variable, the p-value for no effect anywhere once the others are known.

        A category is tested as in `contrast`. A number is tested with its square, and an input
        curve through its main components, so that a bent effect is found too. The p-values are
        not corrected for the number of variables.

        Returns
        -------
        DataFrame
            A row for each variable. Where ``p_value`` is NaN, ``note`` says why.

        Examples
        --------
        >>> import numpy as np
        >>> from convfor import FunctionalRegressorCV
        >>> X, Y = np.hsplit(np.random.default_rng(0).normal(size=(40, 10)), [2])
        >>> model = FunctionalRegressorCV().fit(X, Y + 2 * X[:, :1])
        >>> (model.significance()["p_value"] < 0.01).tolist()
        [True, False]
        """
        return Study.of(tuned(self), "significance").significance()
