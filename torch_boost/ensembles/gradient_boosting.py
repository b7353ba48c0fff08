"""Gradient boosting: each round grows a tree per output on the loss's derivatives, and takes its Newton steps."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torch_boost.data import ragged
from torch_boost.data.targets import row_offsets
from torch_boost.ensembles.constraints import interaction_groups, made_monotone, monotone_signs
from torch_boost.ensembles.driver import BoostingParams
from torch_boost.ensembles.losses import Loss
from torch_boost.ensembles.objective import Leaves, Objective
from torch_boost.ensembles.validation import ValidationSet
from torch_boost.kernels.cpu.runtime.threads import serial_torch
from torch_boost.kernels.hashing import Stream, child_seeds, hashed
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.trees import TreeArrays
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_positive
from torch_boost.learners.data import Data
from torch_boost.learners.tree import TreeLearner, trimmed
from torch_boost.models.boosted import Boosted, GradientBoosted
from torch_boost.models.history import GradientHistory

MOST_HALVINGS = 60
NOISE_GAIN = 0.64  # 2 / pi: what the best set gains by chance for each category, in variances of a gradient
FULL_SMOOTHING = 10.0


@dataclass(frozen=True)
class GradientParams(BoostingParams):
    """`variant`, `quantile` and `tweedie_power` describe the loss, as the model records it."""

    learner: TreeLearner
    loss: Loss
    quantile: float | list[float] | None
    tweedie_power: float | None
    subsample: float
    monotonic_cst: Any
    interaction_cst: Any

    def __post_init__(self) -> None:
        check_positive("subsample", self.subsample, 1)
        super().__post_init__()

    def start(self, data: Data, batch: Batch, earlier: GradientHistory | None) -> "GradientBoosting":
        monotone = monotone_signs(self.monotonic_cst, data.schema, batch.n_classes)
        interactions = interaction_groups(self.interaction_cst, data.schema)
        learner = replace(self.learner, monotone=monotone, interactions=interactions)
        return GradientBoosting(replace(self, learner=learner), data, batch, earlier)

    def check_validation(self, held_out: ValidationSet, batch: Batch) -> None:
        try:
            self.loss.check_targets(held_out.y)
            if held_out.offset is not None:
                n_outputs = self.loss.n_outputs(batch.n_classes, batch.n_targets)
                checked_offset(held_out.offset, len(held_out.y), n_outputs, batch.n_classes)
        except ValueError as error:
            raise ValueError(f"In the validation rows: {error}") from error
        if held_out.offset is None and batch.offset is not None:
            warnings.warn(
                "The training rows have an offset, but the validation rows are scored without one. Pass offset_val "
                "beside X_val, or eval_set=(X, y, sample_weight, offset). An offset of 0 silences this.",
                stacklevel=2,
            )

    def validation_error(self, model: Boosted, raw: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        """A label that training did not see has no loss that a round could change, and is left out."""
        if not y.is_floating_point():
            y, weights = y.clamp(min=0), weights * (y >= 0)
        raw = model.link(raw) if isinstance(self.quantile, list) else raw
        raw, y, weights = (part.reshape(len(y), -1).T[None] for part in (raw, y, weights))
        losses = self.loss.adapted(raw, y, weights).losses(raw, y).mean(1, keepdim=True)
        return (losses * weights).where(weights > 0, 0.0).sum() / weights.sum().clamp(min=1e-300)

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return self.loss.n_outputs(n_classes, 1) * (32 * data.n_rows + self.learner.member_bytes(data, 0))


def checked_offset(offset: Any, n_rows: int, n_outputs: int, n_classes: int) -> Tensor:
    """Return a user's offset as [rows, 1 or outputs], on the CPU."""
    offsets = torch.from_numpy(row_offsets(offset, n_rows, n_outputs))
    if n_classes > 2 and offsets.shape[1] == 1 and offsets.any():
        raise ValueError(
            f"offset has one column, but a shift of all {n_classes} classes' logits changes no probability. Give it a "
            "column for each class."
        )
    return offsets


class _Round(NamedTuple):
    trees: list[TreeArrays]  # for each member and output in turn, without their rows
    steps: Tensor  # [members * outputs, most nodes]: what each leaf adds
    losses: Tensor  # [members]


class GradientBoosting:
    """A `Variant`. The history's members are the outputs of each of the batch's members in turn."""

    def __init__(self, params: GradientParams, data: Data, batch: Batch, earlier: GradientHistory | None) -> None:
        self._params, self._data, self._batch, self._round = params, data, batch, len(earlier or ())
        with serial_torch():  # whose sums do not depend on the threads
            self._objective = objective = Objective(params.loss, data, batch)
            self._baseline = None
            if earlier:
                objective.restart(data.of_all_rows(earlier.ensemble.to(data.device).on(data.rows)).T)
            else:
                self._baseline = objective.baseline()
                objective.restart(self._baseline[..., None])
            objective.advance([])
        self._n_outputs = objective.n_outputs
        self._trees = batch.take(torch.arange(len(batch), device="cpu").repeat_interleave(self._n_outputs))
        self.running = torch.ones(len(self._trees), dtype=torch.bool, device=data.device)

    def fit_round(self) -> _Round:
        objective = self._objective
        with serial_torch():
            sample, hessians = self._draw(), objective.hessians.flatten(0, 1)
            trees = self._params.learner.grow_padded(self._data, sample, hessians, self._group_cost())
            leaves = self._leaves(trees, sample.counts)
            steps = self._halved(self._steps(trees, leaves), trees, leaves)
            if self._baseline is not None:  # it joins the first leaves, so that the model is a plain sum of trees
                steps, self._baseline = steps + self._baseline.view(-1, 1), None
                objective.restart(0.0)
            losses = objective.advance(list(zip(steps, leaves.of_rows, strict=True)))
        self._round += 1
        return _Round([tree._replace(node_of_row=tree.node_of_row.new_empty(0)) for tree in trees], steps, losses)

    def _draw(self) -> Batch:
        """Return this round's trees as a batch. Its draws depend only on the seed, the round and the row."""
        batch, trees, n_outputs = self._batch, self._trees, self._n_outputs
        trees = replace(trees, y=self._objective.gradients.flatten(0, 1))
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
        smoothing, gradients = self._params.learner.category_smoothing, self._objective.gradients.flatten(0, 1)
        if not smoothing or all(found is None for found in self._data.schema.categories):
            return None
        variance = torch.linalg.vector_norm(gradients, dim=1).square() / self._objective.hessians.flatten(0, 1).sum(1)
        return NOISE_GAIN * min(1.0, smoothing / FULL_SMOOTHING) * variance

    def _leaves(self, trees: list[TreeArrays], counts: Tensor) -> Leaves:
        data, weights = self._data, self._objective.weights
        if self._params.subsample == 1:
            return Leaves([tree.node_of_row for tree in trees], weights)
        nodes = data.of_all_rows(self._params.learner.model(data, trimmed(data, trees)).nodes(data.rows.values))
        return Leaves(list(nodes.T), weights * (counts[:: self._n_outputs, None] > 0))

    def _steps(self, trees: list[TreeArrays], leaves: Leaves) -> Tensor:
        """Return what each leaf would add [trees, nodes]: the rate times its Newton step, or its step of least loss."""
        objective, longest = self._objective, self._objective.loss.longest_step
        steps = pad_sequence([tree.value[:, 0] * (tree.where[:, FEATURE] < 0) for tree in trees], batch_first=True)
        if objective.refitted is not None:
            best = made_monotone(objective.best_steps(steps.shape[1], leaves), trees, self._params.learner.monotone)
            steps = best.where(objective.refitted.view(-1, 1), steps)
        return steps.mul_(float(self._params.learning_rate)).clamp_(-longest, longest)

    def _halved(self, steps: Tensor, trees: list[TreeArrays], leaves: Leaves) -> Tensor:
        """Halve each step for as long as its rows' loss would rise, if it is large or its whole tree's would."""
        objective, loss, before = self._objective, self._objective.loss, None
        large_step = loss.large_step if self._params.learning_rate <= 1 else 0.0
        for _ in range(MOST_HALVINGS if loss.is_foreign or large_step < torch.inf else 0):
            large = steps.abs() > large_step
            if not (loss.is_foreign or large.any()):
                break
            before = objective.leaf_losses(steps * 0, leaves) if before is None else before
            excess = objective.leaf_losses(steps, leaves) - (before + 1e-12 * before.abs())
            rises = ~(excess <= 0) & (large | ~(excess.sum(1, keepdim=True) <= 0))  # NaN counts as a rise
            if not rises.any():
                break
            steps = made_monotone(steps.where(~rises, steps / 2), trees, self._params.learner.monotone)
        return steps

    def history(self, rounds: list[_Round], earlier: GradientHistory | None) -> GradientHistory:
        trees, learner = trimmed(self._data, [tree for own in rounds for tree in own.trees]), self._params.learner
        model = learner.model(self._data, trees, len(self.running))
        padded = (step for own in rounds for step in own.steps)
        steps = [step[: len(tree.where)] for tree, step in zip(trees, padded, strict=True)]
        weight, value = (torch.cat([getattr(tree, name) for tree in trees]).cpu() for name in ("weight", "value"))
        sizes, roots = model.sizes.flatten().cpu(), value[:, 0] * (weight + learner.l2_regularization).sqrt()
        losses = torch.stack([own.losses for own in rounds]).repeat_interleave(self._n_outputs, 1).cpu()
        model = model.with_leaf_values(torch.cat(steps)[~model.is_split, None])
        strengths = _roots_of_gains(roots, model.is_split.cpu(), sizes).view(model.shape)
        return GradientHistory(model, strengths, losses.nan_to_num())

    def model(self, history: GradientHistory, member: int, stop_reason: str) -> GradientBoosted:
        params, n_classes = self._params, self._batch.n_classes
        return GradientBoosted(history, params.variant, stop_reason, n_classes, params.quantile, params.tweedie_power)


def _roots_of_gains(roots: Tensor, is_split: Tensor, sizes: Tensor) -> Tensor:
    """Return the root of each tree's gain, its leaves' scores less its root's, given the roots of all nodes' scores."""
    tree, unit = torch.repeat_interleave(2 * sizes + 1), roots.abs().max()
    scores = (roots / unit).nan_to_num().square()
    gains = scores.new_zeros(len(sizes)).index_add_(0, tree, scores * ~is_split)
    return (gains - scores[ragged.starts(2 * sizes + 1)]).clamp(min=0).sqrt() * unit
