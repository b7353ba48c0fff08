"""The models of the zoo that are sums or means of trees, and so have SHAP values and an XGBoost form."""

SUMS_OF_TREES = [
    "stump",
    "tree",
    "regression tree",
    "boosted stumps",
    "real stumps",
    "gentle trees",
    "gradient boosting",
    "gradient values",
    "bagged stumps",
    "forest",
    "regression forest",
    "linear blend",
]
