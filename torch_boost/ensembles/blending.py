"""Voting, blending and stacking. Each is itself a learner, so that it can be a member of another ensemble."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.table import Schema, Table
from torch_boost.ensembles.folds import Folds, Splitting, held_out, on_rows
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
        """Yield each member, and `batch` with seeds of that member's own."""
        for number, (name, learner) in enumerate(self.members.items()):
            yield name, learner, replace(batch, seeds=child_seeds(batch.seeds, Stream.MEMBERS, number))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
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
        fitted = {}
        for name, learner, own in self.seeded(batch):
            with _blaming(name):
                fitted[name] = learner.fit_in_chunks(data, own).singles()
            yield
        by_name = ({name: models[place] for name, models in fitted.items()} for place in range(len(batch)))
        return ModelList.of([Blend(own, WeightedSum(self.weights.to(data.device), True), self.hard) for own in by_name])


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
            blends.append((yield from self._blend(data, member)))
        return ModelList.of(blends)

    def _blend(self, data: Data, whole: Batch) -> Generator[None, None, Blend]:
        if all(isinstance(learner, Prefit) for learner in self.members.values()):
            folds = Folds(whole.counts < 0, whole.counts > 0)
        else:
            folds = self.splitting.folds(data, whole)
        models = {}
        outputs = []
        for name, learner, own in self.seeded(whole):
            with _blaming(name):
                models[name], found = held_out(learner, data, own, folds)
            outputs.append(found)
            yield

        has_prediction = folds.test.any(0)
        scored = on_rows(whole, has_prediction[None])
        scorer = Scorer(scored.y[0], scored.masses()[0], scored.classes, self.scoring)
        scores = [*map(scorer, outputs), self._own_score(data, scored, outputs, scorer)]
        (combiner,) = self.combiners(data, scored, outputs)
        predictions = torch.stack(outputs).masked_fill_(~has_prediction[:, None], torch.nan).cpu()
        shares = combiner.shares(len(outputs), data.rows[has_prediction.nonzero()[:, 0]]).cpu()
        return Blend(models, combiner, False, OutOfFold(predictions, shares.new_tensor(scores), shares, scorer.metric))

    def _own_score(self, data: Data, scored: Batch, outputs: Sequence[Tensor], scorer: Scorer) -> float:
        """Score each row by a combiner that has not seen it either. One that memorises would otherwise look perfect."""
        folds = self.splitting.scoring_folds(scored)
        blended = torch.zeros_like(outputs[0])
        if len(folds.test) < 2:
            return torch.nan
        try:
            for combiner, test in zip(
                self.combiners(data, on_rows(scored, folds.train), outputs), folds.test, strict=True
            ):
                blended[test] = _combined(combiner, data, outputs, test.nonzero()[:, 0])
        except ValueError:  # part of the rows can be too few for a final estimator or a scorer that takes them all
            return torch.nan
        return scorer(blended)


def _combined(combiner: Combiner, data: Data, outputs: Sequence[Tensor], rows: Tensor) -> Tensor:
    used = [outputs[member] for member in combiner.uses(len(outputs))]
    width = combiner.row_width + data.n_features * (not data.rows.is_sparse) + 3 * len(outputs) * outputs[0].shape[1]
    return in_chunks(rows, width, lambda some: combiner([own[some] for own in used], data.rows[some]))  # type: ignore[index]


@dataclass(frozen=True)
class Blending(CrossFitted):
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
    final: Learner
    passthrough: bool
    backend: str

    def __post_init__(self) -> None:
        check_flag("passthrough", self.passthrough)

    @property
    def reads_numbers(self) -> bool:
        return self.passthrough or super().reads_numbers

    def combiners(self, data: Data, batch: Batch, outputs: Sequence[Tensor]) -> list[Combiner]:
        values = stacked(outputs, data.rows if self.passthrough else None)
        schema = stacked_schema(data.schema, len(outputs), outputs[0].shape[1], self.passthrough)
        n_own = len(outputs) * stacked_width(outputs[0].shape[1])
        features = torch.arange(n_own, device=data.device).expand(len(batch), -1)
        features = torch.cat([features, batch.features + n_own], 1) if self.passthrough else features
        above = Data.of(Table(values, schema), data.device, self.backend)
        above.has_weight = data.has_weight
        if self.passthrough and not self.final.reads_numbers:
            above.rows.standing_like(passed_through(values, data.rows))
        finals = self.final.fit_in_chunks(above, replace(batch, features=features)).singles()
        return [Stacker(final, bool(self.passthrough)) for final in finals]


def stacked_schema(schema: Schema, n_members: int, n_outputs: int, passthrough: bool) -> Schema:
    """Return the columns that the final learner reads."""
    return Schema([*[None] * n_members * stacked_width(n_outputs), *(schema.categories if passthrough else ())])
