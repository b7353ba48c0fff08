"""Members that are used as they are: trained networks, and frozen estimators."""

import copy
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from torch_boost.data.table import Schema, check_names, is_text
from torch_boost.data.targets import Target
from torch_boost.estimators.members import check_member, is_ours
from torch_boost.learners.checks import check_choice
from torch_boost.learners.data import Data
from torch_boost.learners.sklearn_adapter import SklearnLearner, tried_on
from torch_boost.learners.wrappers import Prefit
from torch_boost.models.base import Model
from torch_boost.models.sklearn_adapter import SklearnAdapter
from torch_boost.models.trained import Aligned, TrainedNet

TRIED_ROWS = 256  # that a trained member is checked on, before any other is fitted


class Trained:
    """A trained network, as a member of a blend. It is never trained further, and the blend runs a copy of it.

    Fit the blend on rows that the network has not seen, or it gets credit for remembering them.

    Parameters
    ----------
    module : torch.nn.Module
        Takes [rows, features], and returns [rows, outputs] or [rows].
    output : {"logits", "proba", "values"}
        What it returns; "values" is for regression. A single logit or probability is that of the second class.
    classes : sequence, optional
        The label of each output. By default, the sorted labels of the `y` that the blend is fitted on.

    Examples
    --------
    >>> from torch_boost import VotingClassifier
    >>> member = Trained(nn.Identity(), classes=["yes", "no"])
    >>> VotingClassifier([("net", member)]).fit([[2, 0], [0, 2]], ["yes", "no"]).predict([[1, 5]]).tolist()
    ['no']
    """

    def __init__(self, module: nn.Module, output: str = "logits", classes: Any = None) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"module must be an instance of torch.nn.Module, not {module!r}.")
        check_choice("output", output, ("logits", "proba", "values"))
        self.module = module
        self.output = output
        self.classes = classes

    @property
    def classes_(self) -> list[Any] | None:
        """The labels of the outputs as a list, if they were given."""
        if self.classes is None:
            return None
        return self.classes.tolist() if hasattr(self.classes, "tolist") else list(self.classes)

    def __sklearn_clone__(self) -> "Trained":
        return self

    def __repr__(self) -> str:
        return f"Trained({type(self.module).__name__}, output={self.output!r})"


def already_fitted(member: Any, prefit: bool = False) -> Any:
    """Return the fitted model that `member` stands for, or None if it is to be trained."""
    if isinstance(member, FrozenEstimator):
        return member.estimator
    return member if prefit or isinstance(member, Trained) else None


def as_prefit(fitted: Any, regression: bool, name: str, methods: tuple[str, ...]) -> Prefit:
    """Return a `Trained` or a fitted estimator as a learner. An outside one is asked by the first of `methods`."""
    if isinstance(fitted, Trained):
        if (fitted.output == "values") != regression:
            wanted = "'values'" if regression else "'logits' or 'proba'"
            raise ValueError(f"{name} has output={fitted.output!r}, but this blend needs output={wanted}.")
        return Prefit(partial(_network, fitted))
    check_member(fitted, regression, name)
    if isinstance(fitted, BaseEstimator):
        check_is_fitted(fitted, msg=f"{name} is to be used as it is, but this %(name)s is not fitted.")
    if regression and is_ours(fitted) and (n_outputs := fitted._model.n_outputs) > 1:
        raise ValueError(f"{name} predicts {n_outputs} targets or quantiles, but a member of a blend predicts one.")
    if is_ours(fitted) and first_adapter(fitted._model) is None:
        return Prefit(partial(_our_model, fitted))
    return Prefit(partial(_outside_model, fitted, methods), reads_numbers=False)


def first_adapter(model: nn.Module) -> SklearnAdapter | None:
    """Return the first outside estimator within `model`."""
    return next((part for part in model.modules() if isinstance(part, SklearnAdapter)), None)


def with_their_classes(target: Target, fitted: Iterable[Any]) -> Target:
    """Add the classes that trained members know, and that the blending rows happen to lack."""
    labels = own = set(target.classes.tolist())
    for member in fitted:
        if (known := getattr(member, "classes_", None)) is None:
            continue
        known = known.tolist() if hasattr(known, "tolist") else list(known)
        if not (own <= set(known) or set(known) <= own):
            raise ValueError(
                f"The trained {type(member).__name__} has the classes {known}, but y has {target.classes.tolist()}. "
                "Use the same labels for both."
            )
        labels = labels | set(known)
    if labels == own:
        return target
    classes = np.array(sorted(labels), object if target.classes.dtype == object else None)
    places = torch.from_numpy(classes.searchsorted(target.classes)).to(target.y.dtype)
    return replace(target, classes=classes, y=places[target.y.long()])


def with_their_categories(data: Data, fitted: Iterable[Any]) -> Data:
    """Add the text categories that frozen members of ours know, so that these predict as they do alone."""
    given = data.rows.as_given(torch.arange(data.n_features, device="cpu"))
    categories = list(data.schema.categories)
    for member in filter(is_ours, fitted):
        for place, known in enumerate(member._schema.categories[: data.n_features]):
            if is_text(known) and is_text(own := categories[place]):
                categories[place] = np.union1d(own, known)
            elif is_text(known) and pd.isna(np.asarray(given)[:, place]).all():
                categories[place] = known
    schema = replace(data.schema, categories=categories)
    return data if schema.matches(data.schema) else data.recoded(schema)


def _network(trained: Trained, data: Data, classes: np.ndarray) -> Model:
    for place, categories in enumerate(data.schema.categories):
        if is_text(categories):
            name = data.schema.name_of(place)
            raise ValueError(
                f"Column {name!r} holds text, and the codes that the trained network learned for it are unknown. "
                "Pass the numbers that it was trained on, and name the column in categorical_features."
            )
    labels = classes.tolist() if trained.classes_ is None or not len(classes) else trained.classes_
    model = TrainedNet(copy.deepcopy(trained.module), trained.output, len(labels) or 1, data.n_features).to(data.device)
    try:
        found = model.scores(data.rows[:TRIED_ROWS])
    except RuntimeError as error:
        raise ValueError(f"The trained network cannot take rows of {data.n_features} features: {error}") from error
    if found.shape[1] != model.n_outputs or len(set(labels)) < len(labels):
        wanted = f"one for each of {labels}. Name them all, once each, in classes=" if labels else "one value"
        raise ValueError(f"The trained network has {found.shape[1]} outputs, but needs {wanted}.")
    if labels and ((found < -1e-2).any() or ((found.sum(1) - 1).abs() > 5e-2).any()):
        raise ValueError("The trained network's outputs are not probabilities. For logits, pass output='logits'.")
    return _aligned(model, labels, data.schema, classes, data.schema).to(data.device)


def _our_model(fitted: Any, data: Data, classes: np.ndarray) -> Model:
    tried = data.rows[:TRIED_ROWS].as_given(torch.arange(data.n_features, device="cpu"))
    if isinstance(tried, pd.DataFrame):
        fitted.encode(tried)  # raises for other names, and for text where it had numbers
    elif data.n_features != fitted.n_features_in_:
        raise ValueError(f"X has {data.n_features} features, but the frozen model has {fitted.n_features_in_}.")
    model = copy.deepcopy(fitted._model)
    return _aligned(model, fitted._classes.tolist(), fitted._schema, classes, data.schema).to(data.device)


def _outside_model(fitted: Any, methods: tuple[str, ...], data: Data, classes: np.ndarray) -> Model:
    if (known := getattr(fitted, "feature_names_in_", None)) is not None and data.schema.names is not None:
        # LightGBM checks no names itself. It writes "_" for a space, and makes names up for an array.
        theirs, ours = ([str(name).replace(" ", "_") for name in names] for names in (known, data.schema.names))
        if theirs not in (ours, [f"Column_{place}" for place in range(len(theirs))]):
            check_names(theirs, ours)
    places = {label: place for place, label in enumerate(classes.tolist())}
    features = torch.arange(data.n_features, device=data.device)
    adopt = partial(SklearnLearner(fitted, methods=methods).adopt, fitted, data, features, places)
    if data.rows.has_original:
        with suppress(Exception):  # it may have been trained on a converted table, and raise anything for another
            return tried_on(adopt(original=True), data.rows)
    return adopt(original=False)


def _aligned(model: Model, labels: list[Any], own: Schema, classes: np.ndarray, schema: Schema) -> Model:
    """Return `model`, which knows `labels` and the `own` columns, as one of `classes` and `schema`."""
    if unknown := set(labels) - set(classes.tolist()):
        raise ValueError(f"A trained member has the class {unknown.pop()!r}, which is not among {classes.tolist()}.")
    if labels == classes.tolist() and replace(own, names=schema.names).matches(schema):
        return model
    place_of = {label: place for place, label in enumerate(labels)}
    sources = torch.tensor([place_of.get(label, -1) for label in classes.tolist()] or [0], device="cpu")
    codes = {place: _codes(own.categories[place], ours) for place, ours in schema.categorical.items()}
    n_codes = np.zeros(schema.n_features, np.int64)
    n_codes[list(codes)] = [len(found) for found in codes.values()]
    joined = torch.cat([_codes(None, None), *codes.values()])
    return Aligned(model, sources, torch.from_numpy(n_codes), joined, torch.from_numpy(own.n_categories))


def _codes(theirs: np.ndarray | None, ours: np.ndarray | None) -> Tensor:
    """Return a model's code for each of the blend's text categories in one column; none if they are the same."""
    if not (is_text(theirs) and is_text(ours)) or np.array_equal(theirs, ours):
        return torch.empty(0, dtype=torch.float64, device="cpu")
    places = pd.Index(theirs).get_indexer(ours)
    return torch.from_numpy(np.where(places < 0, np.nan, places))
