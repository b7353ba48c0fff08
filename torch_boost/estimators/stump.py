"""The public decision stump."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from torch_boost.estimators.base import Estimator
from torch_boost.estimators.mixins import Classifier
from torch_boost.estimators.prepare import prepare_task
from torch_boost.estimators.storage import storable
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import LearnerTraining, run_fit
from torch_boost.kernels.backends import Device
from torch_boost.learners.stump import StumpLearner
from torch_boost.models.checks import require
from torch_boost.models.trees import Stumps


@storable
class DecisionStumpClassifier(Classifier, Estimator):
    """The best single split, among every threshold of every feature.

    Parameters
    ----------
    criterion : {"auto", "error", "gini", "entropy"}
        What the split minimises. "auto" is the weighted error for two classes, and Gini for more.
    min_weight_fraction_leaf, class_weight, categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`.

    Attributes
    ----------
    feature_ : int
        The position of the column that is split.
    threshold_ : float
        Values of at most this go left. Minus infinity if the stump is constant, and NaN for a set of categories.
    left_categories_ : ndarray or None
        The categories that go left, if the feature is categorical.
    missing_left_ : bool
        Whether missing values and unseen categories go left.
    sign_ : int
        With two classes: 1 if only the right side predicts `classes_[1]`, -1 if only the left does, else 0.
    module_ : torch.nn.Module
        Gives `predict_proba`: the weighted class proportions of the row's side.

    Examples
    --------
    >>> stump = DecisionStumpClassifier().fit([[0], [1], [9], [10]], ["no", "no", "yes", "yes"])
    >>> stump.feature_, float(stump.threshold_), stump.sign_
    (0, 5.0, 1)
    """

    criterion: str
    min_weight_fraction_leaf: float

    def __init__(
        self,
        criterion: str = "auto",
        *,
        min_weight_fraction_leaf: float = 0.0,
        class_weight: Any = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on `X` [rows, features] and `y`, or on a Dataset or DataLoader of `(X, y)`."""
        run_fit(self, LabelledRows(X, y, sample_weight))
        return self

    def _begin(self, rows: LabelledRows) -> LearnerTraining:
        learner = self._learner()
        return LearnerTraining(self, learner, prepare_task(self, learner, rows))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # two leaves cannot tell three classes apart
        return tags

    def _learner(self) -> StumpLearner:
        return StumpLearner(self.criterion, self.min_weight_fraction_leaf)

    def _adopt(self, model: Stumps) -> None:
        require(isinstance(model, Stumps) and model.shape == (1, 1), "it does not hold one stump")
        super()._adopt(model)
        splits = model.splits
        self.feature_ = int(splits.feature)
        self.missing_left_ = bool(splits.missing_left)
        self.threshold_ = np.float64(splits.threshold.item())
        self.left_categories_ = None

        categories = self.categories_[self.feature_]
        if categories is not None:
            goes_left = splits.left_of_listed(0, self._schema)
            if goes_left.any():
                self.threshold_ = np.float64(np.nan)
                self.left_categories_ = categories[goes_left]

        if len(self.classes_) <= 2:
            left, right = model.leaf_values
            self.sign_ = int(right.argmax() - left.argmax())
