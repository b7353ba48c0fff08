"""What all estimators share: checking a fit's arguments, holding the fitted model, and saving it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torch_boost import compat
from torch_boost.data.containers import is_foreign_frame
from torch_boost.data.loaders import unpack
from torch_boost.data.rows import Rows
from torch_boost.data.sparse import dense
from torch_boost.data.table import Schema, as_matrix, as_samples, encode_table, outline
from torch_boost.data.targets import Target, make_labels, make_values
from torch_boost.estimators.fitted import FittedModel, home_of, numbers_like
from torch_boost.estimators.storage import Storable, estimator_state, unpickle_estimator
from torch_boost.estimators.training import Task, Training, progress, seed_of, training_mode
from torch_boost.io.atomic import FilePath
from torch_boost.io.options import ReadOptions
from torch_boost.kernels.backends import Device, resolve_device
from torch_boost.learners.checks import check_choice
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.base import Model, require
from torch_boost.models.file import VERSION, array_from_state, array_state, schema_from_state, schema_state, write_state
from torch_boost.models.output import Output


class Estimator(Storable, BaseEstimator):
    """An estimator is arguments for a `Learner`, and holds the `Model` that the learner returns."""

    categorical_features: Any
    device: Device
    backend: str
    n_jobs: int | None
    verbose: str | bool
    random_state: Any
    _regression: bool
    _several_targets = False  # whether `y` may be [rows, targets]
    _derived: tuple[str, ...] = ("_schema", "_classes", "_model", "_built", "categories_")  # from `_fitted_state`

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on `X` [rows, features] and `y`, or on a Dataset or DataLoader of `(X, y)`."""
        return self._train(X, y, sample_weight)

    def predict(self, X: Any) -> Any:
        """Return each row's most probable class, as it was given in training, or its predicted value."""
        model = fitted(self)
        return model.predictions(X, model.decisions(X))

    @property
    def module_(self) -> Model:
        """The fitted `torch.nn.Module`."""
        check_is_fitted(self)
        return self._model

    @property
    def feature_labels_(self) -> list[Any]:
        """The columns' labels, which unlike `feature_names_in_` need not be text; their positions if they had none."""
        check_is_fitted(self)
        return list(self._schema.names or range(self._schema.n_features))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the model: of the fall in impurity for trees, of the votes for boosted stumps."""
        check_is_fitted(self)
        if (shares := self._model.importances()) is None:
            raise AttributeError(f"This {type(self).__name__} has no feature_importances_, since a learner has none.")
        return shares.numpy()

    def encode(self, X: Any) -> Tensor:
        """Return a table as the dense tensor that `module_` takes, on the module's device."""
        return dense(fitted(self).rows(X).values)

    def as_module(self, output: str = "predict") -> Model:
        """Return a `torch.nn.Module` that shares the tensors of `module_`, and compiles and exports like it.

        Parameters
        ----------
        output : {"predict", "proba", "logits"}
            What it gives: `predict`, with a label that is not a number as its place in `classes_`; `predict_proba`; or
            `predict_log_proba`, whose softmax is that. A regressor has only the first.
        """
        device = self.module_.device
        labels = self._classes
        check_choice("output", output, ("predict",) if self._regression else ("predict", "proba", "logits"))
        labels = labels if labels.dtype.kind in "biuf" else np.arange(len(labels))
        return Output(self._model, output, torch.tensor(labels, device=device))

    def save(self, path: FilePath) -> None:
        """Write the fitted estimator to one safetensors file, which `torch_boost.load` reads."""
        check_is_fitted(self)
        write_state(path, estimator_state(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the state that `save` writes, and beside it the arguments and all other attributes as they are."""
        others = self.__getstate__()
        fitted = None
        if isinstance(vars(self).get("_model"), Model) and isinstance(others, dict):  # a subclass may differ in both
            others = {k: v for k, v in others.items() if k not in self._derived}
            fitted = self._pickled_state()
        return unpickle_estimator, (type(self), VERSION, fitted), others

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(compat.estimator_attributes(self, state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        found = [one.__sklearn_tags__().input_tags for one in self._members() if isinstance(one, BaseEstimator)]
        tags.input_tags.allow_nan = all(each.allow_nan for each in found)
        tags.input_tags.sparse = all(each.sparse for each in found)
        tags.target_tags.multi_output = self._several_targets
        return tags

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as they are, which is what scikit-learn asks."""
        self.__dict__.update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})

    def _learner(self) -> Learner:
        """Check the arguments, and return them as a learner. Class weights and the seed are not part of it."""
        raise NotImplementedError

    def _as_member(self) -> Learner:
        """Return the learner that fits this estimator inside another."""
        return self._learner()

    def _members(self) -> list[Any]:
        """Return the estimators among the arguments that read the same table."""
        return []

    def _class_weight(self) -> Any:
        return getattr(self, "class_weight", None)

    def _target(self, y: Any, n_rows: int, sample_weight: Any) -> Target:
        if self._regression:
            return make_values(y, n_rows, sample_weight, self._several_targets)
        return make_labels(y, n_rows, sample_weight, self._class_weight())

    def _seed(self) -> int:
        return seed_of(self.random_state)

    def _train(self, X: Any, y: Any, sample_weight: Any, **extra: Any) -> Self:
        with training_mode(self.n_jobs):
            training = self._begin(X, y, sample_weight, **extra)
            with progress(self._verbosity(), training.total, training.unit) as tick:
                for n_done in training.steps:
                    tick(n_done)
            training.publish()
            training.finish()
        return self

    def _begin(self, X: Any, y: Any, sample_weight: Any, **extra: Any) -> Training:
        learner = self._learner()
        self._check_members_are_local()
        X, y, sample_weight = unpack(X, y, sample_weight)
        device = resolve_device(self.device, home_of(X))
        data = self._data(learner, self._samples(learner, X), device)
        if is_foreign_frame(X):
            data.rows.standing_for(X)
        target = self._target(y, data.n_rows, sample_weight)
        return self._start(learner, Task.of(data, target, self._seed()), **extra)

    def _verbosity(self) -> str | bool:
        return self.verbose

    def _check_members_are_local(self) -> None:
        """Raise if a member asks for several ranks, since it would be fitted on this rank's rows alone."""
        for member in self._members():
            if isinstance(member, Estimator):
                if getattr(member, "distributed", False):
                    raise ValueError(
                        f"The {type(member).__name__} in this {type(self).__name__} has distributed=True, which only "
                        "the outermost estimator acts on. Set it there if that one takes it, or leave it out."
                    )
                member._check_members_are_local()

    def _samples(self, learner: Learner, X: Any) -> Any:
        return as_matrix(X) if learner.reads_numbers else as_samples(X)

    def _data(self, learner: Learner, X: Any, device: torch.device) -> Data:
        if learner.reads_numbers:
            return Data.of(encode_table(X, self._categorical_features()), device, self.backend, X)
        return Data(Rows(X, outline(X), device), None, self.backend)

    def _start(self, learner: Any, task: Task) -> Training:
        models = []

        def work() -> Iterator[None]:
            ensemble = yield from learner.steps(task.data, task.batch)
            models.extend(ensemble.singles())
            yield

        steps = (1 for _ in work())
        return Training(steps, learner.n_steps, learner.step_name, lambda: self._publish(task, models[0]))

    def _categorical_features(self) -> Any:
        """Return the columns that this estimator names as categorical or, if it names none, that its members do."""
        if self.categorical_features is not None:
            return self.categorical_features
        named = [member._categorical_features() for member in self._members() if isinstance(member, Estimator)]
        named = [columns for columns in named if columns is not None]
        if any(not np.array_equal(columns, named[0]) for columns in named):
            raise ValueError("Members share one table, but name different categorical_features. Name them once.")
        return named[0] if named else None

    def _publish(self, task: Task, model: Model) -> None:
        self._describe(task.data.schema, task.target.classes, task.target.name, task.data.backend_name)
        self._adopt(model)

    def _describe(self, schema: Schema, classes: np.ndarray, target_name: str | None, backend: str) -> None:
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        self._schema = schema
        self._classes = classes
        self.target_name_ = target_name
        self.backend_ = backend
        self.n_features_in_ = schema.n_features
        self.categories_ = schema.categories
        self.date_features_ = schema.dates
        self.duration_features_ = schema.durations or ()
        self.empty_features_ = schema.empty
        self.read_options_: ReadOptions | None = None  # these two are for `record_file`
        self.offset_name_: str | None = None
        if len(classes):
            self.classes_ = classes
            self.n_classes_ = len(classes)
        if schema.names is not None and all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def _adopt(self, model: Any) -> None:
        """Take over a model of this estimator's learner, and set the fitted attributes that follow from it."""
        self._model: Any = model
        self._built: list[Any] = []  # the members as estimators, once they are asked for
        model.flat = not len(self._classes)

    def _fitted_as(self, model: Model, owner: "Estimator", classes: np.ndarray) -> Self:
        """Return a copy that holds `model`, which was fitted as a member of `owner`."""
        copy = clone(self)
        copy._describe(owner._schema, classes, owner.target_name_, owner.backend_)
        copy._adopt(model)
        return copy

    def _check_members_match(self) -> None:
        """Raise if the arguments no longer name the fitted members, which a model file relies on."""

    def _fitted_state(self) -> dict[str, Any]:
        about = {"classes": array_state(self._classes), "target": self.target_name_, "backend": self.backend_}
        about |= {"read_options": asdict(self.read_options_)} if self.read_options_ else {}
        about |= {"offset": self.offset_name_} if self.offset_name_ else {}
        return {**schema_state(self._schema), **about, "model": self._model.state()}

    def _saved_state(self) -> dict[str, Any]:
        return self._fitted_state()

    def _pickled_state(self) -> dict[str, Any]:
        # Labels may be of any type. The model pickles its own state, with its device and its mode.
        return {**self._fitted_state(), "classes": self._classes, "model": self._model}

    def _restore(self, state: dict[str, Any]) -> None:
        """Check and take over `_fitted_state()`."""
        schema = schema_from_state(state)
        classes = array_from_state(state["classes"])
        require(schema.names is None or len(schema.names) == schema.n_features, "names and columns differ in number")
        require(schema.is_table, "it was not fitted on a table")
        model = Model.from_state(state["model"])
        model.check_columns(schema.n_categories.tolist())
        fits = self._several_targets or model.n_outputs == (len(classes) or 1)
        require(fits and self._regression == (not len(classes)), "the classes do not match the model")
        self._describe(schema, classes, state["target"], state["backend"])
        self.offset_name_ = state.get("offset")
        if "read_options" in state:
            self.read_options_ = ReadOptions.from_plain(state["read_options"])
        self._adopt(model)


class Classifier(ClassifierMixin, Estimator, stored=False):
    """An estimator whose model gives class probabilities."""

    _regression = False

    def predict_proba(self, X: Any) -> Any:
        """Return the probabilities [rows, classes], in the order of `classes_`."""
        return numbers_like(X, fitted(self).scores(X))

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`."""
        return numbers_like(X, fitted(self).scores(X, torch.log))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the weighted share of rows that are predicted correctly."""
        return fitted(self).score(X, y, sample_weight)


class Regressor(RegressorMixin, Estimator, stored=False):
    """An estimator whose model gives values."""

    _regression = True

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the share of the weighted variance of `y` that the predictions explain."""
        return fitted(self).score(X, y, sample_weight)


# The layers above reach an estimator through its public interface and the functions below.


def fitted(estimator: Any) -> FittedModel:
    """Return the model of one of our estimators, which must be fitted."""
    if not isinstance(estimator, Estimator):
        raise TypeError(
            f"model must be a fitted torch_boost estimator, not a {type(estimator).__name__}. From a Pipeline or a "
            "search, pass the estimator inside it, and X as that estimator sees it."
        )
    check_is_fitted(estimator)
    about = (estimator._class_weight(), type(estimator).__name__, estimator.n_jobs)
    return FittedModel(estimator._model, estimator._schema, estimator._classes, *about)


def is_fitted(estimator: Any) -> bool:
    """Say whether `estimator` holds a model."""
    return hasattr(estimator, "_model")


def record_file(
    estimator: Estimator, names: Sequence[str], options: ReadOptions | None, offset: str | None = None
) -> None:
    """Tell a fitted estimator how its file was read, and the features' `names`, which a sparse matrix cannot carry."""
    estimator._schema = replace(estimator._schema, names=list(names))
    estimator._built = []
    estimator.feature_names_in_ = np.array(names, dtype=object)
    estimator.read_options_ = options
    estimator.offset_name_ = offset


def check_arguments(estimator: Estimator) -> None:
    """Raise for a mistake in the arguments that needs no data to be seen."""
    estimator._learner()


def begin_training(estimator: Estimator, X: Any, y: Any, sample_weight: Any, **extra: Any) -> Training:
    """Return `fit` as steps. `extra` has its keyword arguments and, for bagging, `most_at_once` members a step."""
    return estimator._begin(X, y, sample_weight, **extra)
