"""The boosting loop as a public module."""

from collections.abc import Callable
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from torch_boost.data.loaders import unpack
from torch_boost.data.table import encode_table
from torch_boost.data.targets import make_labels
from torch_boost.ensembles.adaboost import AdaBoost, AdaBoostParams
from torch_boost.ensembles.driver import BoostingDriver
from torch_boost.kernels.backends import Device, resolve_device
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.stump import StumpLearner
from torch_boost.models.ensemble import Ensemble
from torch_boost.models.history import History


class Booster(nn.Module):
    """AdaBoost on stumps, one round at a time.

    It keeps a reference to `X`, which must not change meanwhile. Its `state_dict` holds the rounds so far, and a
    new `Booster` on the same data carries on from one.

    Parameters
    ----------
    X, y, sample_weight
        As in `AdaBoostClassifier.fit`.
    criterion : {"auto", "error", "gini", "entropy"}
        What a stump minimises. "auto" is the algorithm's own choice.
    algorithm, learning_rate, min_weight_fraction_leaf, class_weight, categorical_features, device, backend
        As in `AdaBoostClassifier`.

    Examples
    --------
    >>> X, y = torch.tensor([[0.0], [1.0], [2.0], [3.0]]), torch.tensor([0, 1, 0, 0])
    >>> booster = Booster(X, y)
    >>> booster.step()
    >>> booster.weights
    tensor([0.1667, 0.5000, 0.1667, 0.1667], dtype=torch.float64)
    >>> booster.model()(X).shape
    torch.Size([4])
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        algorithm: str = "discrete",
        learning_rate: float = 1.0,
        criterion: str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        class_weight: Any = None,
        categorical_features: Any = None,
        device: Device = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self._params = AdaBoostParams(StumpLearner(criterion, min_weight_fraction_leaf), 1, learning_rate, algorithm)
        self._backend_name = backend
        X, y, sample_weight = unpack(X, y, sample_weight)
        self._table = encode_table(X, categorical_features)
        self._labels = make_labels(y, len(self._table.values), sample_weight, class_weight)
        self.classes = self._labels.classes
        self._index(resolve_device(device, self._table.values.device))
        self._start(None)

    def step(self) -> None:
        """Run one round. Once boosting has stopped, a step changes nothing."""
        self._driver.step()

    @property
    def weights(self) -> Tensor:
        """The rows' weights [rows], which sum to 1; [classes, rows] where each class is set against the rest."""
        return cast(AdaBoost, self._driver.variant).learner.log_weights().softmax(1).squeeze(0)

    @property
    def errors(self) -> Tensor:
        """The weighted error of each round's learner."""
        return self._driver.history().errors.squeeze(1)

    @property
    def stop_reason(self) -> str | None:
        """None while boosting goes on; then "perfect" or "chance"."""
        return self._driver.history().stop_reason() if self._driver.stopped() else None

    def model(self) -> Ensemble:
        """Return the module fitted so far. Later steps do not change it."""
        history = self._driver.history()
        return history.ensemble.part(0, len(history))

    def forward(self, X: Tensor) -> Tensor:
        """Return the scores of the model fitted so far."""
        return self._driver.history().ensemble(X)

    def encode(self, X: Any) -> Tensor:
        """Return a table as the numeric tensor that the model takes."""
        return self._table.schema.encode(X).to(self._data.device)

    def get_extra_state(self) -> dict[str, Any]:
        return self._driver.history().state()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        history = History.from_state(state)
        mine, theirs = (each.ensemble.state_dict() for each in (self._driver.history(), history))
        same = all(torch.equal(mine[name].cpu(), theirs[name].cpu()) for name in mine if name.endswith("categories"))
        if not same or any(mine[name].shape[1] != theirs[name].shape[1] for name in ("sizes", "leaf_values")):
            raise ValueError("This state is from a Booster with other columns, classes or another algorithm.")
        self._start(history)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the index and the weights, which follow from the table and the rounds."""
        return {**super().__getstate__(), "_data": self._data.device, "_driver": self._driver.history()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._index(state["_data"])
        self._start(state["_driver"])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        device = fn(torch.empty(0, device=self._data.device)).device
        if device != self._data.device:
            history = self._driver.history()
            self._index(device)
            self._start(history)
        return self

    def _index(self, device: torch.device) -> None:
        self._data = Data.of(self._table, device, self._backend_name)

    def _start(self, earlier: History | None) -> None:
        self._driver = BoostingDriver(self._params, self._data, Batch.whole(self._data, self._labels, seed=0), earlier)
