"""What voting, blending and stacking share: named members and, for the last two, held-out predictions."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from torch_boost.data.targets import Target, host_array, row_weights
from torch_boost.ensembles.blending import CrossFitted
from torch_boost.ensembles.folds import Splitting
from torch_boost.ensembles.scoring import Scorer
from torch_boost.estimators.base import Estimator, fitted
from torch_boost.estimators.fitted import home_of, numbers_like
from torch_boost.estimators.members import as_estimator, as_learner, check_member, is_ours
from torch_boost.estimators.storage import NOT_STORED
from torch_boost.estimators.trained import (
    already_fitted,
    as_prefit,
    first_adapter,
    with_their_categories,
    with_their_classes,
)
from torch_boost.estimators.training import Task, Training, threads
from torch_boost.learners.batch import Batch
from torch_boost.learners.interface import Learner
from torch_boost.learners.sklearn_adapter import SklearnLearner
from torch_boost.models.base import Model, in_chunks, require
from torch_boost.models.blend import Blend

OWN_ROW = "(blend)"  # in `summary`


class HeterogeneousEstimator(Estimator):
    """A member's arguments are reached as `name__argument`, and the member "drop" is left out."""

    estimators: Any
    _methods: tuple[str, ...] = ("predict_proba",)  # that an outside classifier is asked by
    _fitted_kinds: list[tuple[str, bool]] | None
    _derived = (*Estimator._derived, "_fitted_kinds")

    @property
    def module_(self) -> Model:
        """The whole blend as one `torch.nn.Module`, if all its members are torch-native."""
        check_is_fitted(self)
        names = [*(f"member {name!r}" for name in self._model.names), "final_estimator"]
        for name, part in zip(names, [*self._model.readers(), self._model.combiner], strict=True):
            if (found := first_adapter(part)) is not None:
                raise AttributeError(
                    f"This blend has no module_, since its {name} runs {type(found.estimator).__name__}, "
                    "which is not a torch module. Use predict."
                )
        return self._model

    @property
    def estimators_(self) -> list[Any]:
        """The members, fitted on all the rows. A trained one is given back as it came."""
        check_is_fitted(self)
        if not self._built:
            given = self._as_fitted()
            pairs = zip(self._model.names, self._model.readers(), strict=True)
            self._built.extend([self._as_estimator(given[name], model) for name, model in pairs])
        return self._built

    @property
    def named_estimators_(self) -> Bunch:
        """The same, by name."""
        members = self.estimators_
        return Bunch(**dict(zip(self._model.names, members, strict=True)))

    def member_predictions(self, X: Any) -> Any:
        """Return the members' outputs as `blend_weights` takes them: [members, rows], with classes as a third axis."""
        rows = fitted(self).rows(X)
        with threads(self.n_jobs), torch.no_grad():
            found = in_chunks(rows, 1, lambda some: torch.stack(self._model.outputs(some), 1).to(home_of(X)))
        return numbers_like(X, found[..., 0].T if self._regression else found.transpose(0, 1))

    def summary(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> pd.DataFrame:
        """Return each member's score and weight, and the blend's own score in the last row.

        The scores are those on `X` and `y` if given, and otherwise those on the rows that were held out in `fit`.
        """
        check_is_fitted(self)
        model = self._model
        if X is not None:
            metric, scores, shares = self._scores_on(X, y, sample_weight)
        elif model.out_of_fold is not None:
            found = model.out_of_fold
            metric = found.metric
            scores = found.scores.tolist()
            shares = found.shares
        else:
            metric = "score"
            scores = [np.nan] * (len(model.names) + 1)
            shares = model.combiner.weights
        columns = {metric: scores, "weight": [*shares.tolist(), np.nan]}
        return pd.DataFrame(columns, pd.Index([*model.names, OWN_ROW], name="member"))

    def _scores_on(self, X: Any, y: Any, sample_weight: Any) -> tuple[str, list[float], torch.Tensor]:
        rows = fitted(self).rows(X)
        model = self._model
        y = fitted(self).truth(y, len(rows))
        weights = torch.from_numpy(row_weights(sample_weight, len(rows)))
        scoring = None if str(scoring := getattr(self, "scoring", None)).startswith(NOT_STORED) else scoring
        scorer = Scorer(y.to(rows.device), weights.to(rows.device), self._classes, scoring)
        if scorer.scoring is not None and len(self._classes) and (y < 0).any():
            raise ValueError(f"y has a class in row {int(y.argmin())} that the blend was not fitted on.")
        with threads(self.n_jobs), torch.no_grad():
            scores = [scorer(part.on(rows)) for part in (*model.readers(), model)]
            return scorer.metric, scores, model.combiner.shares(len(model.names), rows)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments; if `deep`, also each member by name, and its own."""
        found = super().get_params(deep)
        for name, member in self._pairs() if deep else ():
            own = member.get_params() if hasattr(member, "get_params") and not isinstance(member, type) else {}
            found |= {name: member} | {f"{name}__{key}": value for key, value in own.items()}
        return found

    def set_params(self, **arguments: Any) -> Self:
        """Set arguments, replace members by name, or set theirs as `name__argument`."""
        self.estimators = arguments.pop("estimators", self.estimators)
        if any(name in arguments for name, _ in self._pairs()):
            self.estimators = [(name, arguments.pop(name, member)) for name, member in self._pairs()]
        return super().set_params(**arguments)

    def _pairs(self) -> list[tuple[str, Any]]:
        """Return `estimators`, or nothing if it is not a list of named members. `fit` then says so."""
        listed = self.estimators if isinstance(self.estimators, list | tuple) else []
        named = all(isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in listed)
        return [(name, member) for name, member in listed] if named else []

    def _kept(self) -> dict[str, Any]:
        return {name: member for name, member in self._pairs() if not (isinstance(member, str) and member == "drop")}

    def _kinds(self) -> list[tuple[str, bool]]:
        """Return each member's class, and whether it comes trained; then those of any final estimator."""
        parts = [*self._kept().values(), getattr(self, "final_estimator", None)]
        return [(type(part).__name__, self._already_fitted(part) is not None) for part in parts if part is not None]

    def _as_fitted(self) -> dict[str, Any]:
        if list(given := self._kept()) != self._model.names or self._fitted_kinds not in (None, self._kinds()):
            raise ValueError(f"estimators has changed since the blend was fitted on {self._model.names}. Fit it again.")
        return given

    def _is_prefit(self) -> bool:
        return False

    def _already_fitted(self, member: Any) -> Any:
        return already_fitted(member, self._is_prefit())

    def _trained_members(self) -> list[Any]:
        found = []
        for member in self._kept().values():
            if (trained := self._already_fitted(member)) is not None:
                found.append(trained)
            elif isinstance(member, HeterogeneousEstimator):
                found += member._trained_members()
        return found

    def _members(self) -> list[Any]:
        to_train = [member for member in self._kept().values() if self._already_fitted(member) is None]
        outside = [one for one in self._trained_members() if isinstance(one, BaseEstimator) and not is_ours(one)]
        return to_train + outside

    def _member_learners(self) -> dict[str, Learner]:
        names = [name for name, _ in self._pairs()]
        if not self._kept():
            raise ValueError(
                f"estimators must be a list of (name, estimator) with at least one member, not {self.estimators!r}."
            )
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"estimators has more than one member named {name!r}.")
            if "__" in name or name in (*self._get_param_names(), OWN_ROW):
                raise ValueError(f"A member cannot be named {name!r}, which would read as an argument. Rename it.")
        return {
            name: self._as_learner(member, self._already_fitted(member), f"The member {name!r}", self._methods)
            for name, member in self._kept().items()
        }

    def _as_learner(self, member: Any, trained: Any, name: str, methods: tuple[str, ...]) -> Learner:
        if trained is not None:
            return as_prefit(trained, self._regression, name, methods)
        check_member(member, self._regression, name)
        learner = as_learner(member, self._regression, keeps_seeds=True)
        return replace(learner, methods=methods) if isinstance(learner, SklearnLearner) else learner

    def _as_estimator(self, given: Any, model: Model) -> Any:
        return given if self._already_fitted(given) is not None else as_estimator(given, model, self, self._classes)

    def _start(self, learner: Any, task: Task) -> Training:
        if not (trained := self._trained_members()):
            return super()._start(learner, task)
        target: Target = task.target if self._regression else with_their_classes(task.target, trained)
        data = with_their_categories(task.data, trained) if learner.reads_numbers else task.data
        batch = Batch.whole(data, target, int(task.batch.seeds))
        # Shared counts would promise that every class has rows.
        return super()._start(learner, Task(data, target, replace(batch, counts=batch.counts.contiguous())))

    def _check_members_match(self) -> None:
        self._as_fitted()
        self._fitted_kinds = self._kinds()  # which a loaded blend learns here

    def _publish(self, task: Task, model: Model) -> None:
        super()._publish(task, model)
        self._fitted_kinds = self._kinds()

    def _adopt(self, model: Any) -> None:
        require(isinstance(model, Blend), "it does not hold a blend")
        super()._adopt(model)
        self._fitted_kinds = None

    def _pickled_state(self) -> dict[str, Any]:
        return {**super()._pickled_state(), "kinds": self._fitted_kinds}  # which outlast `set_params`

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._fitted_kinds = state.get("kinds")


class CrossFittedEstimator(HeterogeneousEstimator):
    cv: Any
    _training_only = ("cv", "scoring")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Train on `X` [rows, features] and `y`. Rows with the same entry of `groups` are held out together."""
        return self._train(X, y, sample_weight, groups=groups)

    @property
    def oof_predictions_(self) -> np.ndarray:
        """The held-out predictions [members, rows], with classes as a third axis. NaN where a row has none."""
        check_is_fitted(self)
        found = self._model.out_of_fold.predictions.numpy()
        return found[..., 0] if self._regression else found

    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def _splitting(self) -> Splitting:
        return Splitting([] if self._is_prefit() else self.cv)

    def _start(self, learner: CrossFitted, task: Task, groups: Any = None) -> Training:
        if groups is not None:
            learner = replace(learner, splitting=replace(learner.splitting, groups=_group_codes(groups, task)))
        return super()._start(learner, task)

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        require(self._model.out_of_fold is not None, "it has no held-out predictions")


def _group_codes(groups: Any, task: Task) -> np.ndarray:
    groups = host_array(groups)
    if groups.shape not in ((task.data.n_rows,), (task.data.n_rows, 1)):
        raise ValueError(f"groups has the shape {groups.shape}, but X has {task.data.n_rows} rows.")
    codes = pd.factorize(groups.ravel(), sort=True)[0]
    if (codes < 0).any():
        raise ValueError(f"groups is missing in row {codes.argmin()}. Give every row a group.")
    return codes
