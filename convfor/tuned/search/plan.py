"""What the user asks of a search."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import ParameterGrid

from convfor.functions.losses import Huber

_LEARNED = ("kernel", "output_transform")  # their default is "auto"; that of the others is None


@dataclass(frozen=True)
class Plan:
    """Parameters of `FunctionalRegressor`: those that are fixed, candidates, and the rest.

    Among the ``free`` names, "kappa" stands for the threshold of a Huber loss.
    """

    fixed: dict[str, object]
    combinations: list[dict[str, object]]
    free: frozenset[str]

    @classmethod
    def of(cls, loss: object, param_grid: object, parameters: dict[str, object]) -> Plan:
        """Read the arguments of `FunctionalRegressorCV`."""
        for name in ("lam", "gamma", "output_gamma", "kernel", "fit_intercept", "n_components"):
            if isinstance(parameters[name], (list, tuple, np.ndarray)):
                raise ValueError(
                    f"{name} takes one value. Pass candidates as param_grid={{{name!r}: [...]}}."
                )
        learned = {name for name in _LEARNED if _is_auto(parameters[name])}
        fixed = {k: v for k, v in parameters.items() if v is not None and k not in learned}
        free = learned | ({"lam", "gamma", "output_gamma", "fit_intercept"} - fixed.keys())
        grids = ParameterGrid(param_grid or {}).param_grid
        if isinstance(loss, (list, tuple)):
            grids, loss = [{"loss": loss, **grid} for grid in grids], None
        if loss is None:
            loss, free = Huber(1.0), free | {"kappa"}
        combinations = list(ParameterGrid(grids))
        if any(key in each for each in combinations for key in ("grid", "quadrature", "variables")):
            raise ValueError(
                "grid and quadrature describe the data, and cannot be in param_grid; nor can "
                "variables."
            )
        return cls(fixed | {"loss": loss}, combinations, frozenset(free))

    def cases(self) -> list[tuple[dict[str, object], set[str]]]:
        """Each combination of candidates, with the names that it leaves free."""
        cases = []
        for combination in self.combinations:
            chosen = {k: v for k, v in combination.items() if not (k in _LEARNED and _is_auto(v))}
            taken = {"kappa" if key in ("loss", "loss__kappa") else key for key in chosen}
            free = set(self.free - taken) | (combination.keys() - chosen.keys())
            if "kernel" in free and "gamma" not in free:  # it is the width of the Gaussian kernel
                free.remove("kernel")
                chosen |= {"kernel": "rbf"} if "kernel" in combination else {}
            cases.append((chosen, free))
        return cases


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"
