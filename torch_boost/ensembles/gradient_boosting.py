"""Gradient boosting: each round grows a tree per output on the loss's derivatives, and takes its Newton steps."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torch_boost.data import ragged
from torch_boost.data.limits import check_memory
from torch_boost.ensembles.driver import BoostingParams
from torch_boost.ensembles.losses import CLASS_LOSSES, VALUE_LOSSES, Loss
from torch_boost.kernels.cpu.gradients import Chunk, differentiate
from torch_boost.kernels.cpu.threads import serial_torch
from torch_boost.kernels.hashing import Stream, child_seeds, hashed
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.trees import TreeArrays
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_choice, check_positive
from torch_boost.learners.data import Data
from torch_boost.learners.tree import TreeLearner
from torch_boost.models.boosted import Boosted, GradientBoosted
from torch_boost.models.history import GradientHistory

LEAST_HESSIAN = 1e-16  # of a row of weight 1
MOST_HALVINGS = 60
LARGEST_TARGET = 1e150  # whose square is still a float
NOISE_GAIN = 0.64  # 2 / pi: what the best set gains by chance for each category, in variances of a gradient
FULL_SMOOTHING = 10.0


@dataclass(frozen=True)
class GradientParams(BoostingParams):
    learner: TreeLearner
    regression: bool
    subsample: float

    def __post_init__(self) -> None:
        check_choice("loss", self.variant, VALUE_LOSSES if self.regression else CLASS_LOSSES)
        check_positive("subsample", self.subsample, 1)
        super().__post_init__()

    def loss(self, n_classes: int) -> Loss:
        return (VALUE_LOSSES | CLASS_LOSSES)[self.variant](n_classes)

    def start(self, data: Data, batch: Batch, earlier: GradientHistory | None) -> "GradientBoosting":
        return GradientBoosting(self, data, batch, earlier)

    def validation_error(self, model: Boosted, raw: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        """A label that training did not see has no loss that a round could change, and is left out."""
        known = y.isfinite() if self.regression else y >= 0
        losses = self.loss(0 if self.regression else model.n_outputs).derivatives(raw.T[None], (y * known)[None]).losses
        return (losses[0] * weights * known).sum() / (weights * known).sum().clamp(min=1e-300)

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return self.loss(n_classes).n_outputs * (32 * data.n_rows + self.learner.member_bytes(data, 0))


class _Round(NamedTuple):
    trees: list[TreeArrays]  # for each member and output in turn, without their rows
    steps: Tensor  # [members * outputs, most nodes]: what each leaf adds
    losses: Tensor  # [members]


class GradientBoosting:
    """A `Variant`. The history's members are the outputs of each of the batch's members in turn."""

    def __init__(self, params: GradientParams, data: Data, batch: Batch, earlier: GradientHistory | None) -> None:
        self._params, self._data, self._batch, self._round = params, data, batch, len(earlier or ())
        self._loss = loss = params.loss(batch.n_classes)
        shape = (len(batch), loss.n_outputs, data.n_rows)
        check_memory(f"Boosting {loss.n_outputs:,} scores of each row", 32 * torch.Size(shape).numel(), data.device)
        self._y = batch.y.where(batch.counts > 0, 0) if params.regression else batch.y
        if params.regression and (largest := float(self._y.abs().max())) > LARGEST_TARGET:
            raise ValueError(f"y holds {largest:g}, whose loss would overflow. Scale it to at most {LARGEST_TARGET:g}.")
        self._trees = batch.take(torch.arange(len(batch), device="cpu").repeat_interleave(loss.n_outputs))
        self.running = torch.ones(len(self._trees), dtype=torch.bool, device=data.device)

        with serial_torch():  # whose sums do not depend on the threads
            masses, self._n_rows = batch.masses(), batch.counts.sum(1)
            shares = masses.div_(masses.sum(1, keepdim=True))
            self._baseline = None if earlier else loss.baseline(self._y, shares)
        alike = batch.weights is None and bool((batch.counts == 1).all())
        self._weights = None if alike else shares.mul_(self._n_rows[:, None])  # with a mean of 1
        self._raw, self._gradients, self._hessians = (shares.new_empty(shape) for _ in range(3))
        if earlier:
            self._raw[:] = data.of_all_rows(earlier.ensemble.to(data.device).on(data.rows)).T
        elif self._baseline is not None:
            self._raw[:] = self._baseline[..., None]
        self._kernel = loss.kernel if data.backend(2).name == "numba" else None
        self._advance([])

    def fit_round(self) -> _Round:
        with serial_torch():
            sample = self._draw()
            trees = self._params.learner.grow(self._data, sample, self._hessians.flatten(0, 1), self._group_cost())
            leaves = self._leaves(trees)
            steps = self._steps(trees, leaves, sample.counts)
            if self._baseline is not None:  # it joins the first leaves, so that the model is a plain sum of trees
                steps, self._baseline = steps + self._baseline.view(-1, 1), None
                self._raw.zero_()
            losses = self._advance(list(zip(steps, leaves, strict=True))) / self._n_rows
        self._round += 1
        return _Round([tree._replace(node_of_row=tree.node_of_row.new_empty(0)) for tree in trees], steps, losses)

    def _advance(self, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Take any `steps`, a tree's values and rows' leaves. Write the derivatives; return the loss [members]."""
        if self._kernel:
            weights = self._raw[:, 0, :0] if self._weights is None else self._weights
            parts = (part.numpy() for part in (self._raw, self._y, weights, self._gradients, self._hessians))
            members = [Chunk._make((*own, LEAST_HESSIAN, 0, 0)) for own in zip(*parts, strict=True)]
            chunks, arrays = self._data.chunks(self._loss.n_outputs), [(a.numpy(), b.numpy()) for a, b in steps]
            return torch.from_numpy(differentiate(self._kernel, members, chunks, arrays))

        def on_chunk(rows: slice) -> Tensor:
            for raw, (values, leaves) in zip(self._raw.flatten(0, 1), steps, strict=False):
                raw[rows].add_(values.index_select(0, leaves[rows]))
            return self._differentiate(rows)

        return torch.stack(self._data.by_chunks(on_chunk, self._loss.n_outputs)).sum(0)

    def _differentiate(self, rows: slice) -> Tensor:
        losses, gradients, hessians = self._loss.derivatives(self._raw[..., rows], self._y[:, rows])
        if self._weights is not None:
            weights = self._weights[:, rows]
            torch.mul(gradients, weights[:, None], out=self._gradients[..., rows])
            torch.mul(hessians.clamp_(min=LEAST_HESSIAN), weights[:, None], out=self._hessians[..., rows])
            return losses.mul_(weights).sum(1)
        self._gradients[..., rows] = gradients
        torch.clamp(hessians, min=LEAST_HESSIAN, out=self._hessians[..., rows])
        return losses.sum(1)

    def _draw(self) -> Batch:
        """Return this round's trees as a batch. Its draws depend only on the seed, the round and the row."""
        batch, trees, n_outputs = self._batch, self._trees, self._loss.n_outputs
        trees = replace(trees, y=self._gradients.flatten(0, 1))
        if self._params.subsample == 1 and self._params.learner.max_features is None:
            return trees
        seeds = child_seeds(batch.seeds, Stream.ROUNDS, self._round)[:, None]
        outputs = torch.arange(n_outputs, device=seeds.device)
        trees = replace(trees, seeds=child_seeds(seeds, Stream.MEMBERS, outputs).flatten())
        if self._params.subsample == 1:
            return trees
        keys, places, counts = hashed(seeds, Stream.ROWS), (batch.counts > 0).cumsum(1), batch.counts.clone()
        below = int(self._params.subsample * 2.0**63)
        self._data.by_chunks(lambda rows: counts[:, rows].mul_(hashed(keys, places[:, rows]) < below))
        counts = counts.where(counts.any(1, keepdim=True), batch.counts)  # a tree needs a row
        return replace(trees, counts=counts[:, None].expand(-1, n_outputs, -1).flatten(0, 1))

    def _group_cost(self) -> Tensor | None:
        """Return what each tree takes off the gain of a set, for each category: what noise alone would gain."""
        smoothing, gradients = self._params.learner.category_smoothing, self._gradients.flatten(0, 1)
        if not smoothing or all(found is None for found in self._data.schema.categories):
            return None
        variance = torch.linalg.vector_norm(gradients, dim=1).square() / self._hessians.flatten(0, 1).sum(1)
        return NOISE_GAIN * min(1.0, smoothing / FULL_SMOOTHING) * variance

    def _leaves(self, trees: list[TreeArrays]) -> list[Tensor]:
        """Return the node that each row ends in, for each tree."""
        if self._params.subsample == 1:
            return [tree.node_of_row for tree in trees]
        return list(self._data.of_all_rows(self._params.learner.model(self._data, trees).nodes(self._data.rows)).T)

    def _steps(self, trees: list[TreeArrays], leaves: list[Tensor], counts: Tensor) -> Tensor:
        """Return the leaves' steps. A large one is halved for as long as its rows' loss would rise."""
        rate, loss = float(self._params.learning_rate), self._loss
        steps = pad_sequence([tree.value[:, 0] * (tree.where[:, FEATURE] < 0) for tree in trees], batch_first=True)
        steps = steps.mul_(rate).clamp_(-loss.longest_step, loss.longest_step)
        large_step, before = loss.large_step if rate <= 1 else 0.0, None
        for _ in range(MOST_HALVINGS):
            if not (large := steps.abs() > large_step).any():
                break
            before = self._leaf_losses(steps * 0, leaves, counts) if before is None else before
            rises = large & ~(self._leaf_losses(steps, leaves, counts) <= before + 1e-12 * before.abs())
            if not rises.any():
                break
            steps = steps.where(~rises, steps / 2)
        return steps

    def _leaf_losses(self, steps: Tensor, leaves: list[Tensor], counts: Tensor) -> Tensor:
        """Return the loss of each leaf's drawn rows, if all of a member's outputs took their `steps`."""

        def add_up(rows: slice) -> Tensor:
            own, raw = torch.stack([leaf[rows] for leaf in leaves]).long(), self._raw[..., rows]
            losses = self._loss.derivatives(raw + steps.gather(1, own).view_as(raw), self._y[:, rows]).losses
            losses = losses if self._weights is None else losses * self._weights[:, rows]
            losses = losses[:, None].expand_as(raw).flatten(0, 1).where(counts[:, rows] > 0, 0.0)
            return torch.zeros_like(steps).scatter_add_(1, own, losses)

        return torch.stack(self._data.by_chunks(add_up, self._loss.n_outputs)).sum(0)

    def history(self, rounds: list[_Round], earlier: GradientHistory | None) -> GradientHistory:
        trees, learner = [tree for own in rounds for tree in own.trees], self._params.learner
        model = learner.model(self._data, trees, len(self.running))
        steps = [step[: len(tree.where)] for own in rounds for tree, step in zip(own.trees, own.steps, strict=True)]
        weight, value = (torch.cat([getattr(tree, name) for tree in trees]).cpu() for name in ("weight", "value"))
        sizes, roots = model.sizes.flatten().cpu(), value[:, 0] * (weight + learner.l2_regularization).sqrt()
        losses = torch.stack([own.losses for own in rounds]).repeat_interleave(self._loss.n_outputs, 1).cpu()
        model = model.with_leaf_values(torch.cat(steps)[~model.is_split, None])
        strengths = _roots_of_gains(roots, model.is_split.cpu(), sizes).view(model.shape)
        return GradientHistory(model, strengths, losses.nan_to_num())

    def model(self, history: GradientHistory, member: int, stop_reason: str) -> GradientBoosted:
        return GradientBoosted(history, self._params.variant, stop_reason, self._batch.n_classes)


def _roots_of_gains(roots: Tensor, is_split: Tensor, sizes: Tensor) -> Tensor:
    """Return the root of each tree's gain, its leaves' scores less its root's, given the roots of all nodes' scores."""
    tree, unit = torch.repeat_interleave(2 * sizes + 1), roots.abs().max()
    scores = (roots / unit).nan_to_num().square()
    gains = scores.new_zeros(len(sizes)).index_add_(0, tree, scores * ~is_split)
    return (gains - scores[ragged.starts(2 * sizes + 1)]).clamp(min=0).sqrt() * unit
