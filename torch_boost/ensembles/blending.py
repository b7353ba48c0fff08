"""Voting, blending and stacking. Each is itself a learner, so that it can be a member of another ensemble."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.schema import Schema
from torch_boost.data.table import Table
from torch_boost.ensembles.blend_scoring import blend_scorer
from torch_boost.ensembles.folds import Folds, Splitting, cross_fit, on_rows, scoring_folds, with_refit, without_refit
from torch_boost.ensembles.gating import fit_gate
from torch_boost.ensembles.scoring import check_scorer
from torch_boost.ensembles.weights import METHODS, fixed_weights
from torch_boost.kernels.hashing import Stream, child_seeds
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_choice, check_flag
from torch_boost.learners.data import Data
from torch_boost.learners.deadlines import has_passed, one_by_one, with_time_fraction
from torch_boost.learners.interface import Learner
from torch_boost.learners.wrappers import Prefit
from torch_boost.models.base import Model
from torch_boost.models.blend import Blend, FoldMean, OutOfFold
from torch_boost.models.chunks import in_chunks
from torch_boost.models.combiners import Combiner, Stacker, WeightedSum, passed_through, stacked, stacked_width
from torch_boost.models.ensemble import ModelList

# Yields the fraction of the work that is done, and returns the model and its held-out predictions [rows, outputs].
MemberFit = Generator[float, None, tuple[Model, Tensor]]


@dataclass(frozen=True)
class HeterogeneousEnsemble(Learner):
    """Named learners over one table."""

    members: dict[str, Learner]
    step_name = "member"

    @property
    def reads_numbers(self) -> bool:
        return any(learner.reads_numbers for learner in self.members.values())

    @property
    def n_steps(self) -> int:
        return len(self.members) + 1

    def seeded(self, batch: Batch) -> Iterator[tuple[str, Learner, Batch]]:
        """Yield each member, with its name and a `batch` that has seeds of its own."""
        for number, (name, learner) in enumerate(self.members.items()):
            yield name, learner, replace(batch, seeds=child_seeds(batch.seeds, Stream.MEMBERS, number))


@contextmanager
def _naming_member(name: str) -> Iterator[None]:
    """Add the member's name to any error."""
    try:
        yield
    except Exception as error:
        error.add_note(f"This happened in the member {name!r}.")
        raise


@dataclass(frozen=True)
class Voting(HeterogeneousEnsemble):
    """The weights are given, so no row is held out."""

    weights: Tensor
    hard: bool

    def steps(self, data: Data, batch: Batch) -> Generator[None, None, ModelList]:
        fitted = {}  # by name: a model for each member of the batch
        for name, learner, seeded_batch in self.seeded(batch):
            with _naming_member(name):
                fitted[name] = learner.fit_in_chunks(data, seeded_batch).singles()
            yield

        blends = []
        for index in range(len(batch)):
            members = {name: models[index] for name, models in fitted.items()}
            combiner = WeightedSum(self.weights.to(data.device), mean=True)
            blends.append(Blend(members, combiner, self.hard))
        return ModelList.of(blends)


@dataclass(frozen=True)
class CrossFitted(HeterogeneousEnsemble):
    """The way of combining is learned from predictions on rows that the members had not seen.

    Until the batch's deadline, each member but the last may take half of the time that is left, since one that has
    converged is worth more than several that have not. One whose turn comes after the deadline is left out.
    """

    splitting: Splitting
    scoring: Any
    _: KW_ONLY
    refit: bool = True  # if not, a member is the mean of its folds' models
    on_logits: bool = False
    steps_per_member: int = 1
    is_timed: bool = False  # whether the members' seconds are recorded, by which two fits' files differ
    keeps_blended: bool = False  # whether the blend's own out-of-fold predictions are recorded

    @property
    def n_steps(self) -> int:
        return self.steps_per_member * len(self.members) + 1

    def combiners(self, data: Data, batch: Batch, outputs: Sequence[Tensor]) -> list[Combiner]:
        """Learn how to combine `outputs` [rows, classes or 1], once for each member of `batch`."""
        raise NotImplementedError

    def steps(self, data: Data, batch: Batch) -> Generator[None, None, ModelList]:
        n_cells = len(self.members) * data.n_rows * (batch.n_classes or 1)
        check_memory("Keeping the members' held-out predictions", 24 * n_cells, data.device)

        blends = []
        for member in one_by_one(batch):
            blend = yield from self._fit_blend(data, member)
            blends.append(blend)
        return ModelList.of(blends)

    def _fit_blend(self, data: Data, batch: Batch) -> Generator[None, None, Blend]:
        """Fit one blend, on a `batch` of one, and pause `steps_per_member` times in each of its members."""
        if all(isinstance(learner, Prefit) for learner in self.members.values()):
            has_weight = batch.counts > 0
            folds = Folds(torch.zeros_like(has_weight), has_weight)  # nothing is trained, so every row is held out
        else:
            folds = self.splitting.folds(data, batch)

        models: dict[str, Model] = {}
        outputs = []
        seconds = []
        for name, learner, seeded_batch in self.seeded(batch):
            if models and has_passed(batch.deadline):
                yield from [None] * self.steps_per_member
                continue
            start = time.perf_counter()
            is_last = len(models) == len(self.members) - 1
            member = with_time_fraction(seeded_batch, 1.0 if is_last else 0.5)
            with _naming_member(name):
                model, out_of_fold = yield from self._in_steps(self._fit_member(learner, data, member, folds))
            models[name] = model
            outputs.append(out_of_fold)
            seconds.append(time.perf_counter() - start)

        combiner, record = self._combine(data, batch, folds, outputs)
        if self.is_timed:
            record = replace(record, seconds=record.scores.new_tensor(seconds))
        return Blend(models, combiner, False, record)

    def _fit_member(self, learner: Learner, data: Data, member: Batch, folds: Folds) -> MemberFit:
        if isinstance(learner, Prefit):
            model = learner.model_for(data, member.classes)
            rows = folds.test.any(0).nonzero()[:, 0]
            zeros = torch.zeros((data.n_rows, member.n_classes or 1), dtype=torch.float64, device=data.device)
            return model, zeros.index_copy_(0, rows, model.chunked_scores(data.rows[rows]))

        copies = with_refit(member, folds) if self.refit else without_refit(member, folds)
        models, out_of_fold = yield from cross_fit(learner, data, copies, folds, self.refit)
        return models[0] if self.refit else FoldMean.of(models, self.on_logits), out_of_fold

    def _in_steps(self, fit: MemberFit) -> Generator[None, None, tuple[Model, Tensor]]:
        """Run one member's `fit`, and pause exactly `steps_per_member` times: the last time when it has ended."""
        n_paused = 0
        while True:
            try:
                n_due = min(int(next(fit) * self.steps_per_member), self.steps_per_member - 1)
            except StopIteration as finished:
                result = finished.value
                break
            yield from [None] * (n_due - n_paused)
            n_paused = n_due
        yield from [None] * (self.steps_per_member - n_paused)
        return result

    def _combine(self, data: Data, batch: Batch, folds: Folds, outputs: list[Tensor]) -> tuple[Combiner, OutOfFold]:
        """Learn how to combine the members' held-out `outputs`, and record how they did."""
        has_prediction = folds.test.any(0)
        scored = replace(on_rows(batch, has_prediction[None]), held_out=None)  # an outer fold's rows have no outputs
        scorer = blend_scorer(scored, self.scoring)
        scores = [scorer(output) for output in outputs]
        (combiner,) = self.combiners(data, scored, outputs)
        rows = has_prediction.nonzero()[:, 0]

        blended = self._cross_validated(data, scored, outputs)
        scores.append(torch.nan if blended is None else scorer(blended))

        member_weights = combiner.member_weights(len(outputs), data.rows[rows]).cpu()
        record = OutOfFold(
            predictions=torch.stack(outputs).masked_fill_(~has_prediction[:, None], torch.nan).cpu(),
            scores=member_weights.new_tensor(scores),
            shares=member_weights,
            metric=scorer.metric,
        )
        if not self.keeps_blended:
            return combiner, record

        if blended is None:
            blended = torch.zeros_like(outputs[0])
            blended[rows] = _combined_outputs(combiner, data, outputs, rows)
        blended[~has_prediction] = torch.nan
        return combiner, replace(record, blended=blended.cpu())

    def _cross_validated(self, data: Data, scored: Batch, outputs: Sequence[Tensor]) -> Tensor | None:
        """Blend each row by a combiner that has not seen it either. One that memorises would otherwise look perfect.

        Return None if the rows are too few for that.
        """
        folds = scoring_folds(data, scored)
        if len(folds.test) < 2:
            return None

        blended = torch.zeros_like(outputs[0])
        try:
            combiners = self.combiners(data, on_rows(scored, folds.train), outputs)
            for combiner, is_test in zip(combiners, folds.test, strict=True):
                blended[is_test] = _combined_outputs(combiner, data, outputs, is_test.nonzero()[:, 0])
        except ValueError:  # part of the rows can be too few for a final estimator or a scorer that takes them all
            return None
        return blended


def _combined_outputs(combiner: Combiner, data: Data, outputs: Sequence[Tensor], rows: Tensor) -> Tensor:
    """Return what `combiner` makes of these `rows` of the members' `outputs`."""
    used_outputs = [outputs[member] for member in combiner.uses(len(outputs))]

    def combine(chunk: Any) -> Tensor:
        return combiner([output[chunk] for output in used_outputs], data.rows[chunk])

    cells_per_row = combiner.row_width + 3 * len(outputs) * outputs[0].shape[1]
    if not data.rows.is_sparse:
        cells_per_row += data.n_features
    return in_chunks(rows, cells_per_row, combine)


@dataclass(frozen=True)
class Blending(CrossFitted):
    """A weighted sum of the members. Under the method "conditional", the weights depend on the row."""

    method: str

    def __post_init__(self) -> None:
        check_choice("method", self.method, (*METHODS, "conditional"))
        check_scorer(self.scoring)
        check_flag("refit", self.refit)
        if self.on_logits and self.method == "conditional":
            raise ValueError(
                "method='conditional' weights probabilities, so it cannot have blend_on='logits'. Change one of them."
            )

    @property
    def reads_numbers(self) -> bool:
        return self.method == "conditional" or super().reads_numbers

    def combiners(self, data: Data, batch: Batch, outputs: Sequence[Tensor]) -> list[Combiner]:
        return [self._combiner(data, member, outputs) for member in batch.singles()]

    def _combiner(self, data: Data, member: Batch, outputs: Sequence[Tensor]) -> Combiner:
        if self.method == "conditional":
            return fit_gate(data, member, outputs)
        weights = fixed_weights(outputs, blend_scorer(member, self.scoring), self.method, self.on_logits)
        return WeightedSum(torch.from_numpy(weights).to(data.device), member.n_classes > 0, self.on_logits)


@dataclass(frozen=True)
class Stacking(CrossFitted):
    """A `final` learner reads the members' outputs and, with `passthrough`, the features too."""

    final: Learner
    passthrough: bool
    backend: str

    def __post_init__(self) -> None:
        check_flag("passthrough", self.passthrough)

    @property
    def reads_numbers(self) -> bool:
        return self.passthrough or super().reads_numbers

    def combiners(self, data: Data, batch: Batch, outputs: Sequence[Tensor]) -> list[Combiner]:
        n_members = len(outputs)
        n_outputs = outputs[0].shape[1]
        values = stacked(outputs, data.rows if self.passthrough else None)
        schema = stacked_schema(data.schema, n_members, n_outputs, self.passthrough)
        final_data = Data.of(Table(values, schema), data.device, self.backend)
        final_data.has_weight = data.has_weight
        final_data.groups = data.groups
        if self.passthrough and not self.final.reads_numbers:
            final_data.rows.with_original_of(passed_through(values, data.rows))

        n_output_columns = n_members * stacked_width(n_outputs)
        features = torch.arange(n_output_columns, device=data.device).expand(len(batch), -1)
        if self.passthrough:
            features = torch.cat([features, batch.features + n_output_columns], 1)

        finals = self.final.fit_in_chunks(final_data, replace(batch, features=features)).singles()
        return [Stacker(final, bool(self.passthrough)) for final in finals]


def stacked_schema(schema: Schema, n_members: int, n_outputs: int, passthrough: bool) -> Schema:
    """Return the columns that the final learner reads."""
    passed_columns = schema if passthrough else Schema([])
    return passed_columns.after_numbers(n_members * stacked_width(n_outputs))
