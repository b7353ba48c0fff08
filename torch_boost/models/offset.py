"""A column of the table that gradient boosting adds to its raw scores."""

from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data.rows import Input, Rows, numeric
from torch_boost.data.sparse import dense
from torch_boost.models.base import FittedModule, Model
from torch_boost.models.checks import require
from torch_boost.models.families import Family
from torch_boost.models.trees import Trees


class OffsetColumn(FittedModule):
    """Reads each row's offset."""

    column: Tensor  # [1], int64: its position, which a state_dict carries too

    def __init__(self, position: int, device: torch.device, n_unshifted: int = 0) -> None:
        """With `n_unshifted`, it shifts the first raw score, and none of that many after it."""
        super().__init__()
        self.n_unshifted = n_unshifted
        self.register_buffer("column", torch.tensor([position], device=device))

    @property
    def position(self) -> int:
        return int(self.column)

    def forward(self, X: Input) -> Tensor:
        """Return the offsets [rows, 1 or outputs], as float64."""
        offsets = dense(numeric(X), columns=self.column).detach().double()
        if not torch.compiler.is_compiling() and not offsets.isfinite().all():
            raise not_finite(X.schema.name_of(self.position) if isinstance(X, Rows) else self.position)
        return pad(offsets, (0, self.n_unshifted)) if self.n_unshifted else offsets


def n_unshifted(family: Family | None) -> int:
    """Return how many raw scores an offset column leaves alone: all but the first of a distribution's."""
    return 0 if family is None else len(family) - 1


def not_finite(name: object) -> ValueError:
    """Return the error for an offset column that has a missing or infinite cell."""
    return ValueError(
        f"The offset_column {name!r} holds NaN or infinity. Drop such rows, as those without exposure, or give them "
        "an offset, such as 0."
    )


class OffsetTrees(Model, kind="offset_trees"):
    """The raw score of trees with an offset column. It shares both with the model that they belong to."""

    foreign = True  # only a pickle holds it by itself

    def __init__(self, trees: Trees, offset: OffsetColumn) -> None:
        super().__init__()
        self.trees = trees
        self.offset = offset

    @property
    def n_outputs(self) -> int:
        return self.trees.n_outputs

    @property
    def row_width(self) -> int:
        return self.trees.row_width

    def scores(self, X: Input) -> Tensor:
        return self.trees.scores(X) + self.offset(X)

    def state(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "trees": self.trees.state(),
            "offset_column": self.offset.position,
            "n_unshifted": self.offset.n_unshifted,
        }

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        trees = Trees.from_state(state["trees"])
        return cls(trees, stored_offset(state["offset_column"], trees, state["n_unshifted"]))


def stored_offset(position: Any, trees: Trees, n_unshifted: int) -> OffsetColumn:
    """Check and rebuild the offset column of loaded `trees`."""
    n_categories = trees.splits.n_categories
    is_column = isinstance(position, int) and 0 <= position < len(n_categories)
    require(is_column and not n_categories[position], "the offset is not a numeric column")
    return OffsetColumn(position, trees.device, n_unshifted)
