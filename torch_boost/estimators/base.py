"""What all estimators share: holding the fitted model, predicting with it, and storing it.

The classes are `Estimator`, a base for each family (trees, boosting, bagging, blends, nets), and the public class,
which also takes `Classifier` or `Regressor` from `mixins.py`. The package's docstring lists the fitted attributes
that all have.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torch_boost import compat
from torch_boost.data.schema import Schema
from torch_boost.data.sparse import dense
from torch_boost.estimators.fitted import FittedModel
from torch_boost.estimators.last_fit import LastFit
from torch_boost.estimators.modules import output_module
from torch_boost.estimators.storage import estimator_state, public_class, unpickle_estimator
from torch_boost.estimators.table_form import TableForm, table_form
from torch_boost.estimators.task import LabelledRows, Task
from torch_boost.io.atomic import FilePath
from torch_boost.io.options import ReadOptions
from torch_boost.kernels.backends import Device
from torch_boost.learners.interface import Learner
from torch_boost.models.base import Model
from torch_boost.models.checks import require
from torch_boost.models.file import VERSION, write_state
from torch_boost.models.leaves import copy_leaves
from torch_boost.models.stored_schema import array_from_state, array_state, schema_from_state, schema_state


class Estimator(BaseEstimator):
    """An estimator is the arguments for a `Learner`, and holds the `Model` that the learner returns."""

    categorical_features: Any
    device: Device
    backend: str
    n_jobs: int | None
    verbose: str | bool
    random_state: Any

    stored_as: ClassVar[str]  # the public class, as a model file names it
    _regression: bool
    _several_targets = False  # whether `y` may be [rows, targets]
    _training_only: ClassVar[tuple[str, ...]] = ()  # arguments that may hold code, of which a file keeps only a note
    # What `_restore` rebuilds.
    _derived: tuple[str, ...] = ("_schema", "_table_form", "_classes", "_model", "_built", "categories_")
    _table_form: TableForm
    _last_fit: LastFit  # of an estimator that has `warm_start`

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
        """Each feature's fraction of the decrease in impurity for trees, or of the votes for boosted stumps."""
        check_is_fitted(self)
        importances = self._model.importances()
        if importances is None:
            raise AttributeError(f"This {type(self).__name__} has no feature_importances_, since a learner has none.")
        return importances.numpy()

    def encode(self, X: Any) -> Tensor:
        """Return a table as the dense tensor that `module_` takes, on the module's device."""
        return dense(fitted(self).rows(X).values)

    def as_module(self, output: str = "predict", *, trainable: bool = False) -> Model:
        """Return a `torch.nn.Module` that shares the tensors of `module_`, and compiles and exports like it.

        Parameters
        ----------
        output : {"predict", "proba", "logits", "raw", "leaves"}
            What it gives: `predict`, with a label that is not a number as its index in `classes_`; a classifier's
            `predict_proba`, or its `predict_log_proba`; the scores before any link; or each row's leaf in each tree,
            as int64 below the module's `n_leaves`.
        trainable : bool
            Return a copy whose leaf values are `nn.Parameter`s. `with_leaves` brings them back into an estimator.

        Examples
        --------
        >>> import torch_boost as tb
        >>> X = torch.tensor([[0.0], [1.0], [2.0]])
        >>> tree = tb.DecisionTreeRegressor(max_depth=1).fit(X, [1.0, 1.0, 5.0])
        >>> tree.as_module("leaves")(X).tolist()
        [[0], [0], [1]]
        >>> module = tree.as_module(trainable=True)
        >>> module(X).sum().backward()
        >>> [leaves.grad.tolist() for leaves in module.parameters()]
        [[[2.0], [1.0]]]
        """
        device = self.module_.device  # which a blend with a third-party member refuses
        return output_module(fitted(self), output, trainable, device)

    def with_leaves(self, module: torch.nn.Module) -> Self:
        """Return a copy of the estimator that has the leaf values of `module`, from `as_module(trainable=True)`.

        The fit's records, such as `validation_errors_` and `oob_score_`, still describe the earlier leaves.

        Examples
        --------
        >>> import torch_boost as tb
        >>> X = torch.tensor([[0.0], [1.0]])
        >>> tree = tb.DecisionTreeRegressor().fit(X, [1.0, 5.0])
        >>> module = tree.as_module(trainable=True)
        >>> module(X).sum().backward()
        >>> torch.optim.SGD(module.parameters(), lr=0.5).step()
        >>> tree.with_leaves(module).predict(X)
        tensor([0.5000, 4.5000])
        """
        check_is_fitted(self)
        with torch.inference_mode(False):
            copy = deepcopy(self)
            copy_leaves(module, copy._model, type(self).__name__)
        copy._restore(copy._fitted_state(pickled=True))  # for the attributes that follow from the leaves
        return copy

    def save(self, path: FilePath) -> None:
        """Write the fitted estimator to one safetensors file, which `torch_boost.load` reads.

        The file holds nothing for each training row: no held-out or out-of-bag prediction, and no weight.

        After `set_params`, it has the new arguments and the old fit. A network of your own or a third-party estimator
        cannot be saved, so use pickle for those.
        """
        check_is_fitted(self)
        write_state(path, estimator_state(self))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        members = [member for member in self._members() if isinstance(member, BaseEstimator)]
        input_tags = [member.__sklearn_tags__().input_tags for member in members]
        tags.input_tags.allow_nan = all(tag.allow_nan for tag in input_tags)
        tags.input_tags.sparse = all(tag.sparse for tag in input_tags)
        tags.target_tags.multi_output = self._several_targets
        return tags

    # The arguments

    def _store_arguments(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as they are, which is what scikit-learn asks."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _learner(self) -> Learner:
        """Check the arguments, and return them as a learner. Class weights and the seed are not part of it."""
        raise NotImplementedError

    def _as_member(self) -> Learner:
        """Return the learner that fits this estimator inside another."""
        return self._learner()

    def _members(self) -> list[Any]:
        """Return the estimators among the arguments that read the same table."""
        return []

    def _is_stochastic(self) -> bool:
        """Say whether two fits without a `random_state` should differ. If not, they take the seed 0."""
        return True

    def _class_weight(self) -> Any:
        return getattr(self, "class_weight", None)

    # Training, and taking over the model

    def _begin(self, rows: LabelledRows) -> Any:
        """Do all that comes before the first step of a fit, and return the steps as a `Training`."""
        raise NotImplementedError

    def _publish(self, task: Task, model: Model) -> None:
        """Take over the `model` that was fitted on `task`."""
        form = table_form(task.data)
        if getattr(self, "warm_start", False) and is_fitted(self):
            form = self._table_form.then(form)
        self._table_form = form

        self._describe(task.data.schema, task.target.classes, task.target.name, task.data.backend_name)
        self._adopt(model)
        self._remember_arguments(task.seed)

    def _fitted_as(self, model: Model, owner: "Estimator", classes: np.ndarray) -> Self:
        """Return a copy that holds `model`, which was fitted as a member of `owner`."""
        copy = clone(self)
        copy._describe(owner._schema, classes, owner.target_name_, owner.backend_)
        copy._table_form = owner._table_form
        copy._adopt(model)
        copy._remember_arguments(None)
        return copy

    def _describe(self, schema: Schema, classes: np.ndarray, target_name: str | None, backend: str) -> None:
        """Drop the last fit's attributes, and set those that describe the table."""
        for name in list(vars(self)):
            if name.endswith("_") and not name.startswith("_"):
                del self.__dict__[name]  # `delattr` fails where an old pickle has set what is now a property

        self._schema = schema
        self.n_features_in_ = schema.n_features
        self.categories_ = schema.listed_categories
        self.date_features_ = schema.dates
        self.duration_features_ = schema.durations or ()
        self.empty_features_ = schema.empty
        self.ordered_features_ = tuple(sorted(schema.levels))
        self.identifier_features_ = schema.identifiers
        if schema.names is not None and all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, dtype=object)

        self._classes = classes
        if len(classes):
            self.classes_ = classes
            self.n_classes_ = len(classes)

        self.target_name_ = target_name
        self.backend_ = backend
        self.read_options_: ReadOptions | None = None  # for `record_file`
        self.offset_name_: str | None = None  # in format-2 files: the offset's column, which is not in X

    def _adopt(self, model: Any) -> None:
        """Hold `model`, and set the fitted attributes that follow from it."""
        self._model: Any = model
        self._built: list[Any] = []  # the members as estimators, once they are asked for
        model.flat = not len(self._classes)

    def _remember_arguments(self, seed: int | None) -> None:
        """Record what an ensemble must know of the arguments that it was fitted with, even after `set_params`."""

    # Storage

    def _fitted_state(self, *, pickled: bool = False) -> dict[str, Any]:
        """Return the results of the fit as tensors and plain values. A pickle may also hold objects."""
        state = schema_state(self._schema)
        state["target"] = self.target_name_
        state["backend"] = self.backend_
        state["table_form"] = self._table_form._asdict()
        if self.read_options_:
            state["read_options"] = asdict(self.read_options_)
        if self.offset_name_:
            state["offset"] = self.offset_name_

        if pickled:  # labels may be of any type, and the model pickles its own state, with its device and its mode
            return state | {"classes": self._classes, "model": self._model}
        return state | {"classes": array_state(self._classes), "model": self._model.state()}

    def _restore(self, state: dict[str, Any]) -> None:
        """Check and take over a `_fitted_state`."""
        schema = schema_from_state(state)
        classes = array_from_state(state["classes"])
        require(schema.names is None or len(schema.names) == schema.n_features, "names and columns differ in number")
        require(schema.is_table, "it was not fitted on a table")

        model = Model.from_state(state["model"])
        model.check_columns(schema.n_categories.tolist())
        outputs_match = self._several_targets or model.n_outputs == (len(classes) or 1)
        require(outputs_match and self._regression == (len(classes) == 0), "the classes do not match the model")

        self._table_form = TableForm.from_state(state.get("table_form", {}), schema.n_features)
        self._describe(schema, classes, state["target"], state["backend"])
        self.offset_name_ = state.get("offset")
        if "read_options" in state:
            self.read_options_ = ReadOptions.from_plain(state["read_options"])
        self._adopt(model)

    def _check_members_match(self) -> None:
        """Raise unless the arguments still name the fitted members, which a model file relies on."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the state that `save` writes, and beside it the arguments and all other attributes as they are."""
        attributes = self.__getstate__()
        has_model = isinstance(vars(self).get("_model"), Model)
        if not (has_model and isinstance(attributes, dict)):  # a user's subclass may differ in both
            return unpickle_estimator, (type(self), VERSION, None), attributes

        attributes = {name: value for name, value in attributes.items() if name not in self._derived}
        return unpickle_estimator, (type(self), VERSION, self._fitted_state(pickled=True)), attributes

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(compat.estimator_attributes(self, public_class(self), state))


# The layers above reach an estimator through its public interface, `begin_training` and the functions below.


def fitted(estimator: Any) -> FittedModel:
    """Return the model of one of our estimators, which must be fitted."""
    if not isinstance(estimator, Estimator):
        raise TypeError(
            f"model must be a fitted torch_boost estimator, not a {type(estimator).__name__}. From a Pipeline or a "
            "search, pass the estimator inside it, and X as that estimator sees it."
        )
    if not is_fitted(estimator):
        check_is_fitted(estimator)  # for its error only, since it takes longer than predicting a row
    return FittedModel(
        module=estimator._model,
        schema=estimator._schema,
        table_form=estimator._table_form,
        classes=estimator._classes,
        class_weight=estimator._class_weight(),
        name=type(estimator).__name__,
        n_jobs=estimator.n_jobs,
        verbose=estimator.verbose,
    )


def is_fitted(estimator: Any) -> bool:
    """Say whether `estimator` holds a model."""
    return hasattr(estimator, "_model")


def record_file(estimator: Estimator, names: Sequence[str], options: ReadOptions | None) -> None:
    """Tell a fitted estimator how its file was read, and the features' `names`, which a sparse matrix cannot carry."""
    estimator._schema = replace(estimator._schema, names=list(names))
    if options is not None:
        estimator._schema = estimator._schema.with_date_orders(options.known_dates)
    estimator._built = []
    estimator.feature_names_in_ = np.array(names, dtype=object)
    estimator.read_options_ = options


def check_arguments(estimator: Estimator) -> None:
    """Raise for a mistake in the arguments that needs no data to be seen."""
    estimator._learner()
