"""What every fitted module shares.

A `state_dict` loads whatever its numbers of members, rounds and nodes, though networks, gates and linear layers must
have the same sizes. One that was cast, or whose indices are out of range, is refused.

A compiled or exported module uses gathers and comparisons, a step for each level of the trees, on all its rows at once.
It gives NaN where infinity reaches a user's network, which is otherwise an error. The depth and the number of members
are part of the graph, so export again after `load_state_dict`.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from torch_boost import compat
from torch_boost.data.rows import Input
from torch_boost.models.checks import is_trusted, require, trusted
from torch_boost.models.chunks import in_chunks
from torch_boost.models.file import VERSION, current

_TORCH_SETTINGS = vars(nn.Module()).keys() - {"_buffers", "_modules", "_parameters"}  # the mode, and hooks
_keeps_row_data = ContextVar("keeps_row_data", default=True)


class FittedModule(nn.Module):
    """A module whose buffers are sized by fitting, and whose precision is part of the model."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Follow a move, but not a cast: half() would round thresholds, and change predictions.
        def move(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        return super()._apply(move, recurse)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        compat.upgrade_state_dict(state_dict, prefix)
        self._check_loadable(state_dict, prefix)
        for name, buffer in self._buffers.items():
            if buffer is not None and prefix + name in state_dict:
                self._buffers[name] = buffer.new_empty(state_dict[prefix + name].shape)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _check_loadable(self, state_dict: dict[str, Tensor], prefix: str) -> None:
        """Raise, before anything changes, if the module must not take `state_dict`."""


class Model(FittedModule):
    """A module that scores rows. A learner's model gives class probabilities, or one predicted value."""

    kinds: ClassVar[dict[str, type["Model"]]] = {}
    kind: ClassVar[str]
    foreign: ClassVar[bool] = False  # whether its state holds a third-party object, which only a pickle can store
    stage_name: ClassVar[str] = "members"  # what `stages` counts, in the plural
    flat = True  # whether `forward` drops the last axis of a single score

    def __init_subclass__(cls, kind: str = "") -> None:
        super().__init_subclass__()
        if kind:
            cls.kind = kind
            Model.kinds[kind] = cls

    @property
    def n_outputs(self) -> int:
        """The number of scores for each row."""
        raise NotImplementedError

    @property
    def row_width(self) -> int:
        """About how many numbers `scores` holds for each row while it works."""
        return self.n_outputs

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    def scores(self, X: Input) -> Tensor:
        """Return float64 scores [rows, outputs], all at once."""
        raise NotImplementedError

    def chunked_scores(self, X: Input, finish: Callable[[Tensor], Tensor] = lambda scores: scores) -> Tensor:
        """Return `finish(scores)`, computed in chunks of bounded memory."""
        return in_chunks(X, self.row_width, lambda rows: finish(self.scores(rows)))

    def choices(self, X: Input) -> Tensor:
        """Return the index of each row's predicted class."""
        return self.chunked_scores(X, predicted_class)

    def forward(self, X: Tensor) -> Tensor:
        """Return the scores [rows, outputs] of `X` [rows, features], or [rows] if there is one score."""
        scores = self.chunked_scores(X)
        if self.flat and self.n_outputs == 1:
            scores = scores[:, 0]
        return scores.to(output_dtype(X))

    def importances(self) -> Tensor | None:
        """Return the feature importances [features] on the CPU, or None if the model has none."""
        return None

    @property
    def n_stages(self) -> int | None:
        """The number of rounds or members that were added one by one; None if the model has no stages."""
        return None

    def stages(self, X: Input) -> Iterator[Tensor]:
        """Yield the scores of the first round or member, of the first two, and so on."""
        raise NotImplementedError

    def first(self, n_stages: int) -> "Model | None":
        """Return the model of the first `n_stages` stages, or None if it has no stages."""
        return None

    def records(self) -> dict[str, Tensor]:
        """Return, by name, what training recorded of each stage [stages]."""
        return {}

    def uniform_members(self) -> "Model | None":
        """Return the `Ensemble` of the members, as they vote, if the model is their plain mean."""
        return None

    def additive_terms(self) -> "Model | None":
        """Return the `Trees` whose sum is the raw score, if there are such."""
        return None

    def offset_weights(self) -> dict[int, Tensor]:
        """Return, by position, the weight [1 or outputs] of each column that is added to the `additive_terms`."""
        return {}

    @property
    def has_link(self) -> bool:
        """Whether `scores` differ from the raw score."""
        return False

    def submodels(self) -> Iterable["Model"]:
        """Return the models inside this one that read the same table."""
        return ()

    def check_columns(self, n_categories: list[int]) -> None:
        """Raise unless a loaded model fits a table whose features have these numbers of categories."""
        for submodel in self.submodels():
            submodel.check_columns(n_categories)

    def check_savable(self) -> None:
        """Raise a TypeError if the model, or one inside it, is `foreign`."""
        for submodel in self.submodels():
            submodel.check_savable()

    def state(self) -> dict[str, Any]:
        """Return the module as nested dicts of tensors and plain values, with its "kind"."""
        raise NotImplementedError

    @classmethod
    def from_state(cls, state: dict[str, Any] | Self) -> Self:
        """Check and rebuild what `state` returned. A pickle may hold a model that it has rebuilt already."""
        if isinstance(state, Model):
            return state

        model_class = Model.kinds.get(state["kind"])
        if model_class is None or not issubclass(model_class, cls) or (model_class.foreign and not is_trusted()):
            raise ValueError(f"it holds a model of the kind {state['kind']!r}, which cannot stand there")

        model = model_class._rebuilt(state)
        require(model.n_outputs > 0, "a model has no outputs")
        return model

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        """Check and rebuild the state of this kind of model."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        settings = {name: value for name, value in vars(self).items() if name in _TORCH_SETTINGS and value}
        settings |= {"training": self.training, "flat": self.flat}
        return unpickle_model, (VERSION, self.state()), settings

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(compat.module_attributes(self, state))
        if not self.training:
            self.eval()


def unpickle_model(version: int, state: dict[str, Any]) -> Model:
    """Rebuild a pickled model. Pickles name this function, so its name and arguments never change."""
    with trusted():
        return Model.from_state(current(state, version))


@contextmanager
def without_row_data() -> Iterator[None]:
    """Make each state and copy, however deeply nested, leave out what it holds for each training row."""
    token = _keeps_row_data.set(False)
    try:
        yield
    finally:
        _keeps_row_data.reset(token)


def keeps_row_data() -> bool:
    """Say whether a state may hold something for each training row, as a pickle does and a model file does not."""
    return _keeps_row_data.get()


def predicted_class(probabilities: Tensor) -> Tensor:
    """Return the index of the largest entry along the last axis; of equals, the first."""
    if probabilities.shape[-1] == 2:
        return (probabilities[..., 1] > probabilities[..., 0]).long()
    return probabilities.argmax(-1)


def normalised(totals: Tensor) -> Tensor:
    """Return `totals` as fractions of their sum, or zeros."""
    return totals / totals.sum() if totals.any() else totals


def output_dtype(X: Tensor) -> torch.dtype:
    """Return the dtype of a module's output: float64 for float64 input, and float32 for any other."""
    return torch.float64 if X.dtype == torch.float64 else torch.float32
