"""The boosting loop as a public module."""

from collections.abc import Callable
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from torch_boost import compat
from torch_boost.data.sources import unpack
from torch_boost.data.table import Table, encode_table
from torch_boost.data.targets import Target, make_labels
from torch_boost.ensembles.adaboost import AdaBoost, AdaBoostParams
from torch_boost.ensembles.driver import BoostingDriver
from torch_boost.kernels.backends import Device, resolve_device
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.stump import StumpLearner
from torch_boost.models.checks import trusted
from torch_boost.models.ensemble import Ensemble
from torch_boost.models.file import VERSION, current
from torch_boost.models.history import AdaBoostHistory
from torch_boost.models.stored_schema import schema_from_state, schema_state

_REBUILT_ON_UNPICKLING = ("_arguments", "_table", "_labels", "_data", "_driver")  # from the entry "_stored"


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
        self._arguments: dict[str, Any] = {
            "algorithm": algorithm,
            "learning_rate": learning_rate,
            "backend": backend,
            "criterion": criterion,
            "min_weight_fraction_leaf": min_weight_fraction_leaf,
        }
        self._params()  # which checks them before the table is read

        X, y, sample_weight = unpack(X, y, sample_weight)
        self._table = encode_table(X, categorical_features)
        self._labels = make_labels(y, len(self._table.values), sample_weight, class_weight)
        self.classes = self._labels.classes
        self._move_table(resolve_device(device, self._table.values.device))
        self._start(None)

    def step(self) -> None:
        """Run one round. Once boosting has stopped, a step changes nothing."""
        self._driver.step()

    @property
    def weights(self) -> Tensor:
        """The rows' weights [rows], which sum to 1; [classes, rows] where each class is set against the rest."""
        adaboost = cast(AdaBoost, self._driver.variant)
        return adaboost.learner.log_weights().softmax(1).squeeze(0)

    @property
    def errors(self) -> Tensor:
        """The weighted error of each round's learner."""
        return self._history().errors.squeeze(1)

    @property
    def stop_reason(self) -> str | None:
        """None while boosting goes on; then "perfect" or "chance"."""
        return self._history().stop_reason() if self._driver.stopped() else None

    def model(self) -> Ensemble:
        """Return the module fitted so far. Later steps do not change it."""
        history = self._history()
        return history.ensemble.part(0, len(history))

    def forward(self, X: Tensor) -> Tensor:
        """Return the scores of the model fitted so far."""
        return self._history().ensemble(X)

    def encode(self, X: Any) -> Tensor:
        """Return a table as the numeric tensor that the model takes."""
        return self._table.schema.encode(X).to(self._data.device)

    def get_extra_state(self) -> dict[str, Any]:
        return {"version": VERSION, **self._history().state()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        history = AdaBoostHistory.from_state(current(state, state.get("version"), "The state has format version"))
        if not _can_continue(self._history().ensemble, history.ensemble):
            raise ValueError("This state is from a Booster with other columns, classes or another algorithm.")
        self._start(history)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the index and the weights, which follow from the table and the rounds."""
        state = {name: value for name, value in super().__getstate__().items() if name not in _REBUILT_ON_UNPICKLING}
        state["_stored"] = {
            "version": VERSION,
            "arguments": self._arguments,
            "history": self._history().state(),
            "values": self._table.values,
            **schema_state(self._table.schema),
            "device": self._data.device,
            "classes": self._labels.classes,
            "y": self._labels.y,
            "weights": self._labels.weights,
            "target": self._labels.name,
            "given_weights": self._labels.given_weights,
        }
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(compat.booster_attributes(state))
        stored = vars(self).pop("_stored")
        stored = current(stored, stored["version"])

        self._arguments = stored["arguments"]
        self._table = Table(stored["values"], schema_from_state(stored))
        self._labels = Target(
            stored["classes"], stored["y"], stored["weights"], stored["given_weights"], stored["target"]
        )
        self._move_table(stored["device"])
        with trusted():
            self._start(AdaBoostHistory.from_state(stored["history"]))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow `to`, `cuda` and `cpu` to their device, and ignore their dtype."""
        device = fn(torch.empty(0, device=self._data.device)).device
        if device != self._data.device:
            history = self._history()
            self._move_table(device)
            self._start(history)
        return self

    def _params(self) -> AdaBoostParams:
        arguments = self._arguments
        stump = StumpLearner(arguments["criterion"], arguments["min_weight_fraction_leaf"])
        return AdaBoostParams(stump, 1, arguments["learning_rate"], arguments["algorithm"])

    def _history(self) -> AdaBoostHistory:
        return cast(AdaBoostHistory, self._driver.history())

    def _move_table(self, device: torch.device) -> None:
        self._data = Data.of(self._table, device, self._arguments["backend"])

    def _start(self, earlier: AdaBoostHistory | None) -> None:
        batch = Batch.whole(self._data, self._labels, seed=0)
        self._driver = BoostingDriver(self._params(), self._data, batch, earlier)


def _can_continue(ensemble: Ensemble, loaded: Ensemble) -> bool:
    """Say whether two ensembles have the same categories, and equally many members and outputs."""
    state = ensemble.state_dict()
    loaded_state = loaded.state_dict()
    for name, values in state.items():
        if name.endswith("categories") and not torch.equal(values.cpu(), loaded_state[name].cpu()):
            return False
    return all(state[name].shape[1] == loaded_state[name].shape[1] for name in ("sizes", "leaf_values"))
