"""The questions that a self-tuned model answers about effects, for one output or several."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from convfor.data.notice import warn
from convfor.tuned.effects.contrast import Contrast
from convfor.tuned.effects.study import Study


class Studying:
    """An estimator that keeps its training rows, and knows which of them are independent."""

    _models: Any  # the tuned model of each output

    def contrast(
        self,
        variable: Hashable | list[Hashable],
        reference: Hashable | Mapping[Hashable, Hashable] = None,
        coverage: float = 0.95,
        simultaneous: bool = True,
        *,
        at: Mapping[Hashable, Hashable] | None = None,
        pairs: bool = False,
    ) -> Contrast:
        """What a category or a number does to the curve, with the other variables held fixed.

        It is β in y(θ) = d·β(θ) + g(other variables, θ) + noise, where g may be curved. Unlike
        `effect` it is not shrunk. It is in Y's units, and leaves out faults but no value that is
        only unusual. The band and the test come from flipping the signs of whole groups' residuals,
        or in time order those of long stretches. Several outputs get one band and one test.

        Parameters
        ----------
        variable : label, or list of labels
            Its name; in a plain array, the number of its column. A list asks for the interaction:
            how the effect of the first differs with the second.
        reference : label, or dict, optional
            The level that the others are compared with; by default the first. A dict gives it by
            the name of the variable.
        coverage : float, default=0.95
        simultaneous : bool, default=True
            The band holds all locations and levels at once, instead of each on its own.
        at : dict, optional
            A level or a value of other variables, by name. The effect is the one there.
        pairs : bool, default=False
            Compare every pair of levels, and not only each with the reference.

        Returns
        -------
        Contrast
            With the DataFrames ``estimate``, ``standard_error``, ``lower``, ``upper`` and
            ``stretches``, the ``p_value`` for no effect anywhere, and ``n_curves``, ``n_groups``
            and ``left_out``. With several outputs, ``result[name]`` is the part of one.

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
        study = self._study("contrast")
        find = self._models[0].variable
        asked = dict.fromkeys(map(find, variable if isinstance(variable, list) else [variable]))
        if not isinstance(at, Mapping | None) or None in (at or {}).values():
            raise TypeError(f"at must be a dict such as {{'group': 'novice'}}, got {at!r}.")
        given = {find(name): value for name, value in (at or {}).items()}
        if (
            isinstance(variable, list) and not 0 < len(asked) == len(variable)
        ) or asked.keys() & given:
            raise ValueError("Name at least one variable, and each only once, in variable and at.")
        names = [each.name for each in asked]
        if not isinstance(reference, Mapping) and len(asked) == 1:
            reference = {names[0]: reference}
        if not isinstance(reference, Mapping | None) or set(reference or ()) - set(names):
            raise ValueError(
                f"reference must give levels of {names} by name, as in {{{names[0]!r}: level}}. "
                f"Got {reference!r}."
            )
        references = {each: (reference or {}).get(each.name) for each in asked}
        return study.contrast(references, given, bool(pairs), coverage, bool(simultaneous))

    def significance(self) -> pd.DataFrame:
        """For each variable, the p-value for no effect anywhere once the others are known.

        A category is tested as in `contrast`. A number is tested with its square, and an input
        curve through its main components, so that a bent effect is found too. If there are at most
        six numbers and categories, each pair has a row ``"a × b"`` for its interaction. Several
        outputs get one test. The sign flips can give no p-value under 1/2048.

        Returns
        -------
        DataFrame
            With the columns ``p_value``; ``adjusted``, which is corrected for the number of rows by
            Holm's method; and ``note``, which says why a p-value is NaN.

        Examples
        --------
        >>> import numpy as np
        >>> from convfor import FunctionalRegressorCV
        >>> X, Y = np.hsplit(np.random.default_rng(0).normal(size=(40, 10)), [2])
        >>> model = FunctionalRegressorCV().fit(X, Y + 2 * X[:, :1])
        >>> (model.significance()["adjusted"] < 0.01).to_dict()
        {0: True, 1: False, '0 × 1': False}
        """
        study = self._study("significance")
        table = study.significance(study.questions(study.variables))
        # Nobody asked for a particular interaction, so one without an answer is no cause to warn.
        notes = list(filter(None, table["note"].iloc[: len(study.variables)]))
        if notes:
            warn(
                f"{len(notes)} variable(s) have no p-value; the column 'note' says why. {notes[0]}"
            )
        return table

    def _study(self, question: str) -> Study:
        models = self._models
        return Study.of(dict(zip(getattr(self, "outputs_", [None]), models, strict=True)), question)
