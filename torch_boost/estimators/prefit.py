"""Members of a blend that are used as they are: trained networks, and frozen estimators."""

import copy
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

from torch_boost.data.categories import category_indices
from torch_boost.data.levels import Levels
from torch_boost.data.names import check_names
from torch_boost.data.schema import Schema, is_text
from torch_boost.data.targets import Target
from torch_boost.estimators.base import fitted
from torch_boost.estimators.members import check_member, is_ours
from torch_boost.estimators.task import Task
from torch_boost.estimators.trained import Trained
from torch_boost.estimators.warm_start import with_known_classes
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.sklearn_adapter import SklearnLearner, tried_on
from torch_boost.learners.wrappers import Prefit
from torch_boost.models.base import Model
from torch_boost.models.sklearn_adapter import SklearnAdapter
from torch_boost.models.trained import Aligned, TrainedNet

TRIED_ROWS = 256  # that a trained member is checked on, before any other is fitted


def already_fitted(member: Any, prefit: bool = False) -> Any:
    """Return the fitted model that `member` stands for, or None if it is to be trained."""
    if isinstance(member, FrozenEstimator):
        return member.estimator
    return member if prefit or isinstance(member, Trained) else None


def as_prefit(member: Any, regression: bool, name: str, methods: tuple[str, ...]) -> Prefit:
    """Return a `Trained` or a fitted estimator as a learner. A third-party one is asked by the first of `methods`."""
    if isinstance(member, Trained):
        if (member.output == "values") != regression:
            wanted = "'values'" if regression else "'logits' or 'proba'"
            raise ValueError(f"{name} has output={member.output!r}, but this blend needs output={wanted}.")
        return Prefit(partial(_network_model, member))

    check_member(member, regression, name)
    if isinstance(member, BaseEstimator):
        check_is_fitted(member, msg=f"{name} is to be used as it is, but this %(name)s is not fitted.")
    if is_ours(member):
        n_outputs = member._model.n_outputs
        if regression and n_outputs > 1:
            raise ValueError(f"{name} predicts {n_outputs} targets or quantiles, but a member of a blend predicts one.")
        if fitted(member).is_multilabel:
            raise ValueError(f"{name} predicts several labels for each row, but a member of a blend predicts one.")
        if first_adapter(member._model) is None:
            return Prefit(partial(_our_model, member))
    return Prefit(partial(_third_party_model, member, methods), reads_numbers=False)


def first_adapter(model: nn.Module) -> SklearnAdapter | None:
    """Return the first third-party estimator within `model`."""
    return next((part for part in model.modules() if isinstance(part, SklearnAdapter)), None)


def with_members_categories_and_classes(task: Task, members: list[Any], is_encoded: bool) -> Task:
    """Return `task` with the classes and categories that trained `members` know, and that its rows happen to lack."""
    target = _with_their_classes(task.target, members) if len(task.target.classes) else task.target
    data = _with_their_categories(task.data, members) if is_encoded else task.data
    batch = Batch.whole(data, target, task.seed)
    batch = replace(batch, counts=batch.counts.contiguous())  # shared counts would promise that every class has rows
    return Task(data, target, batch)


def _with_their_classes(target: Target, members: list[Any]) -> Target:
    present = set(target.classes.tolist())
    labels = set(present)
    for member in members:
        known = getattr(member, "classes_", None)
        if known is None:
            continue
        known = known.tolist() if hasattr(known, "tolist") else list(known)
        if not (present <= set(known) or set(known) <= present):
            raise ValueError(
                f"The trained {type(member).__name__} has the classes {known}, but y has {target.classes.tolist()}. "
                "Use the same labels for both."
            )
        labels.update(known)
    if labels == present:
        return target

    classes = np.array(sorted(labels), object if target.classes.dtype == object else None)
    return with_known_classes(target, classes)


def _with_their_categories(data: Data, members: list[Any]) -> Data:
    """Add the text categories and levels that frozen members of ours know, so that these predict as they do alone."""
    cells = data.rows.as_given(torch.arange(data.n_features, device="cpu"))
    categories = list(data.schema.categories)
    levels = dict(data.schema.levels)
    for member in filter(is_ours, members):
        known_schema = member._schema
        is_same_frame = isinstance(cells, pd.DataFrame) and known_schema.has_columns(data.schema.names, data.n_features)
        for column, known in enumerate(known_schema.listed_categories[: data.n_features]):
            if not is_text(known) or not len(known):
                continue

            present = categories[column]
            known_levels = known_schema.levels.get(column)
            if column in levels:
                if known_levels is not None:
                    extended = known_levels.extended(levels[column], data.schema.name_of(column))
                    levels[column] = Levels.of(extended.names.tolist())
            elif is_text(present):
                categories[column] = np.union1d(present, known)
            elif is_same_frame or pd.isna(np.asarray(cells)[:, column]).all():
                categories[column] = known

    schema = replace(data.schema, categories=categories, levels=levels)
    return data if schema.matches(data.schema) else data.recoded(schema)


def _network_model(trained: Trained, data: Data, classes: np.ndarray) -> Model:
    features = [column for column in range(data.n_features) if column not in data.schema.identifiers]
    for column in features:
        if is_text(data.schema.listed_categories[column]):
            raise ValueError(
                f"Column {data.schema.name_of(column)!r} holds text, and the codes that the trained network learned "
                "for it are unknown. Pass the numbers that it was trained on, and name the column in "
                "categorical_features."
            )

    labels = classes.tolist()
    if labels and trained.classes_ is not None:
        labels = trained.classes_
    columns = torch.tensor(features, dtype=torch.int64, device="cpu")
    model = TrainedNet(copy.deepcopy(trained.module), trained.output, len(labels) or 1, columns, data.n_features)
    _check_network(model.to(data.device), labels, data)
    return _aligned(model, labels, data.schema, classes, data.schema).to(data.device)


def _check_network(model: TrainedNet, labels: list[Any], data: Data) -> None:
    try:
        scores = model.scores(data.rows[:TRIED_ROWS])
    except RuntimeError as error:
        raise ValueError(f"The trained network cannot take rows of {len(model.columns)} features: {error}") from error

    if scores.shape[1] != model.n_outputs or len(set(labels)) < len(labels):
        wanted = f"one for each of {labels}. Name them all, once each, in classes=" if labels else "one value"
        raise ValueError(f"The trained network has {scores.shape[1]} outputs, but needs {wanted}.")
    if labels and ((scores < -1e-2).any() or ((scores.sum(1) - 1).abs() > 5e-2).any()):
        raise ValueError("The trained network's outputs are not probabilities. For logits, pass output='logits'.")


def _our_model(member: Any, data: Data, classes: np.ndarray) -> Model:
    conventions = member._schema.conventions
    if conventions is not None and conventions.adds_missing(data.rows.given):
        raise ValueError(
            f"A member that was imported from {conventions.library} reads some of these cells as missing, but a "
            f"blend's members share one reading. Pass {conventions.library}'s own model as the member."
        )
    tried = data.rows[:TRIED_ROWS].as_given(torch.arange(data.n_features, device="cpu"))
    if isinstance(tried, pd.DataFrame):
        member.encode(tried)  # raises for other names, and for text where it had numbers
    elif data.n_features != member.n_features_in_:
        raise ValueError(f"X has {data.n_features} features, but the frozen model has {member.n_features_in_}.")
    model = copy.deepcopy(member._model)
    return _aligned(model, member._classes.tolist(), member._schema, classes, data.schema).to(data.device)


def _third_party_model(member: Any, methods: tuple[str, ...], data: Data, classes: np.ndarray) -> Model:
    _check_third_party_names(member, data.schema)
    index_of = {label: index for index, label in enumerate(classes.tolist())}
    features = torch.arange(data.n_features, device=data.device)
    adopt = partial(SklearnLearner(member, methods=methods).adopt, member, data, features, index_of)
    if data.rows.has_original:
        with suppress(Exception):  # it may have been trained on a converted table, and raise anything for another
            return tried_on(adopt(original=True), data.rows)
    return adopt(original=False)


def _check_third_party_names(member: Any, schema: Schema) -> None:
    """LightGBM checks no names itself. It writes "_" for a space, and makes names up for an array."""
    known = getattr(member, "feature_names_in_", None)
    if known is None or schema.names is None:
        return
    fitted_names = [str(name).replace(" ", "_") for name in known]
    names = [str(name).replace(" ", "_") for name in schema.names]
    made_up_names = [f"Column_{column}" for column in range(len(fitted_names))]
    if fitted_names not in (names, made_up_names):
        check_names(fitted_names, names)


def _aligned(model: Model, labels: list[Any], model_schema: Schema, classes: np.ndarray, schema: Schema) -> Model:
    """Return `model`, which knows `labels` and `model_schema`, as a model of the blend's `classes` and `schema`."""
    unknown = set(labels) - set(classes.tolist())
    if unknown:
        raise ValueError(f"A trained member has the class {unknown.pop()!r}, which is not among {classes.tolist()}.")
    if labels == classes.tolist() and replace(model_schema, names=schema.names, conventions=None).matches(schema):
        return model

    output_of = {label: output for output, label in enumerate(labels)}
    outputs = [output_of.get(label, -1) for label in classes.tolist()] or [0]

    n_codes = torch.zeros(schema.n_features, dtype=torch.int64, device="cpu")
    codes = [torch.empty(0, dtype=torch.float64, device="cpu")]
    for column in sorted({*schema.categorical, *schema.levels}):
        recoding = _recoding(_codes_by_text(schema, column), _codes_by_text(model_schema, column))
        if recoding is not None:
            codes.append(recoding)
            n_codes[column] = len(recoding)

    n_model_categories = torch.from_numpy(model_schema.n_categories)
    return Aligned(model, torch.tensor(outputs, device="cpu"), n_codes, torch.cat(codes), n_model_categories)


def _codes_by_text(schema: Schema, column: int) -> pd.Series | None:
    """Return the number that encodes each of a column's texts, or None if it has none."""
    texts = schema.listed_categories[column]
    if not is_text(texts):
        return None
    codes = schema.levels[column].codes if column in schema.levels else np.arange(len(texts))
    return pd.Series(codes, pd.Index(texts, dtype=object), np.float64)


def _recoding(blend_codes: pd.Series | None, model_codes: pd.Series | None) -> Tensor | None:
    """Return a model's code for the blend's codes 0, 1, 2 and so on, or None if they need no change.

    A text that the model has not seen gets NaN.
    """
    if blend_codes is None or blend_codes.empty or blend_codes.equals(model_codes):
        return None

    texts = pd.Series(blend_codes.index, blend_codes.to_numpy()).reindex(np.arange(blend_codes.max() + 1))
    if model_codes is None:  # the blend's levels are numbers, which the model reads as they are
        codes = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64)
    else:
        indices = category_indices(texts.tolist(), model_codes.index.to_numpy())
        codes = np.append(model_codes, np.nan)[indices]
    return torch.tensor(codes, device="cpu")
