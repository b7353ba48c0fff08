"""Columns' names as XGBoost spells them. It compares them with a DataFrame's, and so notices another order."""

import re

from torch_boost.estimators.fitted import FittedModel

_REFUSED_CHARACTER = re.compile(r"[\[\]<\x00-\x1f\ud800-\udfff]")  # by DMatrix, by its JSON reader, and by UTF-8
_TUPLE = re.compile(r"\(.+,.*\)")


def feature_names(model: FittedModel, is_sparse: bool) -> list[str]:
    """Return the names, or an empty list where they would make XGBoost refuse the table that the model takes."""
    given = model.schema.names
    if given is None or given == list(range(len(given))):
        return []
    if is_sparse and has_libsvm_names(model):
        return []

    names = [str(name) for name in given]
    if model.table_form.nested_names is not None:
        names = [" ".join(parts) for parts in model.table_form.nested_names]
    elif all(map(_TUPLE.fullmatch, names)):  # perhaps a MultiIndex whose parts were not recorded
        return []

    if len(set(names)) < len(names) or any(map(_REFUSED_CHARACTER.search, names)):
        return []
    return names


def has_libsvm_names(model: FittedModel) -> bool:
    """Say whether the columns are named as those of a LIBSVM file are: by their indices, as text."""
    names = model.schema.names
    return names is not None and all(isinstance(name, str) and name.isdecimal() for name in names)
