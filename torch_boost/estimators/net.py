"""The public estimators that make a torch network a learner."""

from typing import Any, Self

from torch import nn

from torch_boost.estimators.base import Estimator
from torch_boost.estimators.mixins import Classifier, Regressor
from torch_boost.estimators.prepare import prepare_task
from torch_boost.estimators.storage import storable
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import LearnerTraining, run_fit
from torch_boost.kernels.backends import Device
from torch_boost.learners.net import NetLearner


class _Net(Estimator):
    module: nn.Module | None
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    standardize: bool | None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on `X` [rows, features] and `y`, or on a Dataset or DataLoader of `(X, y)`."""
        run_fit(self, LabelledRows(X, y, sample_weight))
        return self

    def _begin(self, rows: LabelledRows) -> LearnerTraining:
        learner = self._learner()
        return LearnerTraining(self, learner, prepare_task(self, learner, rows))

    def _learner(self) -> NetLearner:
        standardize = self.module is None if self.standardize is None else self.standardize
        return NetLearner(self.module, self.epochs, self.batch_size, self.lr, self.weight_decay, standardize)


@storable
class NetClassifier(Classifier, _Net):
    """A torch network, trained by AdamW on the weighted cross-entropy.

    A missing value is replaced by its column's mean. Bagged copies are trained together, through `torch.func`.

    Parameters
    ----------
    module : torch.nn.Module, optional
        Takes [rows, features] and returns a logit for each class, or a single one for two classes. It is a template:
        each fit trains a copy, whose layers are initialised afresh and whose frozen parameters are kept. A wholly
        frozen layer stays in evaluation mode. By default, one hidden layer of 100 units, which reads categorical
        columns one-hot and has the precision of `X`.
    epochs, batch_size : int
    lr, weight_decay : float
    standardize : bool, optional
        Whether columns, and a regressor's target, are brought to mean 0 and variance 1 for the network. By default
        only for the default network.
    class_weight, categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`.

    Attributes
    ----------
    module_ : torch.nn.Module
        Gives `predict_proba`. The trained copy is `module_.network`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(400, noise=0.1, random_state=0)
    >>> network = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
    >>> NetClassifier(network, epochs=40, lr=0.03, random_state=0).fit(X, y).score(X, y) > 0.95
    True
    """

    def __init__(
        self,
        module: nn.Module | None = None,
        *,
        epochs: int = 20,
        batch_size: int = 64,
        lr: float = 0.003,
        weight_decay: float = 0.0,
        standardize: bool | None = None,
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
class NetRegressor(Regressor, _Net):
    """A torch network with one output, trained by AdamW on the weighted squared error.

    The parameters are those of `NetClassifier`. `module_` gives `predict`.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> X, y = make_regression(400, 5, n_informative=5, random_state=0)
    >>> NetRegressor(random_state=0).fit(X, y).score(X, y) > 0.95
    True
    """

    def __init__(
        self,
        module: nn.Module | None = None,
        *,
        epochs: int = 20,
        batch_size: int = 64,
        lr: float = 0.003,
        weight_decay: float = 0.0,
        standardize: bool | None = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())
