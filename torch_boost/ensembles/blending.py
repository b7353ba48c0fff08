"""Voting, blending and stacking. Each is itself a learner, so that it can be a member of another ensemble."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.table import Schema, Table
from torch_boost.ensembles.folds import Folds, Splitting, held_out, on_rows, scoring_folds
from torch_boost.ensembles.gating import fit_gate
from torch_boost.ensembles.scoring import Scorer, check_scorer
from torch_boost.ensembles.weights import METHODS, fixed_weights
from torch_boost.kernels.hashing import Stream, child_seeds
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_choice, check_flag
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.wrappers import Prefit
from torch_boost.models.base import in_chunks
from torch_boost.models.blend import Blend, OutOfFold
from torch_boost.models.combiners import Combiner, Stacker, WeightedSum, passed_through, stacked, stacked_width
from torch_boost.models.ensemble import ModelList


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
    """The way of combining is learned from predictions on rows that the members had not seen."""

    splitting: Splitting
    scoring: Any

    def combiners(self, data: Data, batch: Batch, outputs: Sequence[Tensor]) -> list[Combiner]:
        """Learn how to combine `outputs` [rows, classes or 1], once for each member of `batch`."""
        raise NotImplementedError

    def steps(self, data: Data, batch: Batch) -> Generator[None, None, ModelList]:
        n_cells = len(self.members) * data.n_rows * (batch.n_classes or 1)
        check_memory("Keeping the members' held-out predictions", 24 * n_cells, data.device)

        blends = []
        for member in batch.singles():
            blend = yield from self._fit_blend(data, member)
            blends.append(blend)
        return ModelList.of(blends)

    def _fit_blend(self, data: Data, batch: Batch) -> Generator[None, None, Blend]:
        """Fit one blend, on a `batch` of one, and pause after each of its members."""
        if all(isinstance(learner, Prefit) for learner in self.members.values()):
            has_weight = batch.counts > 0
            folds = Folds(torch.zeros_like(has_weight), has_weight)  # nothing is trained, so every row is held out
        else:
            folds = self.splitting.folds(data, batch)

        models = {}
        outputs = []
        for name, learner, seeded_batch in self.seeded(batch):
            with _naming_member(name):
                model, out_of_fold = held_out(learner, data, seeded_batch, folds)
            models[name] = model
            outputs.append(out_of_fold)
            yield

        has_prediction = folds.test.any(0)
        scored = on_rows(batch, has_prediction[None])
        scorer = Scorer(scored.y[0], scored.masses()[0], scored.classes, self.scoring)
        scores = [scorer(output) for output in outputs]
        scores.append(self._cross_validated_score(data, scored, outputs, scorer))
        (combiner,) = self.combiners(data, scored, outputs)

        predictions = torch.stack(outputs).masked_fill_(~has_prediction[:, None], torch.nan).cpu()
        scored_rows = data.rows[has_prediction.nonzero()[:, 0]]
        member_weights = combiner.member_weights(len(outputs), scored_rows).cpu()
        record = OutOfFold(predictions, member_weights.new_tensor(scores), member_weights, scorer.metric)
        return Blend(models, combiner, False, record)

    def _cross_validated_score(self, data: Data, scored: Batch, outputs: Sequence[Tensor], scorer: Scorer) -> float:
        """Score each row by a combiner that has not seen it either. One that memorises would otherwise look perfect."""
        folds = scoring_folds(data, scored)
        if len(folds.test) < 2:
            return torch.nan

        blended = torch.zeros_like(outputs[0])
        try:
            combiners = self.combiners(data, on_rows(scored, folds.train), outputs)
            for combiner, is_test in zip(combiners, folds.test, strict=True):
                blended[is_test] = _combined_outputs(combiner, data, outputs, is_test.nonzero()[:, 0])
        except ValueError:  # part of the rows can be too few for a final estimator or a scorer that takes them all
            return torch.nan
        return scorer(blended)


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

    @property
    def reads_numbers(self) -> bool:
        return self.method == "conditional" or super().reads_numbers

    def combiners(self, data: Data, batch: Batch, outputs: Sequence[Tensor]) -> list[Combiner]:
        return [self._combiner(data, member, outputs) for member in batch.singles()]

    def _combiner(self, data: Data, member: Batch, outputs: Sequence[Tensor]) -> Combiner:
        if self.method == "conditional":
            return fit_gate(data, member, outputs)
        scorer = Scorer(member.y[0], member.masses()[0], member.classes, self.scoring)
        weights = torch.from_numpy(fixed_weights(outputs, scorer, self.method)).to(data.device)
        return WeightedSum(weights, mean=member.n_classes > 0)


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
