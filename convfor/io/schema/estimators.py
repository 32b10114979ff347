"""The parameters that both estimators have, and `FunctionalRegressor`."""

from ..entry import Entry

PARAMETERS = (
    "loss lam kernel gamma output_kernel output_gamma grid quadrature variables fit_intercept "
    "output_transform constraints n_basis n_components n_output_components solver tol max_iter "
    "cvxpy_solver max_cvxpy_size max_memory random_state"
)
STATE = "_predictor _tables n_features_in_ feature_names_in_ grid_ n_iter_ n_components_"

ENTRIES = [
    Entry(
        "FunctionalRegressor",
        "convfor:FunctionalRegressor",
        f"{PARAMETERS} warm_start record_history",
        state=f"{STATE} dual_coef_ duality_gap_ objective_ error_bound_ solver_ history_ support_ "
        "sparsity_ gamma_ output_gamma_ intercept_ n_output_components_ approximation_error_ "
        "output_approximation_error_",
    ),
]
