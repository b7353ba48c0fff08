"""The public stacking estimators."""

import copy
from typing import Any

from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from torch_boost.data.matrices import as_samples
from torch_boost.data.sources import OpenRows, open_rows
from torch_boost.data.table import outline
from torch_boost.ensembles.blending import Stacking, stacked_schema
from torch_boost.estimators.blend_base import BlendEstimator
from torch_boost.estimators.members import as_estimator, has_offset_column, is_ours
from torch_boost.estimators.mixins import Classifier, Regressor
from torch_boost.estimators.prefit import already_fitted
from torch_boost.estimators.storage import storable
from torch_boost.estimators.table_form import DENSE, TableForm
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import LearnerTraining
from torch_boost.kernels.backends import Device
from torch_boost.learners.interface import Learner
from torch_boost.learners.linear import LinearLearner
from torch_boost.models.checks import require
from torch_boost.models.combiners import Stacker
from torch_boost.models.linear import Linear


class _Stacking(BlendEstimator):
    cv: Any
    final_estimator: Any
    passthrough: bool
    _methods = ("predict_proba", "decision_function")

    @property
    def final_estimator_(self) -> Any:
        """The fitted final estimator. The default is a module with a torch `layer`, `coef_` and `intercept_`."""
        check_is_fitted(self)
        model = self._model
        stacker = model.combiner
        if isinstance(stacker.final, Linear):
            return stacker.final
        if already_fitted(self.final_estimator) is not None:
            return self.final_estimator
        owner = copy.copy(self)
        owner._schema = stacked_schema(self._schema, len(model.names), model.n_outputs, stacker.passthrough)
        owner._table_form = TableForm(self._table_form.layout if stacker.passthrough else DENSE)
        return as_estimator(self.final_estimator, stacker.final, owner, self._classes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.passthrough is True and hasattr(self.final_estimator, "__sklearn_tags__"):
            tags.input_tags.allow_nan &= self.final_estimator.__sklearn_tags__().input_tags.allow_nan
        return tags

    def _begin(self, rows: LabelledRows) -> LearnerTraining:
        X, y, sample_weight, groups = open_rows(OpenRows(rows.X, rows.y, rows.sample_weight, rows.groups), stream=False)
        if self.passthrough is True and not outline(as_samples(X)).is_table:
            raise ValueError(
                "passthrough=True gives the final estimator the columns of X, but X has none: it holds documents, or "
                "other things that only the members read. Leave out passthrough, or make X a table first, as with "
                "make_pipeline(TfidfVectorizer(), stack). For one feature, pass X.reshape(-1, 1)."
            )
        return super()._begin(rows._replace(X=X, y=y, sample_weight=sample_weight, groups=groups))

    def _learner(self) -> Stacking:
        final: Learner = LinearLearner()
        if self.final_estimator is not None:
            trained = already_fitted(self.final_estimator)
            if trained is None:
                _check_final_arguments_can_act(self.final_estimator)
            final = self._as_learner(self.final_estimator, trained, "final_estimator", ("predict_proba",))
        splitting = self._splitting(5 if self.cv is None else self.cv)  # None is scikit-learn's default
        return Stacking(self._member_learners(), splitting, None, final, self.passthrough, self.backend)

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        require(self._model.out_of_fold is not None, "it has no held-out predictions")
        require(isinstance(self._model.combiner, Stacker), "it does not hold a final model")


def _check_final_arguments_can_act(final: Any) -> None:
    if has_offset_column(final):
        raise ValueError(
            "The final_estimator reads the members' outputs, not X, so it cannot have an offset_column. Set that on "
            "the members, whose outputs then include the offset."
        )
    if not is_ours(final):
        return
    if final.categorical_features is not None:
        raise ValueError(
            "The final_estimator reads the members' outputs, so its categorical_features has no effect. Set it on "
            "the stack, whose columns keep their kinds under passthrough=True."
        )
    if getattr(final, "distributed", False):
        raise ValueError("A stack is fitted in one process, so its final_estimator cannot have distributed=True.")


@storable
class StackingClassifier(Classifier, _Stacking):
    """A final classifier, trained on what the members predict for rows that they have not seen.

    Parameters
    ----------
    estimators, cv
        As in `BlendingClassifier`. A third-party member without probabilities gives its `decision_function`.
    final_estimator : classifier, optional
        It reads each member's probabilities in turn; of two classes, only the second's. By default, logistic
        regression with scikit-learn's penalty, kept as a torch layer.
    passthrough : bool
        Whether the final estimator reads the features too, after the members' outputs.
    categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`. A member keeps a `random_state` of its own.

    Attributes
    ----------
    final_estimator_
        The fitted final estimator. The default one is a module with `coef_` and `intercept_`.
    estimators_, named_estimators_
        The fitted members, as a list and by name.
    oof_predictions_ : ndarray
        As in `BlendingClassifier`.
    module_ : torch.nn.Module
        Gives `predict_proba`.

    Notes
    -----
    The default final estimator reads features as the gate of `BlendingClassifier` does, and standardises columns with a
    value beyond 100, or for ridge 1e7. The largest sample weight is scaled into 0.001 to 1e6, and a regression target's
    range into 1 to 1e6, so that the penalty keeps its meaning.

    With named columns and `passthrough`, a third-party final estimator gets a pandas table of `output_0`, `output_1`
    and so on, and then your columns. If it fails on that, it gets numbers, with categories as codes.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> import torch_boost as tb
    >>> X, y = load_wine(return_X_y=True)
    >>> members = [("boost", tb.AdaBoostClassifier()), ("forest", tb.RandomForestClassifier(random_state=0))]
    >>> StackingClassifier(members).fit(X, y).summary()["accuracy"].iloc[-1].item() > 0.9
    True
    """

    def __init__(
        self,
        estimators: Any,
        final_estimator: Any = None,
        *,
        cv: Any = 5,
        passthrough: bool = False,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())


@storable
class StackingRegressor(Regressor, _Stacking):
    """A final regressor, trained on what the members predict for rows that they have not seen.

    The parameters are those of `StackingClassifier`. The default final estimator is a ridge regression, with its
    penalty chosen by leave-one-out.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> import torch_boost as tb
    >>> members = [("tree", tb.DecisionTreeRegressor()), ("forest", tb.RandomForestRegressor(random_state=0))]
    >>> StackingRegressor(members).fit(*load_diabetes(return_X_y=True)).summary()["weight"].idxmax()
    'forest'
    """

    def __init__(
        self,
        estimators: Any,
        final_estimator: Any = None,
        *,
        cv: Any = 5,
        passthrough: bool = False,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())
