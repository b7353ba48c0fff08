"""Any scikit-learn-style estimator as a learner. These are the only members that are fitted in a Python loop."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from torch_boost.data.containers import take_rows
from torch_boost.data.limits import check_draw
from torch_boost.data.rows import Rows
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.base import Model
from torch_boost.models.ensemble import Constant, ModelList
from torch_boost.models.sklearn_adapter import SklearnAdapter

TRIED_ROWS = 32


class _Labels(NamedTuple):
    """One form of the target."""

    form: str  # "given", "vector" or "codes"
    y: Any
    places: dict[Any, int]  # each label's class


@dataclass(frozen=True)
class SklearnLearner(Learner):
    """Each member is a clone, fitted on its drawn rows of `X` and `y` as the user gave them.

    One that refuses those gets plainer forms in turn: pandas or NumPy for `X`, and a vector, then codes, for `y`.
    """

    estimator: Any
    keeps_seeds: bool = False  # whether a `random_state` that the user has set stays
    methods: tuple[str, ...] = ("predict_proba",)  # a classifier's scores come from the first that it has
    reads_numbers = False

    def fit(self, data: Data, batch: Batch) -> ModelList:
        class_weights = _named(self.estimator, "class_weight").values() if batch.labels else ()
        if any(isinstance(value, Mapping) for value in class_weights):
            raise ValueError(
                f"Under algorithm 'real' or 'gentle', this {type(self.estimator).__name__} is fitted on one class "
                "against the rest, so its class_weight cannot name labels. Give class_weight to AdaBoostClassifier."
            )
        return ModelList.of([self._fit_one(data, member) for member in batch.singles()])

    def adopt(
        self, fitted: Any, data: Data, features: Tensor, places: dict[Any, int], original: bool
    ) -> SklearnAdapter:
        """Return a fitted estimator as a model. `places` gives each of its labels' class."""
        method = next((name for name in self.methods if places and hasattr(fitted, name)), "predict")
        return SklearnAdapter(fitted, data.schema, features, places, method, original)

    def _fit_one(self, data: Data, member: Batch) -> Model:
        seed = int(member.seeds)
        features = member.features[0].clone()
        drawn, weights = self._sample(member, seed)
        rows = data.rows[drawn]
        y = member.y[0].cpu()[drawn].numpy()
        if member.n_classes and (y == y[0]).all():  # which many estimators refuse
            shares = torch.arange(member.n_classes, device=data.device) == int(y[0])
            return Constant(shares.double(), data.n_features)
        refusals: list[tuple[str, Exception]] = []
        for original in (True, False)[not rows.has_original :]:
            for labels in _forms_of_target(member, drawn.numpy(), y):
                if labels.form == "codes" and not isinstance(refusals[-1][1], ValueError):
                    continue
                try:
                    fitted = self._fitted(rows.as_given(features, original), labels.y, weights, seed)
                    model = self.adopt(fitted, data, features, labels.places, original)
                    return tried_on(model, rows) if original or labels.form == "given" else model
                except MemoryError:
                    raise
                except Exception as error:  # code that expects another container can raise anything
                    what = {"codes": "the labels as 0, 1, 2 and so on", "vector": "y as a NumPy vector"}
                    refusals.append((what.get(labels.form, "X converted"), error))
        refusal = refusals[0][1]
        told = {str(refusals[0][1])}
        for form, other in refusals:
            if str(other) not in told:
                told.add(str(other))
                refusal.add_note(f"It also refused {form}: {other}")
        raise refusal

    def _sample(self, member: Batch, seed: int) -> tuple[Tensor, dict[str, np.ndarray]]:
        """Return the rows to fit on, and their weights. An estimator without weights gets a weighted resample."""
        check_draw(int(member.counts.sum()))
        rows = torch.repeat_interleave(member.counts[0].cpu().long())
        if member.weights is None:
            return rows, {}
        weights = member.weights[0].cpu()[rows].numpy()
        if (name := _weight_argument(self.estimator)) is not None:
            return rows, {name: weights}
        if (weights == weights[0]).all():
            return rows, {}
        weights = weights / weights.max()
        return rows[np.sort(np.random.default_rng(seed).choice(len(rows), len(rows), p=weights / weights.sum()))], {}

    def _fitted(self, X: Any, y: Any, weights: dict[str, np.ndarray], seed: int) -> Any:
        estimator = clone(self.estimator, safe=False)
        given = _named(estimator, "random_state")
        if seeds := {name: seed for name in given if given[name] is None or not self.keeps_seeds}:
            estimator.set_params(**seeds)
        estimator.fit(X, y, **weights)
        return estimator


def tried_on(model: SklearnAdapter, rows: Rows) -> SklearnAdapter:
    """Return `model` once it has predicted a few rows. An estimator may keep in `fit` what it cannot use later."""
    model.scores(rows[:TRIED_ROWS])
    return model


def _forms_of_target(member: Batch, rows: np.ndarray, y: np.ndarray) -> Iterator[_Labels]:
    """Yield the distinct forms of the target of these `rows`, whose values or places among the classes are `y`."""
    vector = member.classes[y] if member.n_classes else y
    places = {label: place for place, label in enumerate(member.classes.tolist())}
    given = member.given_y
    if given is not None and not (isinstance(given, np.ndarray) and (given.ndim, given.dtype) == (1, vector.dtype)):
        yield _Labels("given", take_rows(given, rows), places)
    yield _Labels("vector", vector, places)
    # XGBoost takes no labels but 0, 1, 2 and so on, without a gap.
    if member.n_classes and member.classes[present := np.unique(y)].tolist() != list(range(len(present))):
        absent = np.setdiff1d(np.arange(member.n_classes), present)
        yield _Labels("codes", present.searchsorted(y), dict(enumerate([*present.tolist(), *absent.tolist()])))


def _named(estimator: Any, argument: str) -> dict[str, Any]:
    """Return each `argument` of an estimator, and of those within it."""
    given = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return {name: value for name, value in given.items() if name.rpartition("__")[2] == argument}


def _weight_argument(estimator: Any) -> str | None:
    """Return the argument of `fit` that takes the rows' weights. A pipeline's go to its last step."""
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        if any(hasattr(sampler, "fit_resample") for _, sampler in estimator.steps[:-1]):
            return None  # the last step gets other rows than those that the weights belong to
        step, last = estimator.steps[-1]
        return (name := _weight_argument(last)) and f"{step}__{name}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
