"""Training default networks as one batch, each stopped early on its own held-out rows."""

import math
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.optim.adamw import adamw

from torch_boost.learners.deadlines import has_passed
from torch_boost.learners.nested_stopping import NestedStopping
from torch_boost.learners.net import row_losses
from torch_boost.learners.table_net.encoding import EncodedTable
from torch_boost.learners.table_net.stack import HIDDEN_UNITS, DropoutMasks, NetworkStack
from torch_boost.models.table_encoder import Encoded
from torch_boost.models.table_net import TableNetwork

GATHERED_CELLS = 2**20  # of the inputs or hidden units of the rows that are prepared or scored at once
BETAS = (0.9, 0.99)
AVERAGED_FRACTION = 0.1  # of the steps so far, over which the running mean of the weights reaches back
PATIENCE_FRACTION = 0.4  # of the epochs
MIN_PATIENCE_STEPS = 100


class Schedule(NamedTuple):
    """The members that are trained together share it."""

    epochs: int
    steps_per_epoch: int
    batch_size: int
    lr: float
    weight_decay: float
    dropout: float

    def lr_at(self, step: int) -> float:
        """The rate falls to zero over the second half."""
        return self.lr * min(1.0, 2 * (1 - step / (self.epochs * self.steps_per_epoch)))

    @property
    def patience(self) -> int:
        """The epochs without a better held-out loss after which a member stops."""
        return math.ceil(max(PATIENCE_FRACTION * self.epochs, MIN_PATIENCE_STEPS / self.steps_per_epoch))


class Examples(NamedTuple):
    """Rows of the table, with their targets and weights. All three have one shape."""

    rows: Tensor
    y: Tensor  # int64 class indices, or float32 standardised targets
    weights: Tensor  # float32, with the mean 1


class Member(NamedTuple):
    seed: int
    training: Examples  # each row as often as it was drawn
    held_out: Examples  # may be empty
    start_scores: Tensor  # [outputs]: the best constant
    nested: NestedStopping | None  # where the held-out rows need predictions too; it is given every epoch


class Trainer:
    """AdamW on a `NetworkStack`. A member's draws depend on its seed alone, so the batch changes only the rounding."""

    def __init__(self, table: EncodedTable, members: Sequence[Member], schedule: Schedule) -> None:
        self._table = table
        self._members = members
        self._schedule = schedule
        self._generators = [torch.Generator().manual_seed(member.seed) for member in members]
        start_scores = torch.stack([member.start_scores for member in members])
        codes = [table.member_codes(member.training.rows) for member in members]
        self._stack = NetworkStack(table.encoder, codes, start_scores, self._generators)
        self._masks = DropoutMasks(schedule.dropout, schedule.batch_size, self._generators, start_scores.device)

        self._parameters = self._stack.initial_parameters()
        self._averaged = self._parameters.clone()
        self._moments = [torch.zeros_like(self._averaged) for _ in range(2)]
        self._adam_step = self._averaged.new_zeros(())
        self._n_steps = 0

        by_field = zip(*(member.held_out for member in members), strict=True)
        self._held_out = Examples(*(pad_sequence(list(tensors), batch_first=True) for tensors in by_field))

    def run(self, deadline: float | None) -> Generator[None, None, list[tuple[TableNetwork, int]]]:
        """Train, and pause between epochs. Return each member's best network, and its epoch."""
        best = self._averaged.clone()
        best_losses = [math.inf] * len(best)
        best_epochs = [0] * len(best)
        running = list(range(len(best)))

        for epoch in range(1, self._schedule.epochs + 1):
            if epoch > 1:
                yield
            with torch.no_grad(), torch.autocast(best.device.type, enabled=False):
                is_in_time = self._train_epoch(deadline)
                losses = self._score_held_out(running)

            for member in running:
                if losses[member] <= best_losses[member]:  # a tie is a member without held-out rows; NaN never wins
                    best[member] = self._averaged[member]
                    best_losses[member] = losses[member]
                    best_epochs[member] = epoch
            running = [member for member in running if epoch - best_epochs[member] < self._schedule.patience]
            if not (running and is_in_time):
                break

        if not (all(best_epochs) and best.isfinite().all()):
            raise ValueError("Training diverged: a parameter is not finite. Lower lr or weight_decay.")
        return list(zip(self._stack.networks(best), best_epochs, strict=True))

    def _train_epoch(self, deadline: float | None) -> bool:
        """Take an epoch's steps, and return False if the `deadline` has cut them short."""
        for inputs, y, weights in self._minibatches():
            self._step(inputs, y, weights)
            if has_passed(deadline):
                return False
        return True

    def _minibatches(self) -> Iterator[tuple[Encoded, Tensor, Tensor]]:
        """Yield each step's inputs, and its targets and weights [members, rows]."""
        shape = (self._schedule.steps_per_epoch, self._schedule.batch_size)
        by_member = zip(self._members, self._generators, strict=True)
        drawn = [_shuffled(member.training, shape, generator) for member, generator in by_member]
        epoch = Examples(*(torch.stack(tensors, 1) for tensors in zip(*drawn, strict=True)))  # [steps, members, rows]

        steps_at_once = max(1, GATHERED_CELLS // (epoch.rows[0].numel() * self._table.width))
        for rows, y, weights in zip(*(tensor.split(steps_at_once) for tensor in epoch), strict=True):
            inputs = map(Encoded, *self._table[rows])
            yield from zip(inputs, y, weights / self._schedule.batch_size, strict=True)

    def _step(self, inputs: Encoded, y: Tensor, weights: Tensor) -> None:
        masks = self._masks.draw() if self._schedule.dropout else []
        gradient = self._stack.gradient(self._parameters, inputs, masks, partial(loss_slopes, y=y, weights=weights))

        # The function, since an Optimizer's first use imports the compiler, which takes as long as a small fit.
        adamw(
            params=[self._parameters],
            grads=[gradient],
            exp_avgs=self._moments[:1],
            exp_avg_sqs=self._moments[1:],
            max_exp_avg_sqs=[],
            state_steps=[self._adam_step],
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=self._schedule.lr_at(self._n_steps),
            weight_decay=self._schedule.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        self._n_steps += 1
        self._averaged.lerp_(self._parameters, 1 / (1 + AVERAGED_FRACTION * self._n_steps))

    def _score_held_out(self, running: list[int]) -> list[float]:
        """Return each member's summed loss under its averaged weights."""
        held_out = self._held_out
        if not held_out.rows.numel():
            return [0.0] * len(self._members)

        rows_at_once = max(1, GATHERED_CELLS // (len(self._members) * (self._table.width + 2 * sum(HIDDEN_UNITS))))
        parts = held_out.rows.split(rows_at_once, 1)
        outputs = torch.cat([self._stack.outputs(self._averaged, self._table[rows]) for rows in parts], 2)
        losses = row_losses(outputs, held_out.y).double() * held_out.weights

        for number in running:
            member = self._members[number]
            if member.nested is not None:
                n_rows = len(member.held_out.rows)  # the rest is padding
                member.nested.add(outputs[number, :, :n_rows].T[None], losses[None, number, :n_rows])
        return losses.sum(1).tolist()


def loss_slopes(outputs: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """Return the derivative of the weighted sum of `row_losses` by the `outputs`."""
    y = y[:, None]
    if y.is_floating_point():
        slopes = 2 * (outputs - y)
    elif outputs.shape[1] == 1:
        slopes = outputs.sigmoid() - y
    else:
        classes = torch.arange(outputs.shape[1], device=y.device)[:, None]
        slopes = outputs.softmax(1) - (y == classes).float()
    return slopes.mul_(weights[:, None])


def _shuffled(examples: Examples, shape: tuple[int, int], generator: torch.Generator) -> Examples:
    """Fill `shape` with the examples in a random order, and again in another if they do not suffice."""
    n_examples = len(examples.rows)
    n_wanted = math.prod(shape)
    n_passes = math.ceil(n_wanted / n_examples)
    orders = [torch.randperm(n_examples, generator=generator, device="cpu") for _ in range(n_passes)]
    order = torch.cat(orders)[:n_wanted].to(examples.rows.device)
    return Examples(*(tensor.index_select(0, order).view(shape) for tensor in examples))
