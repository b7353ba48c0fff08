"""The blend family: what voting, blending, stacking and `Auto` share."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from torch_boost.ensembles.folds import Splitting
from torch_boost.estimators.base import Estimator, fitted
from torch_boost.estimators.blend_summary import BLEND_ROW, held_out_summary, summary_on
from torch_boost.estimators.fitted import device_of, numbers_like
from torch_boost.estimators.members import as_estimator, as_learner, check_member, is_ours
from torch_boost.estimators.prefit import already_fitted, as_prefit, first_adapter, with_members_categories_and_classes
from torch_boost.estimators.prepare import prepare_task
from torch_boost.estimators.runtime import threads
from torch_boost.estimators.storage import check_stored
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import LearnerTraining, run_fit
from torch_boost.learners.interface import Learner
from torch_boost.learners.sklearn_adapter import SklearnLearner
from torch_boost.models.base import Model
from torch_boost.models.blend import Blend, FoldMean
from torch_boost.models.checks import require
from torch_boost.models.chunks import in_chunks
from torch_boost.models.combiners import Stacker


class BlendEstimator(Estimator):
    """Its model is a `Blend`. A member's arguments are reached as `name__argument`, and "drop" leaves one out."""

    estimators: Any

    _methods: tuple[str, ...] = ("predict_proba",)  # a third-party classifier is asked by the first that it has
    _fitted_kinds: list[tuple[str, bool]] | None
    _derived = (*Estimator._derived, "_fitted_kinds")
    _training_only = ("cv", "scoring")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Train on `X` [rows, features] and `y`. Rows with the same entry of `groups` are held out together."""
        run_fit(self, LabelledRows(X, y, sample_weight, groups=groups))
        return self

    def _begin(self, rows: LabelledRows) -> LearnerTraining:
        learner = self._learner()
        task = prepare_task(self, learner, rows)
        trained = self._trained_members()
        if trained:
            task = with_members_categories_and_classes(task, trained, learner.reads_numbers)
        return LearnerTraining(self, learner, task)

    # The arguments

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments; if `deep`, also each member by name, and its own."""
        params = super().get_params(deep)
        if not deep:
            return params
        for name, member in self._named_members():
            params[name] = member
            if hasattr(member, "get_params") and not isinstance(member, type):
                params |= {f"{name}__{key}": value for key, value in member.get_params().items()}
        return params

    def set_params(self, **arguments: Any) -> Self:
        """Set arguments, replace members by name, or set theirs as `name__argument`."""
        self.estimators = arguments.pop("estimators", self.estimators)
        members = self._named_members()
        if any(name in arguments for name, _ in members):
            self.estimators = [(name, arguments.pop(name, member)) for name, member in members]
        return super().set_params(**arguments)

    def _named_members(self) -> list[tuple[str, Any]]:
        """Return `estimators`, or nothing if it is not a list of named members. `fit` then says so."""
        if not isinstance(self.estimators, list | tuple) or not all(map(_is_named_member, self.estimators)):
            return []
        return [(name, member) for name, member in self.estimators]

    def _used_members(self) -> dict[str, Any]:
        return {name: member for name, member in self._named_members() if not _is_text(member, "drop")}

    def _is_prefit(self) -> bool:
        return _is_text(getattr(self, "cv", None), "prefit")

    def _splitting(self, cv: Any) -> Splitting:
        check_stored("cv", cv)
        return Splitting([] if self._is_prefit() else cv)

    def _already_fitted(self, member: Any) -> Any:
        return already_fitted(member, self._is_prefit())

    def _trained_members(self) -> list[Any]:
        """Return the members that are used as they are, those of inner blends too."""
        trained = []
        for member in self._used_members().values():
            model = self._already_fitted(member)
            if model is not None:
                trained.append(model)
            elif isinstance(member, BlendEstimator):
                trained += member._trained_members()
        return trained

    def _members(self) -> list[Any]:
        to_train = [member for member in self._used_members().values() if self._already_fitted(member) is None]
        trained = [member for member in self._trained_members() if isinstance(member, BaseEstimator)]
        return to_train + [member for member in trained if not is_ours(member)]

    def _member_learners(self) -> dict[str, Learner]:
        self._check_names()
        return {
            name: self._as_learner(member, self._already_fitted(member), f"The member {name!r}", self._methods)
            for name, member in self._used_members().items()
        }

    def _check_names(self) -> None:
        if not self._used_members():
            raise ValueError(
                f"estimators must be a list of (name, estimator) with at least one member, not {self.estimators!r}."
            )
        names = [name for name, _ in self._named_members()]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"estimators has more than one member named {name!r}.")
            if "__" in name or name in (*self._get_param_names(), BLEND_ROW):
                raise ValueError(f"A member cannot be named {name!r}, which would read as an argument. Rename it.")

    def _as_learner(self, member: Any, trained: Any, name: str, methods: tuple[str, ...]) -> Learner:
        if trained is not None:
            return as_prefit(trained, self._regression, name, methods)
        check_member(member, self._regression, name)
        learner = as_learner(member, self._regression, keeps_seeds=True)
        return replace(learner, methods=methods) if isinstance(learner, SklearnLearner) else learner

    # The fitted blend

    @property
    def module_(self) -> Model:
        """The whole blend as one `torch.nn.Module`, if all its members are torch-native."""
        check_is_fitted(self)
        model = self._model
        parts = {f"member {name!r}": member for name, member in zip(model.names, model.submodels(), strict=True)}
        parts["final_estimator"] = model.combiner
        for name, part in parts.items():
            adapter = first_adapter(part)
            if adapter is not None:
                raise AttributeError(
                    f"This blend has no module_, since its {name} runs {type(adapter.estimator).__name__}, "
                    "which is not a torch module. Use predict."
                )
        return model

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members; with `refit=False`, each is a list of its folds'. A trained one is as it came."""
        check_is_fitted(self)
        if not self._built:
            members = self._members_as_fitted().values()
            self._built.extend(list(map(self._as_estimator, members, self._model.submodels())))
        return self._built

    @property
    def named_estimators_(self) -> Bunch:
        """The same, by name."""
        members = self.estimators_
        return Bunch(**dict(zip(self._model.names, members, strict=True)))

    @property
    def weights_(self) -> np.ndarray:
        """The members' weights. For a conditional blend, the mean of `gate` over the held-out rows."""
        check_is_fitted(self)
        if isinstance(self._model.combiner, Stacker):
            raise AttributeError("A stack has no weights_. See final_estimator_, or summary().")
        return self._model.out_of_fold.shares.numpy().copy()

    @property
    def oof_predictions_(self) -> np.ndarray:
        """The held-out predictions [members, rows], with classes as a third axis. NaN where a row has none.

        A pickle keeps them, but a model file or a checkpoint does not.
        """
        check_is_fitted(self)
        if self._model.out_of_fold is None:
            raise AttributeError(f"This {type(self).__name__} has no oof_predictions_, since it holds no rows out.")
        if self._model.out_of_fold.predictions is None:
            raise AttributeError(
                f"This {type(self).__name__} has no oof_predictions_, since model files and checkpoints hold nothing "
                "for each training row. Read them before saving, or use pickle. summary() still has their scores."
            )
        predictions = self._model.out_of_fold.predictions.numpy()
        return predictions[..., 0] if self._regression else predictions

    def member_predictions(self, X: Any) -> Any:
        """Return the members' outputs as `blend_weights` takes them: [members, rows], with classes as a third axis."""
        rows = fitted(self).rows(X)
        with threads(self.n_jobs), torch.no_grad():
            by_row = in_chunks(rows, 1, lambda chunk: torch.stack(self._model.outputs(chunk), 1).to(device_of(X)))
        by_member = by_row.transpose(0, 1)
        return numbers_like(X, by_member[..., 0] if self._regression else by_member)

    def summary(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> pd.DataFrame:
        """Return each member's score and weight, and the blend's own score in the last row.

        The scores are those on `X` and `y` if given, and otherwise those on the rows that were held out in `fit`.

        The blend's own held-out score is cross-validated once more, in three parts, and is NaN if there are too few
        rows. A vote holds none out. A stack's weight is the member's coefficient or importance in the final estimator.
        A loaded blend whose `scoring` was an object scores `X` by accuracy or R².
        """
        model = fitted(self)
        if X is None:
            return held_out_summary(self._model)
        model.check_offset_given()
        return summary_on(model, LabelledRows(*model.opened(X, y, sample_weight)), self._scoring())

    def _scoring(self) -> Any:
        return getattr(self, "scoring", None)

    # The fitted members, and storage

    def _as_estimator(self, member: Any, model: Model) -> Any:
        if self._already_fitted(member) is not None:
            return member
        if isinstance(model, FoldMean):
            return [as_estimator(member, fold_model, self, self._classes) for fold_model in model.submodels()]
        return as_estimator(member, model, self, self._classes)

    def _kinds(self) -> list[tuple[str, bool]]:
        """Return each member's class, and whether it comes trained; then those of any final estimator."""
        parts = [*self._used_members().values(), getattr(self, "final_estimator", None)]
        return [(type(part).__name__, self._already_fitted(part) is not None) for part in parts if part is not None]

    def _members_as_fitted(self) -> dict[str, Any]:
        """Return the members among the arguments, if they are still those of the model."""
        members = self._used_members()
        if list(members) != self._model.names or self._fitted_kinds not in (None, self._kinds()):
            raise ValueError(f"estimators has changed since the blend was fitted on {self._model.names}. Fit it again.")
        return members

    def _check_members_match(self) -> None:
        self._members_as_fitted()
        self._fitted_kinds = self._kinds()  # which a loaded blend learns here

    def _remember_arguments(self, seed: int | None) -> None:
        self._fitted_kinds = self._kinds()

    def _fitted_state(self, *, pickled: bool = False) -> dict[str, Any]:
        state = super()._fitted_state(pickled=pickled)
        if pickled:
            state["kinds"] = self._fitted_kinds
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._fitted_kinds = state.get("kinds")

    def _adopt(self, model: Any) -> None:
        require(isinstance(model, Blend), "it does not hold a blend")
        super()._adopt(model)


def decision_scores(estimator: BlendEstimator, X: Any) -> Any:
    """Return the `decision_function` of a blend on logits: the log odds [rows], or the logits [rows, classes]."""
    model = fitted(estimator)
    blend = model.module
    assert isinstance(blend, Blend)
    rows = model.rows(X)
    with threads(model.n_jobs), torch.no_grad():
        logits = in_chunks(rows, blend.row_width, lambda chunk: blend.logits(chunk).to(device_of(X)))
    if blend.n_outputs == 2:
        return numbers_like(X, logits[:, 1] - logits[:, 0])
    return numbers_like(X, logits.squeeze(1))


def _is_named_member(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)


def _is_text(value: Any, text: str) -> bool:
    """Compare an argument that may be an array, whose `==` gives no single answer."""
    return isinstance(value, str) and value == text
