"""The public decision stump."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from torch_boost.estimators.base import Classifier
from torch_boost.kernels.backends import Device
from torch_boost.learners.stump import StumpLearner
from torch_boost.models.base import require
from torch_boost.models.trees import Stumps


class DecisionStumpClassifier(Classifier):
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
    threshold_ : float
        Values of at most this go left. Minus infinity if the stump is constant, and NaN for a set of categories.
    left_categories_ : ndarray or None
        The categories that go left, if the feature is categorical.
    missing_left_ : bool
        Whether missing values and unseen categories go left.
    sign_ : int
        With two classes: 1 if only the right side predicts `classes_[1]`, -1 if only the left does, else 0.
    module_ : torch.nn.Module
        Gives `predict_proba`: the weighted class shares of the row's side.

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
        self._keep(locals())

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
        (left, right) = model.leaf_values
        self.feature_ = int(splits.feature)
        self.missing_left_ = bool(splits.missing_left)
        self.threshold_ = np.float64(splits.threshold.item())
        self.left_categories_ = None
        categories = self.categories_[self.feature_]
        if categories is not None and (left_categories := splits.left_categories(0)).any():
            self.threshold_ = np.float64(np.nan)
            self.left_categories_ = categories[left_categories.cpu().numpy()]
        if len(self.classes_) <= 2:
            self.sign_ = int(right.argmax() - left.argmax())
