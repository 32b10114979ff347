"""The parameters that both estimators have, and `FunctionalRegressor`."""

from typing import Any

from convfor.io.entry import Entry
from convfor.tuned.model import FittedModel, TunedModel

PARAMETERS = (
    "loss lam kernel gamma output_kernel output_gamma grid quadrature variables fit_intercept "
    "output_transform constraints n_basis n_components n_output_components solver tol max_iter "
    "cvxpy_solver max_cvxpy_size max_memory random_state"
)
STATE = "_predictor _tables n_features_in_ feature_names_in_ grid_ n_iter_ n_components_"

_PARTS = {"_tables": "tables", "_predictor": "predictor", "_bands": "bands", "_record": "kept"}


class EstimatorEntry(Entry):
    """An estimator. The parts of its ``_model`` are stored among its attributes."""

    def state_of(self, value: Any) -> dict[str, Any]:
        """Its attributes, and those parts."""
        parts = vars(value._model) if hasattr(value, "_model") else {}
        return super().state_of(value) | {k: parts[v] for k, v in _PARTS.items() if v in parts}

    def build(self, fields: dict[str, Any], state: dict[str, Any]) -> Any:
        """The estimator that was stored."""
        parts = {name: state.pop(key) for key, name in _PARTS.items() if key in state}
        if solver := state.get("solver_"):  # earlier formats do not say what "lbfgs" stood for
            state.setdefault("method_", None if solver == "lbfgs" else solver)
        estimator = super().build(fields, state)
        if parts:
            estimator._model = (TunedModel if "bands" in parts else FittedModel)(**parts)
        return estimator


ENTRIES = [
    EstimatorEntry(
        "FunctionalRegressor",
        "convfor:FunctionalRegressor",
        f"{PARAMETERS} warm_start record_history",
        state=f"{STATE} dual_coef_ duality_gap_ objective_ error_bound_ solver_ history_ support_ "
        "sparsity_ gamma_ output_gamma_ intercept_ n_output_components_ approximation_error_ "
        "output_approximation_error_ method_",
    ),
]
