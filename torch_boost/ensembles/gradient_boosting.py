"""Gradient boosting: each round grows a tree per output on the loss's derivatives, and takes its Newton steps."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.targets import row_offsets
from torch_boost.ensembles.constraints import interaction_groups, made_monotone, monotone_signs
from torch_boost.ensembles.driver import BoostingParams
from torch_boost.ensembles.losses import Loss
from torch_boost.ensembles.objective import Leaves, Objective
from torch_boost.ensembles.sampling import RoundSampler
from torch_boost.ensembles.validation import ValidationSet
from torch_boost.kernels.cpu.runtime.threads import serial_torch
from torch_boost.kernels.interface import FEATURE, Array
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
_NO_ROWS = torch.empty(0, dtype=torch.int32, device="cpu")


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

    def validation_errors(self, model: Boosted, raw: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        """A label that training did not see has no loss that a round could change, and is left out."""
        if not y.is_floating_point():
            weights = weights * (y >= 0)
            y = y.clamp(min=0)
        if isinstance(self.quantile, list):
            raw = model.link(raw.flatten(0, 1)).view_as(raw)
        raw = raw.transpose(1, 2)  # the rounds stand in for a loss's members
        y = y.reshape(len(y), -1).T.expand(len(raw), -1, -1)
        weights = weights.expand(len(raw), 1, -1)
        losses = self.loss.adapted(raw, y, weights).losses(raw, y).mean(1, keepdim=True)
        return (losses * weights).where(weights > 0, 0.0).sum((1, 2)) / weights[0].sum().clamp(min=1e-300)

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
        self._params = params
        self._data = data
        self._batch = batch
        self._round = len(earlier or ())
        with serial_torch():  # whose sums do not depend on the threads
            self._objective = Objective(params.loss, data, batch)
            self._n_outputs = self._objective.n_outputs
            self._baseline = None
            if earlier:
                self._objective.restart(data.of_all_rows(earlier.ensemble.to(data.device).on(data.rows)).T)
            else:
                self._baseline = self._objective.baseline()
                self._objective.restart(self._baseline[..., None])
            self._objective.advance()
            self._bind_trees()
        self.running = torch.ones(len(batch) * self._n_outputs, dtype=torch.bool, device=data.device)

    def _bind_trees(self) -> None:
        """Give the learner one sample, which reads the objective's derivatives and which each round draws anew."""
        learner = self._params.learner
        data = self._data
        trees = self._batch.take(torch.arange(len(self._batch), device="cpu").repeat_interleave(self._n_outputs))
        trees = replace(trees, y=self._objective.gradients.flatten(0, 1))
        sample = learner.sample(trees, self._objective.hessians.flatten(0, 1))
        self._sampler = RoundSampler(learner, self._params.subsample, data, self._batch, sample)
        self._routes_absent = self._sampler.draws_rows and data.for_trees(learner.max_bins).routes_absent
        self._grow = learner.grower(data, self._sampler.sample, 0, self._routes_absent)
        self._has_group_cost = bool(learner.category_smoothing and data.schema.n_categories.any())

    def fit_round(self) -> _Round:
        with serial_torch():
            self._sampler.draw(self._round)
            if self._has_group_cost:
                self._write_group_cost()
            trees = self._grow()
            leaves = self._leaves(trees)
            steps = self._halved(self._steps(trees, leaves), trees, leaves)
            if self._baseline is not None:  # it joins the first leaves, so that the model is a plain sum of trees
                steps = steps + self._baseline.view(-1, 1)
                self._baseline = None
                self._objective.restart(0.0)
            losses = self._objective.advance(steps, leaves.of_rows)
        self._round += 1
        return _Round([tree._replace(node_of_row=_NO_ROWS) for tree in trees], steps, losses)

    def _write_group_cost(self) -> None:
        """Write what each tree takes off the gain of a set, for each category: what noise alone would gain."""
        sample = self._sampler.sample
        variance = torch.linalg.vector_norm(sample.y, dim=1).square() / sample.weights.sum(1)
        strength = min(1.0, self._params.learner.category_smoothing / FULL_SMOOTHING)
        torch.mul(variance, NOISE_GAIN * strength, out=sample.group_cost)

    def _leaves(self, trees: list[TreeArrays]) -> Leaves:
        data = self._data
        counts = self._sampler.sample.counts if self._sampler.draws_rows else None
        if counts is None or self._routes_absent:
            return Leaves([tree.node_of_row for tree in trees], self._objective.weights, counts)
        model = self._params.learner.model(data, trimmed(data, trees))
        nodes = data.of_all_rows(model.nodes(data.rows.values))
        return Leaves(list(nodes.T), self._objective.weights, counts)

    def _steps(self, trees: list[TreeArrays], leaves: Leaves) -> Tensor:
        """Return what each leaf would add [trees, nodes]: the rate times its Newton step, or its step of least loss."""
        objective = self._objective
        steps = trees[0].value.new_zeros((len(trees), max(tree.where.shape[0] for tree in trees)))
        for own, tree in zip(_quick(steps), trees, strict=True):
            is_leaf = _quick(tree.where)[:, FEATURE] < 0
            own[: len(is_leaf)] = _quick(tree.value)[:, 0] * is_leaf
        if objective.refitted is not None:
            best = made_monotone(objective.best_steps(steps.shape[1], leaves), trees, self._params.learner.monotone)
            steps = best.where(objective.refitted.view(-1, 1), steps)
        longest = objective.loss.longest_step
        scaled = _quick(steps)
        scaled[:] = (scaled * float(self._params.learning_rate)).clip(-longest, longest)
        return steps

    def _halved(self, steps: Tensor, trees: list[TreeArrays], leaves: Leaves) -> Tensor:
        """Halve each step for as long as its rows' loss would rise, if it is large or its whole tree's would."""
        objective = self._objective
        loss = objective.loss
        large_step = loss.large_step if self._params.learning_rate <= 1 else 0.0
        if large_step == torch.inf and not loss.is_foreign:
            return steps
        before = None
        for _ in range(MOST_HALVINGS):
            if not loss.is_foreign and not (abs(_quick(steps)) > large_step).any():
                break
            large = steps.abs() > large_step
            before = objective.leaf_losses(steps * 0, leaves) if before is None else before
            excess = objective.leaf_losses(steps, leaves) - (before + 1e-12 * before.abs())
            rises = ~(excess <= 0) & (large | ~(excess.sum(1, keepdim=True) <= 0))  # NaN counts as a rise
            if not rises.any():
                break
            steps = made_monotone(steps.where(~rises, steps / 2), trees, self._params.learner.monotone)
        return steps

    def history(self, rounds: list[_Round], earlier: GradientHistory | None) -> GradientHistory:
        with self._data.between_kernels():
            return self._history(rounds)

    def _history(self, rounds: list[_Round]) -> GradientHistory:
        trees = trimmed(self._data, [tree for own in rounds for tree in own.trees])
        learner = self._params.learner
        model = learner.model(self._data, trees, len(self.running))
        padded = (step for own in rounds for step in own.steps)
        steps = [step[: len(tree.where)] for tree, step in zip(trees, padded, strict=True)]
        weight, value = (torch.cat([getattr(tree, name) for tree in trees]).cpu() for name in ("weight", "value"))
        sizes = model.sizes.flatten().cpu()
        roots = value[:, 0] * (weight + learner.l2_regularization).sqrt()
        losses = torch.stack([own.losses for own in rounds]).repeat_interleave(self._n_outputs, 1).cpu()
        model = model.with_leaf_values(torch.cat(steps)[~model.is_split, None])
        strengths = _roots_of_gains(roots, model.is_split.cpu(), sizes).view(model.shape)
        return GradientHistory(model, strengths, losses.nan_to_num())

    def model(self, history: GradientHistory, member: int, stop_reason: str) -> GradientBoosted:
        params = self._params
        n_classes = self._batch.n_classes
        return GradientBoosted(history, params.variant, stop_reason, n_classes, params.quantile, params.tweedie_power)


def _quick(tensor: Tensor) -> Array:
    """Return a view for work on a few numbers. After a tree has emptied the caches, a torch call takes 30 µs."""
    return tensor.numpy() if tensor.is_cpu else tensor


def _roots_of_gains(roots: Tensor, is_split: Tensor, sizes: Tensor) -> Tensor:
    """Return the root of each tree's gain, its leaves' scores less its root's, given the roots of all nodes' scores."""
    tree = torch.repeat_interleave(2 * sizes + 1)
    unit = roots.abs().max()
    scores = (roots / unit).nan_to_num().square()
    gains = scores.new_zeros(len(sizes)).index_add_(0, tree, scores * ~is_split)
    return (gains - scores[ragged.starts(2 * sizes + 1)]).clamp(min=0).sqrt() * unit
