"""The public decision trees."""

from typing import Any, Self

from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torch_boost.estimators.base import Estimator, fitted
from torch_boost.estimators.mixins import Classifier, Regressor
from torch_boost.estimators.prepare import prepare_task
from torch_boost.estimators.runtime import threads
from torch_boost.estimators.storage import storable
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import LearnerTraining, run_fit
from torch_boost.kernels.backends import Device
from torch_boost.learners.interface import Learner
from torch_boost.learners.tree import TreeLearner, named_criterion
from torch_boost.learners.wrappers import EachTarget
from torch_boost.models.checks import require
from torch_boost.models.text import read_tree, tree_text
from torch_boost.models.trees import Trees

# Gradient boosting takes these too.
COMMON_TREE_ARGUMENTS = (
    "max_depth",
    "max_leaf_nodes",
    "max_bins",
    "max_features",
    "min_samples_leaf",
    "category_smoothing",
    "min_samples_category",
)
TREE_ARGUMENTS = (*COMMON_TREE_ARGUMENTS, "min_samples_split", "min_weight_fraction_leaf")


def leaf_nodes(estimator: Estimator, trees: Trees, X: Any) -> Any:
    """Return the node that each row of `X` ends in, numbered from each tree's root.

    The shape is [rows, rounds], or [rows, rounds, members] where a round has several trees.
    """
    rows = fitted(estimator).rows(X)
    with threads(estimator.n_jobs):
        nodes = trees.nodes(rows).unflatten(1, trees.shape).squeeze(2)
    return nodes.to(X.device) if isinstance(X, Tensor) else nodes.cpu().numpy()


class _Tree(Estimator):
    criterion: str

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on `X` [rows, features] and `y`, or on a Dataset or DataLoader of `(X, y)`."""
        run_fit(self, LabelledRows(X, y, sample_weight))
        return self

    def _begin(self, rows: LabelledRows) -> LearnerTraining:
        learner: Learner = self._learner()
        task = prepare_task(self, learner, rows)
        if task.batch.n_targets > 1:
            learner = EachTarget(learner, task.batch.n_targets)
        return LearnerTraining(self, learner, task)

    def get_depth(self) -> int:
        """Return the maximum number of splits between the root and a leaf."""
        check_is_fitted(self)
        return self._model.depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves, in all the targets' trees."""
        check_is_fitted(self)
        return len(self._model.leaf_values)

    def apply(self, X: Any) -> Any:
        """Return the number of each row's leaf. Nodes are numbered level by level, from left to right.

        Several targets have a tree each, and give [rows, targets].
        """
        check_is_fitted(self)
        return leaf_nodes(self, self._model, X)[:, 0]

    def export_text(
        self, feature_names: Any = None, *, max_depth: int | None = None, decimals: int | None = None
    ) -> str:
        """Return the tree as indented rules. Thresholds are exact, unless they are rounded to `decimals`."""
        check_is_fitted(self)
        texts = []
        for tree in self._model.singles():
            root = read_tree(tree, self._schema, self._classes, feature_names, decimals)
            texts.append(tree_text(root, max_depth))
        if len(texts) == 1:
            return texts[0]
        return "\n\n".join(f"target {target}:\n{text}" for target, text in enumerate(texts))

    def _learner(self) -> TreeLearner:
        arguments = {name: getattr(self, name) for name in TREE_ARGUMENTS}
        return TreeLearner(named_criterion(self.criterion, self._regression), **arguments)

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        shape = (1, self._model.n_outputs if self._regression else 1)
        require(isinstance(self._model, Trees) and self._model.shape == shape, "it does not hold one tree")


@storable
class DecisionTreeClassifier(Classifier, _Tree):
    """A tree whose splits are, by default, the best among all thresholds of the features that a node looks at.

    Parameters
    ----------
    criterion : {"gini", "entropy", "error"}
        What a split minimises. "log_loss" means "entropy".
    max_depth : int, optional
        By default, nodes are split until they are pure or no split is allowed. The best split is made even if it gains
        nothing, since a pattern such as XOR pays only at the next level.
    min_samples_split, min_samples_leaf : int or float
        The minimum number of rows to split a node, and in a leaf. A float is a fraction of all rows.
    min_weight_fraction_leaf : float
        The minimum fraction of all the weight that a leaf must have.
    max_features : int, float, "sqrt" or "log2", optional
        How many features each node draws. If none of them can split it, it draws as many again.
    max_leaf_nodes : int, optional
        Grow best first: split the leaf that gains most, until there are this many.
    max_bins : int, optional
        Cut each numeric column into at most this many bins, from 2 to 255, and split only between those.
    category_smoothing : float
        When a node orders categories, it adds this many rows of its own mean to each, so that small ones count less.
    min_samples_category : int
        A category with fewer rows in a node goes with the node's missing values.
    class_weight, categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`.

    Attributes
    ----------
    feature_importances_ : ndarray
        Each feature's fraction of the decrease in impurity.
    module_ : torch.nn.Module
        Gives `predict_proba`: the weighted class proportions of the row's leaf.

    Notes
    -----
    A node orders a column's categories by their mean target, and tries every cut of that order. For two classes and for
    regression, that finds the best of all sets, unless a limit or smoothing applies. With more classes it orders them
    by their fraction of each class in turn, which may miss the best set.

    Examples
    --------
    >>> tree = DecisionTreeClassifier().fit([[0], [1], [2], [3]], ["a", "b", "b", "a"])
    >>> print(tree.export_text(["size"]))
    size <= 0.5
        a (100%)
    size > 0.5 or missing
        size <= 2.5 or missing
            b (100%)
        size > 2.5
            a (100%)
    """

    def __init__(
        self,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = None,
        max_leaf_nodes: int | None = None,
        max_bins: int | None = None,
        category_smoothing: float = 0.0,
        min_samples_category: int = 1,
        class_weight: Any = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())


@storable
class DecisionTreeRegressor(Regressor, _Tree):
    """A tree that minimises the weighted squared error, and predicts its leaves' weighted means.

    The parameters are those of `DecisionTreeClassifier`. `module_` gives `predict`. With `y` of shape
    [rows, targets], each target gets a tree of its own.

    Examples
    --------
    >>> DecisionTreeRegressor(max_depth=1).fit([[0], [1], [2], [3]], [1, 3, 10, 10]).predict([[0], [9]])
    array([ 2., 10.])
    """

    _several_targets = True

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = None,
        max_leaf_nodes: int | None = None,
        max_bins: int | None = None,
        category_smoothing: float = 0.0,
        min_samples_category: int = 1,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())
