"""The blend family: what voting, blending, stacking and `Auto` share, wherever their members come from."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from torch_boost.estimators.base import Estimator, fitted
from torch_boost.estimators.blend_summary import held_out_summary, summary_on
from torch_boost.estimators.fitted import device_of, numbers_like
from torch_boost.estimators.members import as_estimator
from torch_boost.estimators.prefit import first_adapter
from torch_boost.estimators.runtime import threads
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import run_fit
from torch_boost.models.base import Model
from torch_boost.models.blend import Blend, FoldMean
from torch_boost.models.checks import require
from torch_boost.models.chunks import in_chunks
from torch_boost.models.combiners import Stacker


class BlendEstimator(Estimator):
    """Its model is a `Blend`. Subclasses give `_learner`, `_begin` and `_members_as_fitted`."""

    _training_only = ("cv", "scoring")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Train on `X` [rows, features] and `y`. Rows with the same entry of `groups` are held out together."""
        run_fit(self, LabelledRows(X, y, sample_weight, groups=groups))
        return self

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

    def _members_as_fitted(self) -> dict[str, Any]:
        """Return, by name, the estimators that the model's members were fitted from."""
        raise NotImplementedError

    def _as_estimator(self, member: Any, model: Model) -> Any:
        if isinstance(model, FoldMean):
            return [as_estimator(member, fold_model, self, self._classes) for fold_model in model.submodels()]
        return as_estimator(member, model, self, self._classes)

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
