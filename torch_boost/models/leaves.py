"""The leaves of a model's trees, for torch code: as numbers for an embedding, and as parameters to train.

The parameters are float64, one [leaves, outputs] for each ensemble. The leaves of a classification tree or forest are
held as logits, so that they stay probabilities. In a blend only trees are trained. A frozen member's take part if it
has the blend's classes and categories, though `estimators_` goes on listing it as it came. A hard vote, AdaBoost on
anything but stumps and trees, and a stack with trees as its final estimator pass no gradient, and are refused.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from torch_boost.data.rows import Input
from torch_boost.models.bagged import BaggedModel
from torch_boost.models.base import Model
from torch_boost.models.blend import Blend
from torch_boost.models.boosted import Boosted
from torch_boost.models.chunks import in_chunks
from torch_boost.models.combiners import as_log_probabilities
from torch_boost.models.ensemble import ModelList
from torch_boost.models.trees import Trees


class _Part(NamedTuple):
    """Some trees within a model."""

    trees: Trees
    is_boosted: bool  # if not, a classifier's leaves hold probabilities


def _parts(model: Model, is_boosted: bool = False) -> Iterator[_Part]:
    if isinstance(model, Trees):
        yield _Part(model, is_boosted)
    for submodel in model.submodels():
        yield from _parts(submodel, isinstance(model, Boosted))


def _required_parts(model: Model, caller: str, name: str) -> list[_Part]:
    parts = list(_parts(model))
    if not any(part.trees.sizes.numel() for part in parts):
        raise ValueError(f"{caller} needs a model that has trees or stumps of its own, and this {name} has none.")
    return parts


class LeafNumbers(Model, kind="leaf_numbers"):
    """Gives each row's leaf in each tree [rows, trees], as int64. The leaves are numbered through all trees."""

    foreign = True  # only a pickle holds it

    def __init__(self, parts: list[Trees]) -> None:
        super().__init__()
        self.parts: Any = nn.ModuleList(parts)

    @classmethod
    def of(cls, model: Model, name: str) -> Self:
        """Return the module for all trees in `model`, whose tensors it shares. `name` is the estimator's."""
        return cls([part.trees for part in _required_parts(model, 'as_module("leaves")', name)])

    @property
    def n_leaves(self) -> int:
        """The number of leaves in all trees, which is the size that an `nn.Embedding` needs."""
        return sum(len(trees.leaf_values) for trees in self.parts)

    @property
    def n_outputs(self) -> int:
        return sum(trees.sizes.numel() for trees in self.parts)

    def forward(self, X: Tensor) -> Tensor:
        return in_chunks(X, self.n_outputs, self._leaves)

    def _leaves(self, X: Input) -> Tensor:
        numbers = []
        n_earlier = 0
        for trees in self.parts:
            numbers.append(trees.leaves(X) + n_earlier)
            n_earlier += len(trees.leaf_values)
        return torch.cat(numbers, 1)

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, "parts": [trees.state() for trees in self.parts]}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        return cls([Trees.from_state(part) for part in state["parts"]])


def make_trainable(model: Model, is_classifier: bool, name: str) -> None:
    """Turn the leaves of `model` into parameters, in place, and freeze all else in it.

    Probabilities become logits, so that no step can make them negative or change their sum.
    """
    parts = _trainable_parts(model, "trainable=True", name)
    model.requires_grad_(False)
    for trees, is_boosted in parts:
        trees.has_logits = is_classifier and not is_boosted
        values = trees.leaf_values
        if trees.has_logits:
            values = as_log_probabilities(values)  # with a blend's floor, or one on logits would see the difference
        trees.set_leaf_values(nn.Parameter(values.clone(memory_format=torch.contiguous_format)))


def copy_leaves(module: nn.Module, model: Model, name: str) -> None:
    """Give `model`, in place, the leaves of the trainable copy of it that `module` is or holds."""
    targets = [part.trees for part in _trainable_parts(model, "with_leaves", name)]
    if not isinstance(module, nn.Module):
        raise TypeError(f"with_leaves takes a module from as_module(trainable=True), not a {type(module).__name__}.")

    sources = [part for part in module.modules() if isinstance(part, Trees) and part.is_trainable]
    if not sources:
        raise ValueError("This module has no trainable leaves. Pass one that as_module(trainable=True) returned.")
    if len(sources) != len(targets) or not all(map(_are_alike, sources, targets)):
        raise ValueError(
            f"This module's trees are not those of this {name}. Call with_leaves on the estimator that it came from."
        )

    for source, target in zip(sources, targets, strict=True):
        values = source.leaf_outputs().detach().to(target.device, copy=True)
        if not values.isfinite().all():
            raise ValueError("The module's leaves hold NaN or infinity. Train it again, at a lower learning rate.")
        target.set_leaf_values(values)


def _trainable_parts(model: Model, caller: str, name: str) -> list[_Part]:
    parts = _required_parts(model, caller, name)
    for module in model.modules():
        obstacle = _obstacle(module)
        if obstacle:
            raise ValueError(f"{caller} needs gradients to reach the leaves, but this {name} {obstacle}.")
    return parts


def _obstacle(module: nn.Module) -> str | None:
    """Say why `module` passes no gradient to the models within it, and what to do."""
    is_hard_bag = isinstance(module, BaggedModel) and module.whole_votes is not None
    if is_hard_bag or (isinstance(module, Blend) and module.hard):
        return "takes a hard vote. Fit it with voting='soft'"
    if isinstance(module, ModelList) and module.leaf_counts().any():
        return "boosts whole models, of which it reads only the predicted class. Boost stumps or trees"
    if isinstance(module, Blend) and any(isinstance(part, Trees) for part in module.combiner.modules()):
        return "has trees as its final_estimator. Use the default, linear one"
    return None


def _are_alike(first: Trees, second: Trees) -> bool:
    """Say whether two sets of trees differ only in their leaves' values."""
    others = dict(second.named_buffers())
    have_same_buffers = all(torch.equal(buffer.cpu(), others[name].cpu()) for name, buffer in first.named_buffers())
    return have_same_buffers and first.leaf_values.shape == second.leaf_values.shape
