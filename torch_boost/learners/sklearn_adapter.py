"""Any scikit-learn-style estimator as a learner. These are the only members that are fitted in a Python loop.

A row that was drawn twice comes twice. Weights go to `sample_weight`, or to that of a pipeline's last step; one that
takes none, or follows a sampler, gets a resample. A draw of one class gives a member that always predicts it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from torch_boost.data.containers import take_rows, with_zeros
from torch_boost.data.limits import check_draw
from torch_boost.data.rows import Rows
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.base import Model
from torch_boost.models.ensemble import Constant, ModelList
from torch_boost.models.sklearn_adapter import SklearnAdapter

TRIED_ROWS = 32
_FORM_NAMES = {"given": "X converted", "vector": "y as a NumPy vector", "codes": "the labels as 0, 1, 2 and so on"}


class _Labels(NamedTuple):
    """One form of the target."""

    form: str  # "given", "vector" or "codes"
    y: Any
    class_indices: dict[Any, int]  # of each label


class _Refusal(NamedTuple):
    """What an estimator raised on one form of the target."""

    form: str
    error: Exception


@dataclass(frozen=True)
class SklearnLearner(Learner):
    """Each member is a clone, fitted on its drawn rows of `X` and `y` as the user gave them.

    One that refuses those gets plainer forms in turn: pandas or NumPy for `X`, and a vector, then codes, for `y`.
    An identifier's values are hidden behind zeros, unless it refuses those too, as one that vectorizes the text does.
    """

    estimator: Any
    keeps_seeds: bool = False  # whether a `random_state` that the user has set stays
    methods: tuple[str, ...] = ("predict_proba",)  # a classifier's scores come from the first that it has
    reads_numbers = False

    def fit(self, data: Data, batch: Batch) -> ModelList:
        if batch.labels is not None and _has_class_weight_dict(self.estimator):
            raise ValueError(
                f"Under algorithm 'real' or 'gentle', this {type(self.estimator).__name__} is fitted on one class "
                "against the rest, so its class_weight cannot name labels. Give class_weight to AdaBoostClassifier."
            )
        return ModelList.of([self._fit_one(data, member) for member in batch.singles()])

    def adopt(
        self,
        fitted: Any,
        data: Data,
        features: Tensor,
        class_indices: dict[Any, int],
        original: bool,
        hidden: Sequence[int] = (),
    ) -> SklearnAdapter:
        """Return a fitted estimator as a model. `class_indices` maps its labels to our classes."""
        method = "predict"
        if class_indices:
            method = next((name for name in self.methods if hasattr(fitted, name)), "predict")
        return SklearnAdapter(fitted, data.schema, features, class_indices, method, original, hidden)

    def _fit_one(self, data: Data, member: Batch) -> Model:
        seed = int(member.seeds)
        features = member.features[0].clone()
        drawn, fit_arguments = self._sample(member, seed)
        rows = data.rows[drawn]
        y = member.y[0].cpu()[drawn].numpy()
        if member.n_classes and (y == y[0]).all():  # which many estimators refuse
            is_the_class = torch.arange(member.n_classes, device=data.device) == int(y[0])
            return Constant(is_the_class.double(), data.n_features)

        def attempt(hidden: list[int], original: bool, labels: _Labels) -> Model:
            estimator = self._seeded_clone(seed)
            estimator.fit(with_zeros(rows.as_given(features, original), hidden), labels.y, **fit_arguments)
            model = self.adopt(estimator, data, features, labels.class_indices, original, hidden)
            if original or labels.form == "given":
                return tried_on(model, rows)
            return model

        refusals: list[_Refusal] = []
        forms_of_table = [True, False] if rows.has_original else [False]  # whether it is the user's own frame
        identifiers = np.flatnonzero(np.isin(features.cpu().numpy(), data.schema.identifiers)).tolist()
        hidden_columns = [identifiers, []] if identifiers else [[]]
        for hidden, original in product(hidden_columns, forms_of_table):
            for labels in _forms_of_target(member, drawn.numpy(), y):
                if labels.form == "codes" and not isinstance(refusals[-1].error, ValueError):
                    continue
                try:
                    model = attempt(hidden, original, labels)
                except MemoryError:
                    raise
                except Exception as error:  # code that expects another container can raise anything
                    refusals.append(_Refusal(labels.form, error))
                    continue

                if hidden:
                    data.report_identifiers()
                return model
        raise _first_error(refusals)

    def _sample(self, member: Batch, seed: int) -> tuple[Tensor, dict[str, np.ndarray]]:
        """Return the rows to fit on, and their weights as keyword arguments of `fit`.

        An estimator that takes no weights gets a weighted resample.
        """
        check_draw(int(member.counts.sum()))
        rows = torch.repeat_interleave(member.counts[0].cpu().long())
        if member.weights is None:
            return rows, {}

        weights = member.weights[0].cpu()[rows].numpy()
        argument = _weight_argument(self.estimator)
        if argument is not None:
            return rows, {argument: weights}
        if (weights == weights[0]).all():
            return rows, {}

        weights = weights / weights.max()  # or their sum might overflow
        resampled = np.random.default_rng(seed).choice(len(rows), len(rows), p=weights / weights.sum())
        return rows[np.sort(resampled)], {}

    def _seeded_clone(self, seed: int) -> Any:
        estimator = clone(self.estimator, safe=False)
        random_states = _parameters_named(estimator, "random_state")
        seeds = {name: seed for name, value in random_states.items() if value is None or not self.keeps_seeds}
        if seeds:
            estimator.set_params(**seeds)
        return estimator


def tried_on(model: SklearnAdapter, rows: Rows) -> SklearnAdapter:
    """Return `model` once it has predicted a few rows. An estimator may keep in `fit` what it cannot use later."""
    model.scores(rows[:TRIED_ROWS])
    return model


def _forms_of_target(member: Batch, rows: np.ndarray, y: np.ndarray) -> Iterator[_Labels]:
    """Yield the distinct forms of the target of these `rows`, whose targets or class indices are `y`."""
    vector = member.classes[y] if member.n_classes else y
    class_indices = {label: index for index, label in enumerate(member.classes.tolist())}

    given_y = member.given_y
    is_that_vector = isinstance(given_y, np.ndarray) and given_y.ndim == 1 and given_y.dtype == vector.dtype
    if given_y is not None and not is_that_vector:
        yield _Labels("given", take_rows(given_y, rows), class_indices)
    yield _Labels("vector", vector, class_indices)
    if not member.n_classes:
        return

    # XGBoost takes no labels but 0, 1, 2 and so on, without a gap.
    present = np.unique(y)
    if member.classes[present].tolist() != list(range(len(present))):
        absent = np.setdiff1d(np.arange(member.n_classes), present)
        class_of_code = dict(enumerate(present.tolist() + absent.tolist()))
        yield _Labels("codes", present.searchsorted(y), class_of_code)


def _first_error(refusals: list[_Refusal]) -> Exception:
    """Return the first refusal's error, with a note for each later one that says something new."""
    first = refusals[0].error
    messages = {str(first)}
    for form, error in refusals[1:]:
        if str(error) not in messages:
            messages.add(str(error))
            first.add_note(f"It also refused {_FORM_NAMES[form]}: {error}")
    return first


def _parameters_named(estimator: Any, name: str) -> dict[str, Any]:
    """Return the parameters with this `name` of an estimator, and of those within it, by their paths."""
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return {path: value for path, value in parameters.items() if path.rpartition("__")[2] == name}


def _has_class_weight_dict(estimator: Any) -> bool:
    return any(isinstance(value, Mapping) for value in _parameters_named(estimator, "class_weight").values())


def _weight_argument(estimator: Any) -> str | None:
    """Return the argument of `fit` that takes the rows' weights. A pipeline's go to its last step."""
    if not isinstance(estimator, Pipeline) or get_config()["enable_metadata_routing"]:
        return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None

    if any(hasattr(step, "fit_resample") for _, step in estimator.steps[:-1]):
        return None  # the last step gets other rows than those that the weights belong to
    last_name, last_step = estimator.steps[-1]
    argument = _weight_argument(last_step)
    return None if argument is None else f"{last_name}__{argument}"
