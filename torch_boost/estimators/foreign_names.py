"""XGBoost's, LightGBM's and scikit-learn's names for boosting's arguments, so that an error can name ours."""

from collections.abc import Callable, Iterable
from inspect import signature
from numbers import Integral
from typing import Any

# Ours, any advice on its value, and theirs.
_RENAMED = (
    ("n_estimators", "", "num_boost_round num_round num_rounds num_iterations num_trees n_iter max_iter"),
    ("learning_rate", "", "eta shrinkage_rate"),
    ("loss", "", "objective obj"),
    ("quantile", ", with loss='quantile'", "quantile_alpha"),
    ("tweedie_power", "", "tweedie_variance_power"),
    ("huber_delta", "", "huber_slope"),
    ("max_leaf_nodes", "", "num_leaves num_leaf max_leaves max_leaf"),
    ("max_leaf_nodes", ", which grows the best leaf first", "grow_policy"),
    ("max_bins", "", "max_bin"),
    ("max_bins", ", where None means the exact search", "tree_method"),
    ("min_samples_leaf", "", "min_child_samples min_data_in_leaf min_data_per_leaf min_data"),
    ("min_child_weight", "", "min_sum_hessian_in_leaf min_sum_hessian min_hessian"),
    ("min_gain", "", "gamma min_split_loss min_split_gain min_gain_to_split"),
    ("l2_regularization", "", "reg_lambda lambda lambda_l2"),
    ("l1_regularization", "", "reg_alpha lambda_l1"),
    ("l1_regularization", " for XGBoost's alpha, and quantile or huber_delta for LightGBM's", "alpha"),
    ("subsample", "", "bagging_fraction sub_row"),
    ("subsample", " alone, which draws anew in every round", "subsample_freq bagging_freq"),
    ("max_features", "", "colsample_bynode feature_fraction_bynode"),
    ("max_features", ", which draws for each split", "colsample_bytree colsample_bylevel feature_fraction"),
    ("monotonic_cst", "", "monotone_constraints monotone_constraint"),
    ("interaction_cst", "", "interaction_constraints"),
    ("category_smoothing", "", "cat_smooth cat_l2 max_cat_threshold max_cat_to_onehot"),
    ("min_samples_category", "", "min_data_per_group"),
    ("categorical_features", ", beside text and category columns", "categorical_feature enable_categorical"),
    ("class_weight", ", as a dict by label", "scale_pos_weight"),
    ("class_weight", "='balanced'", "is_unbalance"),
    ("early_stopping_rounds", "", "early_stopping_round early_stopping n_iter_no_change"),
    ("scoring", ", with a scikit-learn scorer", "eval_metric metric feval"),
    ("random_state", "", "seed random_seed"),
    ("n_jobs", "", "nthread num_threads"),
    ("device", "", "device_type gpu_id"),
    ("verbose", "", "verbosity verbose_eval silent"),
    ("distributed", "=True", "tree_learner num_machines"),
    ("warm_start", "=True, with a larger n_estimators", "xgb_model init_model"),
    ("eval_set", "", "evals valid_sets"),
    ("X_val", " and y_val", "eval_X eval_y"),
    ("eval_set", "=[(X, y, sample_weight)]", "sample_weight_eval_set eval_sample_weight"),
    ("offset", "", "base_margin init_score"),
    ("offset_val", ", with X_val", "base_margin_eval_set eval_init_score"),
)
_NOT_NEEDED = (
    ("the bins follow from the rows alone", "min_data_in_bin subsample_for_bin"),
    ("the members are plain boosted trees", "booster boosting boosting_type"),
    ("the classes are read from y", "num_class use_label_encoder"),
    ("the starting score is the constant of least loss", "base_score boost_from_average"),
    ("NaN is the missing value", "missing use_missing zero_as_missing"),
    ("feature_importances_ are by gain", "importance_type"),
    ("a step that would raise the loss is halved", "max_delta_step"),
    ("each target has trees of its own", "multi_strategy"),
    ("a fit always gives the same model, on any number of threads", "deterministic force_col_wise force_row_wise"),
    ("the features have the names of X's columns", "feature_name feature_names"),
    ("the sets in evals_result_ are validation_0, validation_1 and so on", "eval_names valid_names"),
)
# What does the job of their arguments of `predict`.
_PREDICTING = (
    ("Call raw_predict.", "output_margin raw_score"),
    ("Call apply.", "pred_leaf"),
    ("Call torch_boost.analysis.shap_values.", "pred_contrib pred_contribs"),
    ("Call staged_predict or staged_predict_proba.", "iteration_range num_iteration start_iteration ntree_limit"),
    ("Pass offset.", "base_margin init_score"),
)
# An argument of gradient boosting, our value, and theirs.
_VALUES = (
    ("loss", "log_loss", "binary binary:logistic multiclass multi:softprob multi:softmax"),
    ("loss", "squared_error", "regression regression_l2 l2 mse rmse reg:squarederror"),
    ("loss", "absolute_error", "regression_l1 l1 mae reg:absoluteerror"),
    ("loss", "huber", "reg:pseudohubererror"),
    ("loss", "quantile", "reg:quantileerror"),
    ("loss", "poisson", "count:poisson"),
    ("loss", "gamma", "reg:gamma"),
    ("loss", "tweedie", "reg:tweedie"),
    ("scoring", None, "loss"),
    ("scoring", "roc_auc", "auc"),
    ("scoring", "average_precision", "aucpr"),
    ("scoring", "accuracy", "error merror binary_error multi_error"),
    ("scoring", "neg_log_loss", "logloss mlogloss binary_logloss multi_logloss"),
    ("scoring", "neg_root_mean_squared_error", "rmse"),
    ("scoring", "neg_mean_squared_error", "mse l2"),
    ("scoring", "neg_mean_absolute_error", "mae l1"),
    ("scoring", "neg_mean_absolute_percentage_error", "mape"),
    ("max_depth", None, "-1 0"),
    ("max_leaf_nodes", None, "0"),
    ("early_stopping_rounds", None, "0"),
)
OURS = {name: (ours, advice) for ours, advice, theirs in _RENAMED for name in theirs.split()}
REASONS = {name: reason for reason, theirs in _NOT_NEEDED for name in theirs.split()}


def advice(estimator: Any, name: str) -> str:
    """Say what an `estimator` class takes in place of the argument `name`; nothing if that is no known name."""
    constructor = _arguments(estimator.__init__)
    fit = _arguments(estimator.fit)
    ours, how = OURS.get(name, (name, ""))
    if ours in constructor:
        return f" Pass {ours}{how} to the constructor." if ours == name else f" Set {ours}{how}."
    if ours in fit:
        return f" Pass {ours}{how} to fit."
    if name in REASONS:
        return f" Leave it out: {REASONS[name]}."
    return f" Gradient boosting calls it {ours}, but this estimator has no such argument." if name in OURS else ""


def refuse_foreign_names(estimator: Any, names: Iterable[str], error: type[Exception]) -> None:
    """Raise if one of `names`, which are meant for the constructor of an `estimator` class, is another library's."""
    for name in names:
        is_foreign = name in OURS or name in REASONS or name in ("callbacks", "eval_set")
        if is_foreign and not _takes(estimator, name):
            raise error(f"{estimator.__name__} has no argument {name!r}.{advice(estimator, name)}")


def refuse_unknown(estimator: Any, method: str, names: Iterable[str]) -> None:
    """Raise if a `method` of an `estimator` class was given any further arguments."""
    for name in names:
        calls = [f" {call}" for call, theirs in _PREDICTING if name in theirs.split()]
        way_out = advice(estimator, name) if method == "fit" else "".join(calls)
        raise TypeError(f"{method}() got an unexpected keyword argument {name!r}.{way_out}")


def refuse_foreign_values(estimator: Any) -> None:
    """Raise if one of gradient boosting's arguments has a value that only another library gives a meaning."""
    for name, ours, theirs in _VALUES:
        value = getattr(estimator, name)
        if isinstance(value, str | Integral) and str(value) in theirs.split():
            raise ValueError(f"{name} must be written differently here: for {value!r}, set {name}={ours!r}.")


def _takes(estimator: Any, name: str) -> bool:
    """A user's subclass may give any name a meaning."""
    parameters = signature(estimator.__init__).parameters
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _arguments(function: Callable[..., Any]) -> set[str]:
    return set(signature(function).parameters) - {"self"}
