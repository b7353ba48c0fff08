"""Members with equal votes, and the record of the rows that each one drew."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_boost.data.limits import MAX_ROWS
from torch_boost.data.rows import Input
from torch_boost.kernels.draws import draw_rows
from torch_boost.models.base import Model, keeps_row_data
from torch_boost.models.checks import require, require_tensor
from torch_boost.models.ensemble import Ensemble, divided

MAX_SAMPLING_WEIGHT = 2**24  # a row's largest sampling weight; the sum leaves the 63 random bits a margin against bias


@dataclass(frozen=True)
class Draws:
    """All that is needed to make some members' draws again. The tensors are on the CPU, and int64 by default.

    `odd_rows` and `sampling_weights` are its *row data*. They give away the rows' weights and classes, so a file has
    only their checksum, by which a later fit on the same rows can supply them again.
    """

    seeds: Tensor  # [members]
    features: Tensor  # [members, features that it may use]
    size: int  # the rows that each member draws
    with_replacement: bool
    n_rows: int
    odd_rows: Tensor | None  # [2, rows that the table did not hold exactly once]: the row, and its copies
    sampling_weights: Tensor | None = None  # [rows], int32: of each copy of a row; None if all are equal
    checksum: int | None = None  # of the rows, where it is known
    row_data_checksum: int | None = None  # only in place of row data that was left out

    @property
    def is_complete(self) -> bool:
        """Whether the draws can be made again."""
        return self.odd_rows is not None

    def is_known_for(self, checksum: int | None) -> bool:
        """Say whether it is known which rows the members drew of the table with this checksum."""
        return self.is_complete and self.checksum in (None, checksum)

    def without_row_data(self) -> "Draws":
        """Return the record as a file has it. Where all rows were alike, that is all of it."""
        if self.odd_rows is None or (self.sampling_weights is None and not self.odd_rows.numel()):
            return self
        checksum = zlib.crc32(self.odd_rows.numpy().tobytes())
        if self.sampling_weights is not None:
            checksum = zlib.crc32(self.sampling_weights.numpy().tobytes(), checksum)
        return replace(self, odd_rows=None, sampling_weights=None, row_data_checksum=checksum)

    def completed_by(self, other: "Draws") -> "Draws":
        """Return the record with the row data of `other`, if that is what it lacks."""
        if self.is_complete or self.n_rows != other.n_rows:
            return self
        if self.row_data_checksum != other.without_row_data().row_data_checksum:
            return self
        return replace(self, odd_rows=other.odd_rows, sampling_weights=other.sampling_weights, row_data_checksum=None)

    def counts(self, members: slice, device: torch.device) -> Tensor:
        """Return how often these members drew each row [members, rows]."""
        assert self.odd_rows is not None, "the row data was left out"
        odd_rows, odd_copies = self.odd_rows.to(device)
        copies = odd_copies.new_ones(self.n_rows).index_copy_(0, odd_rows, odd_copies)
        sampling_weights = None if self.sampling_weights is None else self.sampling_weights.to(device)
        return draw_rows(copies, self.size, self.seeds[members].to(device), self.with_replacement, sampling_weights)

    def first(self, n_members: int) -> "Draws":
        """Return the draws of the earliest members."""
        return replace(self, seeds=self.seeds[:n_members], features=self.features[:n_members])

    def state(self) -> dict[str, Any]:
        """Return the fields. The format's key for the sampling weights is "chances"."""
        state = dict(vars(self if keeps_row_data() else self.without_row_data()))
        state["chances"] = state.pop("sampling_weights")
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Draws":
        """Check and rebuild a record from its fields."""
        fields = dict(state)
        fields["sampling_weights"] = fields.pop("chances", None)
        draws = cls(**fields)
        draws._validate()
        return draws

    def _validate(self) -> None:
        require_tensor(self.seeds, "seeds", torch.int64, None)
        require_tensor(self.features, "features", torch.int64, len(self.seeds), None)
        require(0 < self.size <= MAX_ROWS and 0 < self.n_rows <= MAX_ROWS, "a draw's size is out of range")
        if self.odd_rows is None:
            has_only_checksum = isinstance(self.row_data_checksum, int) and self.sampling_weights is None
            require(has_only_checksum, "a draw's rows are incomplete")
            return

        require_tensor(self.odd_rows, "odd_rows", torch.int64, 2, None)
        rows, copies = self.odd_rows
        require((rows >= 0).all() and (rows < self.n_rows).all(), "a drawn row is out of range")
        require((copies >= 0).all() and (copies <= MAX_ROWS).all(), "a row's copies are out of range")
        require(len(rows.unique()) == len(rows) and len(rows) - copies.sum() < self.n_rows, "a draw has no rows")

        if self.sampling_weights is not None:
            require_tensor(self.sampling_weights, "chances", torch.int32, self.n_rows)
            drawable = (self.sampling_weights > 0).index_fill(0, rows[copies == 0], False)
            in_range = 0 <= self.sampling_weights.min() <= self.sampling_weights.max() <= MAX_SAMPLING_WEIGHT
            require(drawable.any() and in_range, "a sampling weight is out of range")


class BaggedModel(Model, kind="bagged"):
    """The mean of the members' outputs or, under a hard vote, the fraction of them that predicts each class."""

    def __init__(self, members: Ensemble, hard: bool, draws: Sequence[Draws]) -> None:
        super().__init__()
        self.members = members
        self.draws = list(draws)
        self.whole_votes = members.hardened() if hard else None

    @property
    def ensemble(self) -> Ensemble:
        """The members, as they vote."""
        return self.members if self.whole_votes is None else self.whole_votes

    @property
    def n_outputs(self) -> int:
        return self.members.n_outputs

    def scores(self, X: Input) -> Tensor:
        n_members = self.members.shape[0]
        total = self.ensemble.scores(X)
        if not torch.compiler.is_compiling() and total.isinf().any():  # the sum overflowed, but the mean may not
            return sum((outputs / n_members for outputs in self.ensemble.round_outputs(X)), torch.zeros_like(total))
        return divided(total, n_members)

    @property
    def n_stages(self) -> int:
        return self.members.shape[0]

    def stages(self, X: Input) -> Iterator[Tensor]:
        return self.ensemble.running_means(X)

    def out_of_bag(self, X: Input, checksum: int | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield, after each member, the summed votes [rows, outputs] of those that left a row out, and their number.

        `X` is the training table, with this `checksum`. A member has no vote if it is unknown which of these rows it
        saw. The two tensors are updated in place.
        """
        total = torch.zeros((len(X), self.n_outputs), dtype=torch.float64, device=self.device)
        n_voters = total.new_zeros(len(X), dtype=torch.int64)
        votes_by_member = self.ensemble.round_outputs(X)
        for draws in self.draws:
            for member in range(len(draws.seeds)):
                votes = next(votes_by_member)
                if draws.is_known_for(checksum):
                    left_out = draws.counts(slice(member, member + 1), self.device)[0] == 0
                    total += votes * left_out[:, None]
                    n_voters += left_out
                yield total, n_voters

    def first(self, n_stages: int) -> "BaggedModel":
        return BaggedModel(self.ensemble.part(0, n_stages), hard=False, draws=())

    def uniform_members(self) -> Ensemble:
        return self.ensemble

    def additive_terms(self) -> Ensemble | None:
        trees = self.ensemble.additive_terms()
        if trees is None:
            return None
        return trees.with_leaf_values(trees.leaf_values * (1 / self.n_stages))

    def offset_weights(self) -> dict[int, Tensor]:
        return {position: total / self.n_stages for position, total in self.ensemble.offset_weights().items()}

    def importances(self) -> Tensor | None:
        return self.members.importances()

    def submodels(self) -> list[Model]:
        return [self.members]

    def state(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "members": self.members.state(),
            "hard": self.whole_votes is not None,
            "draws": [draws.state() for draws in self.draws],
        }

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "BaggedModel":
        members = Ensemble.from_state(state["members"])
        draws = [Draws.from_state(part) for part in state["draws"]]
        n_members = sum(len(part.seeds) for part in draws)
        require(n_members and members.shape[0] == n_members, "members and draws differ in number")
        require(members.shape[1] in (1, members.n_outputs), "a member has several outputs for one target")
        return cls(members, bool(state["hard"]), draws)
