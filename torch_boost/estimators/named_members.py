"""The `estimators` argument of voting, blending and stacking: members that the user lists by name."""

from dataclasses import replace
from typing import Any, Self

from sklearn.base import BaseEstimator

from torch_boost.ensembles.folds import Splitting
from torch_boost.estimators.blend_base import BlendEstimator
from torch_boost.estimators.blend_summary import BLEND_ROW
from torch_boost.estimators.members import as_learner, check_member, is_ours
from torch_boost.estimators.prefit import already_fitted, as_prefit, with_members_categories_and_classes
from torch_boost.estimators.prepare import prepare_task
from torch_boost.estimators.storage import check_stored
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import LearnerTraining
from torch_boost.learners.interface import Learner
from torch_boost.learners.sklearn_adapter import SklearnLearner
from torch_boost.models.base import Model


class NamedMembersEstimator(BlendEstimator):
    """A member's arguments are reached as `name__argument`, and the member "drop" is left out."""

    estimators: Any

    _methods: tuple[str, ...] = ("predict_proba",)  # a third-party classifier is asked by the first that it has
    _fitted_kinds: list[tuple[str, bool]] | None
    _derived = (*BlendEstimator._derived, "_fitted_kinds")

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
            elif isinstance(member, NamedMembersEstimator):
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

    # The fitted members, and storage

    def _as_estimator(self, member: Any, model: Model) -> Any:
        if self._already_fitted(member) is not None:
            return member
        return super()._as_estimator(member, model)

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


def _is_named_member(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)


def _is_text(value: Any, text: str) -> bool:
    """Compare an argument that may be an array, whose `==` gives no single answer."""
    return isinstance(value, str) and value == text
