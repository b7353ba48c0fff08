"""Gradient boosting: each round grows a tree per output on the loss's derivatives, and takes its Newton steps."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.ensembles.auto_limits import MAX_CATEGORY_LIMIT, auto_limit
from torch_boost.ensembles.backtracking import backtrack
from torch_boost.ensembles.constraints import check_earlier_rounds, interaction_groups, monotone_signs
from torch_boost.ensembles.device_memory import check_device_memory
from torch_boost.ensembles.driver import BoostingParams
from torch_boost.ensembles.gains import sqrt_gains
from torch_boost.ensembles.leaf_steps import line_search_steps, newton_steps, shrink
from torch_boost.ensembles.losses import Loss
from torch_boost.ensembles.objective import Leaves
from torch_boost.ensembles.objective_choice import make_objective
from torch_boost.ensembles.offsets import (
    COUNTED_TWICE,
    checked_offset,
    offset_position,
    only_some_have,
    with_offset_column,
    without_feature,
)
from torch_boost.ensembles.sampling import RoundSampler
from torch_boost.ensembles.target_statistics.table import StatisticsTable, has_many_categories
from torch_boost.ensembles.validation import RowErrors, ValidationSet
from torch_boost.kernels.cpu.runtime.threads import serial_torch
from torch_boost.kernels.trees import TreeArrays
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_flag, check_positive
from torch_boost.learners.data import Data
from torch_boost.learners.ranks import ONE_RANK
from torch_boost.learners.tree import TreeLearner, trimmed
from torch_boost.models.boosted import Boosted
from torch_boost.models.gradient_boosting import GradientBoosted
from torch_boost.models.history import GradientHistory
from torch_boost.models.offset import OffsetColumn, n_unshifted
from torch_boost.models.trees import Trees

NOISE_GAIN = 0.64  # 2 / pi: what the best set gains by chance for each category, in variances of a gradient
FULL_SMOOTHING = 10.0  # the `category_smoothing` from which a set pays all of `NOISE_GAIN`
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
    auto_limits: tuple[str, ...] = ()  # those of `AUTO_DIVISORS` that replace the learner's own
    offset_column: Any = None  # a name or a position; once a fit has started, a position
    target_statistics: bool = True
    carries_scores = True

    def __post_init__(self) -> None:
        check_positive("subsample", self.subsample, 1)
        check_flag("target_statistics", self.target_statistics)
        super().__post_init__()

    def start(self, data: Data, batch: Batch, earlier: GradientHistory | None) -> "GradientBoosting":
        if batch.n_targets > 1 and isinstance(self.quantile, list) and len(self.quantile) == 1:
            raise ValueError(
                f"A list of quantiles needs one target, but y has {batch.n_targets}. Give the level as a number."
            )
        monotone = monotone_signs(self.monotonic_cst, data.schema, batch.n_classes)
        interactions = interaction_groups(self.interaction_cst, data.schema)
        if earlier:
            assert isinstance(earlier.ensemble, Trees)
            check_earlier_rounds(earlier.ensemble, monotone, interactions, data.schema)

        limits: dict[str, Any] = {name: auto_limit(name, data, batch, self.subsample)[0] for name in self.auto_limits}
        learner = replace(self.learner, monotone=monotone, interactions=interactions, **limits)

        n_outputs = self.loss.n_outputs(batch.n_classes, batch.n_targets)
        data.ranks.together(lambda: check_device_memory(learner, data, len(batch), n_outputs, self.target_statistics))

        position = offset_position(self.offset_column, data.schema)
        if position is not None:
            if monotone and monotone[position] < 0:
                raise ValueError("monotonic_cst gives the offset_column -1, but the score rises with it. Give it 0.")
            batch = with_offset_column(data, batch, position, self.loss.family)
        return GradientBoosting(replace(self, learner=learner, offset_column=position), data, batch, earlier)

    def can_share_batch(self, data: Data, batch: Batch) -> bool:
        members_differ = any(len(set(auto_limit(name, data, batch, self.subsample))) > 1 for name in self.auto_limits)
        position = offset_position(self.offset_column, data.schema)
        return not (members_differ or only_some_have(batch, position))  # a batch shares its limits and width

    def with_usable_features(self, data: Data, batch: Batch) -> Batch:
        position = offset_position(self.offset_column, data.schema)
        if position is None or only_some_have(batch, position):
            return batch
        return without_feature(batch, position)

    def checked_offset(self, offset: np.ndarray | Tensor, batch: Batch) -> Tensor:
        if self.offset_column is not None:
            raise ValueError(COUNTED_TWICE)
        n_outputs = self.loss.n_outputs(batch.n_classes, batch.n_targets)
        return checked_offset(offset, len(offset), n_outputs, batch.n_classes, self.loss.family)

    def check_validation(self, held_out: ValidationSet, batch: Batch) -> None:
        try:
            self.loss.check_targets(held_out.y)
            position = offset_position(self.offset_column, held_out.rows.schema)
            if position is not None:  # so that a bad cell is found before the first round
                OffsetColumn(position, held_out.rows.device)(held_out.rows)
            if held_out.offset is not None:
                self.checked_offset(held_out.offset, batch)
        except ValueError as error:
            raise ValueError(f"In the validation rows: {error}") from error

        if held_out.offset is None and batch.offset is not None:
            raise ValueError(
                "The training rows have an offset, but the validation rows have none. Pass offset_val beside X_val, "
                "or eval_set=(X, y, sample_weight, offset). If they need none, pass an offset of 0."
            )

    def validation_errors(self, model: Boosted, raw: Tensor, y: Tensor, weights: Tensor) -> RowErrors:
        if not y.is_floating_point():  # a label that training did not see has no loss that a round could change
            weights = weights * (y >= 0)
            y = y.clamp(min=0)
        if isinstance(self.quantile, list):  # several quantiles are scored as they are predicted: in order
            raw = model.link(raw.flatten(0, 1)).view_as(raw)

        # A loss takes [members, outputs, rows], and here the rounds stand in for the members.
        n_rounds = len(raw)
        raw = raw.transpose(1, 2)
        y = y.reshape(len(y), -1).T.expand(n_rounds, -1, -1)
        weights = weights.expand(n_rounds, 1, -1)

        losses = self.loss.adapted(raw, y, weights, ONE_RANK).losses(raw, y).mean(1, keepdim=True)
        weighted = (losses * weights).where(weights > 0, 0.0)
        return RowErrors(weighted[:, 0], weights[0].sum().clamp(min=1e-300))

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return self.loss.n_outputs(n_classes, 1) * (32 * data.n_rows + self.learner.member_bytes(data, 0))


class _Round(NamedTuple):
    trees: list[TreeArrays]  # for each member and output in turn, without their rows
    steps: Tensor  # [trees, nodes of the largest]: what each leaf adds to the raw scores
    losses: Tensor  # [members]


class GradientBoosting:
    """A `Variant`. The history's members are the outputs of each of the batch's members in turn."""

    def __init__(self, params: GradientParams, data: Data, batch: Batch, earlier: GradientHistory | None) -> None:
        self._params = params
        self._data = data
        self._batch = batch
        self._round = len(earlier or ())
        self._needs_offset = params.offset_column is None and batch.offset is not None and data.ranks.any(batch.offset)

        with serial_torch():  # whose sums do not depend on the threads
            self._objective = make_objective(params.loss, data, batch)
            self._statistics = self._statistics_table()
            self._start_scores(earlier)
            self._bind_trees()
        self.running = torch.ones(len(batch) * self._objective.n_outputs, dtype=torch.bool, device=data.device)

    def _statistics_table(self) -> StatisticsTable | None:
        """Return the table with target statistics, if a column needs them."""
        if not self._params.target_statistics or not has_many_categories(self._data):
            return None
        learner = self._params.learner
        min_rows = learner.min_samples_category
        if "min_samples_category" in self._params.auto_limits:
            min_rows = min(min_rows, MAX_CATEGORY_LIMIT)
        return StatisticsTable(self._data, self._batch, learner, self._objective, min_rows)

    def _start_scores(self, earlier: GradientHistory | None) -> None:
        """Start the raw scores at the best constant, or where `earlier` rounds leave them, and differentiate."""
        self._baseline: Tensor | None = None  # [members, outputs], until the first round's leaves take it over
        if earlier:
            self._data.ranks.together(lambda: self._replay(earlier))
        else:
            self._baseline = self._objective.baseline()
            self._objective.restart(self._baseline[..., None])
        self._objective.advance()

    def _replay(self, earlier: GradientHistory) -> None:
        """Add up the raw scores in the order of one long fit. At a loss's kink, the last bit decides the gradient."""
        data = self._data
        trees = earlier.ensemble.to(data.device)
        batches = data.batches()
        if self._statistics is not None:
            trees, with_statistics = self._statistics.as_trained(earlier)
            batches = ((span, with_statistics(rows, span)) for span, rows in batches)

        if self._batch.offset is None and data.device.type == "cpu":  # where the faster predictor has that order
            scores = torch.cat([trees.chunked_scores(rows) for _, rows in batches])
            self._objective.restart(data.of_all_rows(scores).T)
            return
        self._objective.restart(0.0)
        for span, rows in batches:
            for outputs in trees.round_outputs(rows):
                self._objective.add(data.of_all_rows(outputs).T, span)

    @property
    def raw_scores(self) -> Tensor:
        return self._objective.raw

    def resume(self, raw_scores: Tensor, n_rounds: int) -> None:
        self._round = n_rounds
        self._baseline = None
        with serial_torch():
            self._objective.raw.copy_(raw_scores)
            self._objective.advance()

    def _bind_trees(self) -> None:
        """Give the learner one sample, which reads the objective's derivatives and which each round draws anew."""
        learner = self._params.learner
        data = self._data
        objective = self._objective

        member_of_tree = torch.arange(len(self._batch), device="cpu").repeat_interleave(objective.n_outputs)
        tree_batch = replace(self._batch.take(member_of_tree), y=objective.gradients.flatten(0, 1))
        sample = learner.sample(tree_batch, objective.hessians.flatten(0, 1))
        if self._statistics is not None and learner.max_features is None:  # nodes draw columns even then
            learner = replace(learner, max_features=1.0)
        self._sampler = RoundSampler(learner, self._params.subsample, data, self._batch, sample)

        table = self._statistics or data.for_trees(learner.max_bins)
        self._scores_absent_rows = self._sampler.draws_rows or self._batch.held_out is not None
        self._routes_absent = self._scores_absent_rows and table.routes_absent
        self._grow_trees = data.ranks.together(
            lambda: learner.grower(data, self._sampler.sample, 0, self._routes_absent, table)
        )
        self._has_group_cost = bool(learner.category_smoothing and data.schema.n_categories.any())

    def fit_round(self) -> _Round:
        """Grow a tree per member and output on the gradients and Hessians, and add its shrunken leaves."""
        with serial_torch():
            self._sampler.draw(self._round)
            if self._has_group_cost:
                self._write_group_cost()
            trees = self._grow_trees()
            leaves = self._route_rows(trees)

            monotone = self._params.learner.monotone
            learning_rate = float(self._params.learning_rate)
            steps = newton_steps(trees)
            if self._objective.needs_line_search is not None:
                steps = line_search_steps(self._objective, steps, trees, leaves, monotone)
            steps = self._objective.joint_steps(steps, leaves)
            shrink(steps, learning_rate, self._params.loss.max_step)
            steps = backtrack(self._objective, steps, trees, leaves, monotone, learning_rate)

            if self._baseline is not None:  # it joins the first leaves, so that the model is a plain sum of trees
                steps = steps + self._baseline.view(-1, 1)
                self._baseline = None
                self._objective.restart(0.0)
            losses = self._objective.advance(steps, leaves.of_rows)  # which also writes the next round's derivatives

        self._round += 1
        return _Round([tree._replace(node_of_row=_NO_ROWS) for tree in trees], steps, losses)

    def _write_group_cost(self) -> None:
        """Write what each tree takes off the gain of a set, for each category: what noise alone would gain."""
        sample = self._sampler.sample
        ranks = self._data.ranks
        variance = ranks.sum(torch.linalg.vector_norm(sample.y, dim=1).square()) / ranks.sum(sample.weights.sum(1))
        strength = min(1.0, self._params.learner.category_smoothing / FULL_SMOOTHING)
        torch.mul(variance, NOISE_GAIN * strength, out=sample.group_cost)

    def _route_rows(self, trees: list[TreeArrays]) -> Leaves:
        """Return the leaf of every row, also of those that the round did not draw."""
        counts = self._sampler.sample.counts if self._sampler.draws_rows else None
        if not self._scores_absent_rows or self._routes_absent:
            return Leaves([tree.node_of_row for tree in trees], self._objective.weights, counts)

        data = self._data
        model = self._params.learner.model(data, trimmed(data, trees))
        nodes = data.of_all_rows(model.nodes(data.rows.values))
        return Leaves(list(nodes.T), self._objective.weights, counts)

    def history(self, rounds: list[_Round], earlier: GradientHistory | None) -> GradientHistory:
        learner = self._params.learner
        with self._data.between_kernels():
            trees = trimmed(self._data, [tree for record in rounds for tree in record.trees])
            if self._statistics is None:
                model = learner.model(self._data, trees, len(self.running))
                statistics = None
            else:
                model, statistics = self._statistics.model(trees)

            padded_steps = (steps for record in rounds for steps in record.steps)
            node_steps = torch.cat([steps[: len(tree.where)] for tree, steps in zip(trees, padded_steps, strict=True)])
            model = model.with_leaf_values(node_steps[~model.is_split, None])

            strengths = sqrt_gains(trees, model, learner.l2_regularization)
            losses = torch.stack([record.losses for record in rounds])
            losses = losses.repeat_interleave(self._objective.n_outputs, 1).cpu()
            return GradientHistory(model, strengths, losses.nan_to_num(), statistics)

    def model(self, history: GradientHistory, member: int, stop_reason: str) -> GradientBoosted:
        params = self._params
        offset = None
        if params.offset_column is not None:
            offset = OffsetColumn(params.offset_column, history.ensemble.device, n_unshifted(params.loss.family))
        return GradientBoosted(
            history,
            params.variant,
            stop_reason,
            self._batch.n_classes,
            params.quantile,
            params.tweedie_power,
            offset=offset,
            needs_offset=self._needs_offset,
            family=params.loss.family,
            n_targets=self._batch.n_targets,
        )
