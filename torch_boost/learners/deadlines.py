"""Sharing out the time until a batch's deadline."""

import time
from collections.abc import Iterator
from dataclasses import replace

from torch_boost.learners.batch import Batch


def has_passed(deadline: float | None) -> bool:
    """Say whether there is a deadline, and it has come."""
    return deadline is not None and time.monotonic() >= deadline


def with_time_fraction(batch: Batch, fraction: float) -> Batch:
    """Return `batch` with a `fraction` of the time that it has left. What it does not use remains for later work."""
    if batch.deadline is None:
        return batch
    now = time.monotonic()
    return replace(batch, deadline=now + fraction * (batch.deadline - now))


def one_by_one(batch: Batch) -> Iterator[Batch]:
    """Yield each member alone, with an equal part of the time that is left when its turn comes."""
    for number, member in enumerate(batch.singles()):
        yield with_time_fraction(member, 1 / (len(batch) - number))
