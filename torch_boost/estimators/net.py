"""The public estimators that make a torch network a learner."""

from typing import Any, Self

from torch import nn

from torch_boost.ensembles.validation import member_held_out_rows
from torch_boost.estimators.base import Estimator
from torch_boost.estimators.mixins import Classifier, Regressor
from torch_boost.estimators.prepare import prepare_task
from torch_boost.estimators.storage import storable
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import LearnerTraining, run_fit
from torch_boost.kernels.backends import Device
from torch_boost.learners.checks import check_flag
from torch_boost.learners.interface import Learner
from torch_boost.learners.net import NetLearner
from torch_boost.learners.table_net.learner import Auto, TableNetLearner
from torch_boost.models.table_net import TableNet

MODULE_DEFAULTS = {"epochs": 20, "batch_size": 64, "lr": 0.003, "weight_decay": 0.0}


class _Net(Estimator):
    module: nn.Module | None
    epochs: int | Auto
    batch_size: int | Auto
    lr: float | Auto
    weight_decay: float | Auto
    validation_fraction: float | Auto | None
    standardize: bool | None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Train on `X` [rows, features] and `y`, or on a Dataset or DataLoader of `(X, y)`.

        Where the default network holds rows out, those with equal `groups` stay on one side.
        """
        run_fit(self, LabelledRows(X, y, sample_weight, groups=groups))
        return self

    @property
    def n_epochs_(self) -> int:
        """The epoch, from 1, whose weights the default network has kept."""
        if not isinstance(self.module_, TableNet):
            raise AttributeError("Only the default network stops early, and so has n_epochs_.")
        return self.module_.n_epochs

    def _begin(self, rows: LabelledRows) -> LearnerTraining:
        learner = self._learner()
        return LearnerTraining(self, learner, prepare_task(self, learner, rows))

    def _learner(self) -> Learner:
        if self.standardize is not None:
            check_flag("standardize", self.standardize)
        settings: dict[str, Any] = {name: getattr(self, name) for name in MODULE_DEFAULTS}
        fraction = self.validation_fraction
        if self.module is None:
            return TableNetLearner(**settings, validation_fraction=fraction, held_out_rows=member_held_out_rows)

        if fraction not in (None, "auto"):
            raise ValueError("validation_fraction applies only to the default network. Leave it out with a module.")
        settings |= {name: default for name, default in MODULE_DEFAULTS.items() if settings[name] == "auto"}
        return NetLearner(self.module, standardize=bool(self.standardize), **settings)


@storable
class NetClassifier(Classifier, _Net):
    """A network for tables, or a torch network of your own, trained by AdamW on the weighted cross-entropy.

    The default network scales numbers, embeds categories, takes missing and infinite values, and stops early on
    held-out rows. Bagged copies and folds of either kind are trained together.

    Parameters
    ----------
    module : torch.nn.Module, optional
        Takes [rows, features] and returns a logit for each class, or a single one for two classes. It is a template:
        each fit trains a copy, whose layers are initialised afresh and whose frozen parameters are kept. A wholly
        frozen layer stays in evaluation mode, and a parameter outside any layer with `reset_parameters` starts from its
        value. A missing value is replaced by its column's mean, and infinity is refused.
    epochs, batch_size : int or "auto"
        With a `module`, "auto" is 20 and 64. The default network takes 40 epochs up to 1,500 rows, 5 at a million and
        never under 3, and batches of 32 to 1,024 rows. Its epoch draws as many rows as the table has.
    lr, weight_decay : float or "auto"
        With a `module`, "auto" is 0.003 and 0. The default network's rate falls to zero over the later half of its
        epochs, from 0.015, or 0.01 for regression. Its decay is 8, or 5, over an epoch's steps, counted as at least 12.
    validation_fraction : float, "auto" or None
        The fraction of the rows on which the default network chooses its epoch, and which it does not train on. "auto"
        is from 0.2 on a small table to 0.1 on a large one. None trains on all rows, for all the epochs.
    standardize : bool, optional
        Whether columns, and a regressor's target, are brought to mean 0 and variance 1 for a `module`. By default they
        are not. The default network always scales them.
    class_weight, categorical_features, device, backend, n_jobs, verbose, random_state
        As in `AdaBoostClassifier`.

    Attributes
    ----------
    module_ : torch.nn.Module
        Gives `predict_proba`. The trained copy is `module_.network`.
    n_epochs_ : int
        The epoch whose weights the default network has kept.

    Notes
    -----
    The default network reads each column as follows, and learns a scale for each input:

    - A number is a z-score, softly clipped to ±3. A missing one is the mean, and sets a flag.
    - With three or more distinct values, it is also the normal score of its rank, and four sine waves of that with
      learned frequencies. The model stores at most 48 quantiles for this. A table with over 256 such columns has only
      z-scores.
    - A category of two or more training rows, among the 10,000 most frequent, has an embedding of 6 numbers. Rarer,
      unseen and missing ones share one more.
    - Constant columns and identifiers are left out.

    Hidden layers of 128 and 64 units follow, with hard swish and, in a classifier, dropout. After each epoch, a running
    mean of the weights is scored on the held-out rows, and the best is kept. Training ends once 40% of the epochs, and
    at least 100 steps, have brought no improvement. It trains in float32 and predicts in float64. Rows are drawn at
    random, so integer weights act like repeated rows only on average.

    Members of a batch share the scaling and quantiles of all the rows that have weight, but count categories in their
    own rows, and see only those rows' labels. Copies of a `module` share each step's dropout masks, and train in turn
    if `vmap` cannot run it. Seeded fits in several threads take turns at torch's global generator; other code that
    draws from it meanwhile changes the result.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(400, noise=0.1, random_state=0)
    >>> NetClassifier(random_state=0).fit(X, y).score(X, y) > 0.95
    True
    >>> network = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
    >>> NetClassifier(network, epochs=40, lr=0.03, random_state=0).fit(X, y).score(X, y) > 0.95
    True
    """

    def __init__(
        self,
        module: nn.Module | None = None,
        *,
        epochs: int | Auto = "auto",
        batch_size: int | Auto = "auto",
        lr: float | Auto = "auto",
        weight_decay: float | Auto = "auto",
        validation_fraction: float | Auto | None = "auto",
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
    """A network for tables, or your own with one output, trained by AdamW on the weighted squared error.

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
        epochs: int | Auto = "auto",
        batch_size: int | Auto = "auto",
        lr: float | Auto = "auto",
        weight_decay: float | Auto = "auto",
        validation_fraction: float | Auto | None = "auto",
        standardize: bool | None = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: str | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_arguments(locals())
