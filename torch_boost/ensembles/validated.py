"""Boosting as a member of another ensemble, where each copy stops early on rows that it does not train on."""

from collections.abc import Generator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torch_boost.ensembles.driver import ROUNDS_PER_READ, BoostingDriver, BoostingParams
from torch_boost.ensembles.validation import Validation, ValidationParams, ValidationSet, fold_validation_set, hold_out
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.deadlines import one_by_one
from torch_boost.learners.interface import MetaLearner
from torch_boost.learners.nested_stopping import StoppedEarly
from torch_boost.models.boosted import Boosted
from torch_boost.models.ensemble import ModelList

MAX_UNREAD_SCORES = 2**16  # of one member: more would leave the cache before they are scored

Fit = tuple[Boosted, Tensor | None]  # a model, and its scores for the member's `held_out` rows


@dataclass(frozen=True)
class Validated(MetaLearner):
    """A member stops early on the batch's `held_out` rows. Without those, it holds out a fraction of its own."""

    learner: BoostingParams
    validation: ValidationParams
    step_name = "round"

    @property
    def n_steps(self) -> int:
        return self.learner.n_rounds

    def steps(self, data: Data, batch: Batch) -> Generator[None, None, ModelList]:
        params = self.learner
        if self.validation.patience is None:
            batch = replace(batch, held_out=None)
        if batch.held_out is None or not params.carries_scores:
            return StoppedEarly.with_scores([self._fit_one(data, member) for member in one_by_one(batch)])

        fits = []
        for part in [batch] if params.can_share_batch(data, batch) else one_by_one(batch):
            fits += yield from self._fit_together(data, part)
        return StoppedEarly.with_scores(fits)

    def _fit_one(self, data: Data, member: Batch) -> Fit:
        params = self.learner
        settings = self.validation
        if member.held_out is not None:
            held_out = fold_validation_set(data, member)
        elif settings.fraction is not None:
            member, held_out = hold_out(data, member, settings, member.counted_weights()[0])
        else:
            raise ValueError(
                "A member gets no eval_set, so its early_stopping_rounds needs a validation_fraction, or a blend with "
                "refit=False. Set one of those, or leave early_stopping_rounds out."
            )

        validation = Validation(settings, [held_out], params.validation_errors, member.classes)
        driver = BoostingDriver(params, data, member, validation=validation)
        for _ in driver.run():
            pass
        model = driver.model() if settings.patience is None else driver.best_model()
        return _with_scores(model, held_out)

    def _fit_together(self, data: Data, batch: Batch) -> Generator[None, None, list[Fit]]:
        """Boost the members as one batch, which each leaves when its patience ends. Pause after every round."""
        members = [_Member(self, data, member) for member in batch.singles()]
        running = members
        driver = BoostingDriver(self.learner, data, batch, stops_early=True)
        for _ in driver.run():
            for member, raw_scores in zip(running, driver.raw_scores(), strict=True):
                member.add_round(raw_scores, driver)

            kept = [index for index, member in enumerate(running) if not member.validation.exhausted]
            if not kept:
                break
            if len(kept) < len(running):
                for index, member in enumerate(running):
                    if index not in kept:
                        member.finish(driver, index)
                running = [running[index] for index in kept]
                driver.keep(kept)
            yield

        for index, member in enumerate(running):
            member.finish(driver, index)
        return [_with_scores(member.model, member.held_out) for member in members]


def _with_scores(model: Boosted, held_out: ValidationSet) -> Fit:
    if held_out.nested is None or model.n_stages == 0:
        return model, None
    return model, model.link(held_out.nested.raw_scores)


class _Member:
    """One member's validation, from the raw scores that training carries for its held-out rows."""

    model: Boosted  # the best, once it has finished

    def __init__(self, validated: Validated, data: Data, member: Batch) -> None:
        assert member.held_out is not None
        self.held_out = fold_validation_set(data, member)
        validated.learner.check_validation(self.held_out, member)
        errors = validated.learner.validation_errors
        self.validation = Validation(validated.validation, [self.held_out], errors, member.classes)
        self._rows = member.held_out[0].nonzero()[:, 0]
        self._unread: list[Tensor] = []  # for each round [outputs, held-out rows]
        self._first_round: Boosted | None = None  # which knows the link

    def add_round(self, raw_scores: Tensor, driver: BoostingDriver) -> None:
        """Note the latest `raw_scores` [outputs, rows]. Scoring reads the device, so it takes many rounds at once."""
        if self._first_round is None:
            self._first_round = driver.model()
        self._unread.append(raw_scores.index_select(1, self._rows))

        n_unread = len(self._unread)
        is_full = n_unread >= ROUNDS_PER_READ or n_unread * self._unread[0].numel() >= MAX_UNREAD_SCORES
        if is_full or self.validation.is_due(self.validation.n_rounds + n_unread):
            self._read()

    def finish(self, driver: BoostingDriver, index: int) -> None:
        """Take the model of the best round from the `driver`, in whose batch this member has the `index`."""
        self._read()
        stop_reason = "early_stopping" if self.validation.exhausted else None
        self.model = driver.model(index, self.validation.best_round, stop_reason)

    def _read(self) -> None:
        if self._unread:
            assert self._first_round is not None
            self.validation.follow_raw(self._first_round, torch.stack(self._unread).transpose(1, 2))
            self._unread = []
