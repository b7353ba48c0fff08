"""Sharing short phases of work among threads that wait in machine code.

Handing work to a Python thread takes 80 µs, and a phase may last 10. So the leader, thread 0, announces each phase on
a board, and everyone claims pieces of it from there. A helper that is late or absent costs nothing, since the leader
does whatever is unclaimed. Every thread takes part in a phase in the same way:

    for turn in range(count_pieces(board, phase)):
        first, last = claim(board, phase, thread, turn)
        ...  # the work of `phase.kind` on the items from `first` up to `last`
        mark_done(board, last - first)

The leader puts that between `announce` and `wait_until_done`, and in the end calls `rest` or dismisses the helpers.
A helper starts from `current_phase`, and goes on to `next_phase` until the kind is `LEAVE`.
"""

import os
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from torch_boost.kernels.cpu.runtime import threads
from torch_boost.kernels.cpu.runtime.instructions import (
    atomic_add,
    atomic_load,
    atomic_max,
    atomic_store,
    pause,
    yield_core,
)
from torch_boost.kernels.cpu.runtime.jit import Kernel, inline

LEADER = 0  # the thread
LEAVE = -1  # the kind of phase that sends a helper away

# The slots of a board. Those that several threads write have a cache line each.
_LINE = 8  # int64s in a cache line
_TICKET = 0  # of the open phase
_RESTING = 1  # the ticket at which the leader began to rest
_DISMISSED = 2
_NOTICES = 3  # two slots, for even and odd tickets: `n_items * _KINDS + kind`
_DONE = _LINE  # how many items of the open phase
_CLAIMS = 2 * _LINE  # then a line for each piece: the last ticket under which it was claimed

_KINDS = 256
_PIECES_PER_THREAD = 8
_SPINS = 1000  # some tens of microseconds, after which a waiting thread offers its core to others
_POLLS_PER_YIELD = 50  # about as long
_IDLE_POLLS = 300_000  # a few milliseconds


class Phase(NamedTuple):
    """An announcement. A new board shows ticket 0, of kind 0 and with no items."""

    ticket: int  # counts the announcements
    kind: int  # the kernel's own number for the work, below 256
    n_items: int


class Scheduler:
    """A board, and helpers that run `function(board, thread, *arguments)` until `dismiss` or its own deletion."""

    def __init__(self, n_threads: int, function: Kernel, *arguments: Any) -> None:
        self.board = np.zeros(_CLAIMS + _LINE * _PIECES_PER_THREAD * n_threads, np.int64)
        weakref.finalize(self, self.board.put, _DISMISSED, 1)
        self._function = function
        self._arguments = arguments
        self._helpers: list[Future[None] | None] = [None] * (n_threads - 1)
        if n_threads > 1:
            _with_helpers[id(self)] = self

    def start(self) -> None:
        """Start the helpers that are not running. They leave when the leader has rested for a while."""
        self.board[_DISMISSED] = 0
        for index, helper in enumerate(self._helpers):
            if not _is_running(helper):
                self._helpers[index] = threads.start(self._function, self.board, index + 1, *self._arguments)

    @contextmanager
    def leading(self) -> Iterator[None]:
        """Keep the helpers, however long the leader works alone, and let it rest afterwards."""
        try:
            self.board[_RESTING] = -1
            self.start()
            yield
        finally:
            self.board[_RESTING] = self.board[_TICKET]

    def dismiss(self) -> None:
        """Let the helpers leave now, until the next `start`."""
        self.board[_DISMISSED] = 1

    def is_left_to_helpers(self) -> bool:
        """Say whether the leader rests while helpers are still at work on the open phase."""
        ticket = self.board[_TICKET]
        is_resting = self.board[_RESTING] == ticket
        n_items = self.board[_NOTICES + ticket % 2] // _KINDS
        is_open = self.board[_DONE] < n_items
        return is_resting and is_open and any(map(_is_running, self._helpers))

    def forget_helpers(self) -> None:
        """Start afresh in a forked child, which has none of its parent's threads."""
        self._helpers = [None] * len(self._helpers)


def _is_running(helper: Future[None] | None) -> bool:
    return helper is not None and not helper.done()


_with_helpers = weakref.WeakValueDictionary[int, Scheduler]()


def _before_fork() -> None:
    """Let helpers finish what they have claimed. A child has none, and its leader would wait for those pieces."""
    for reference in _with_helpers.valuerefs():
        scheduler = reference()
        while scheduler is not None and scheduler.is_left_to_helpers():
            time.sleep(1e-4)


def _after_fork() -> None:
    for scheduler in _with_helpers.values():
        scheduler.forget_helpers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


@inline
def _wait(n_polls: int) -> int:
    """Wait a moment longer, after `n_polls` in vain, and return how many polls that was worth."""
    if n_polls < _SPINS:
        pause()
        return 1
    yield_core()  # the thread that is waited for may need this very core
    return _POLLS_PER_YIELD


@inline
def announce(board: np.ndarray, kind: int, n_items: int) -> Phase:
    """Open a phase. The last one must be done."""
    ticket = board[_TICKET] + 1
    atomic_store(board, _DONE, 0)
    atomic_store(board, _NOTICES + ticket % 2, n_items * _KINDS + kind)
    atomic_store(board, _TICKET, ticket)
    return Phase(ticket, np.int64(kind), np.int64(n_items))  # type: ignore[arg-type]


@inline
def current_phase(board: np.ndarray) -> Phase:
    """Return the last announcement. Two notices take turns, so one is intact while its ticket is still shown."""
    while True:
        ticket = atomic_load(board, _TICKET)
        notice = atomic_load(board, _NOTICES + ticket % 2)
        if atomic_load(board, _TICKET) == ticket:
            return Phase(ticket, notice % _KINDS, notice // _KINDS)


@inline
def next_phase(board: np.ndarray, phase: Phase) -> Phase:
    """Wait for a later phase, or return one of kind `LEAVE`."""
    n_polls = 0
    n_idle_polls = 0  # those while the leader rests
    while atomic_load(board, _TICKET) == phase.ticket:
        if n_idle_polls >= _IDLE_POLLS or atomic_load(board, _DISMISSED):
            return Phase(phase.ticket, np.int64(LEAVE), np.int64(0))  # type: ignore[arg-type]
        waited = _wait(n_polls)
        n_polls += waited
        if atomic_load(board, _RESTING) == phase.ticket:
            n_idle_polls += waited
    return current_phase(board)


@inline
def _count_threads(board: np.ndarray) -> int:
    return (len(board) - _CLAIMS) // (_LINE * _PIECES_PER_THREAD)


@inline
def count_pieces(board: np.ndarray, phase: Phase) -> int:
    """Return how many turns a thread takes at `claim`: a single one if it is alone."""
    n_threads = _count_threads(board)
    max_pieces = _PIECES_PER_THREAD * n_threads if n_threads > 1 else 1
    return min(phase.n_items, max_pieces)


@inline
def claim(board: np.ndarray, phase: Phase, thread: int, turn: int) -> tuple[int, int]:
    """Return the items of a piece, or none if it is taken, as is every piece of a phase that is over."""
    n_pieces = count_pieces(board, phase)
    n_threads = _count_threads(board)
    # Starting at a piece of its own, a thread finds the same data in its cache each time that a phase comes round.
    first_piece = (thread * n_pieces + n_threads - 1) // n_threads
    piece = (first_piece + turn) % n_pieces

    slot = _CLAIMS + _LINE * piece
    looks_free = atomic_load(board, slot) < phase.ticket  # a read is cheaper than a failed write
    if looks_free and atomic_max(board, slot, phase.ticket) < phase.ticket:
        return piece * phase.n_items // n_pieces, (piece + 1) * phase.n_items // n_pieces
    return 0, 0


@inline
def mark_done(board: np.ndarray, n_items: int) -> None:
    """Report claimed items as done."""
    if n_items:
        atomic_add(board, _DONE, n_items)


@inline
def wait_until_done(board: np.ndarray, phase: Phase) -> None:
    """Return when all items are done, and the leader sees all that was written for them."""
    n_polls = 0
    while atomic_load(board, _DONE) < phase.n_items:
        n_polls += _wait(n_polls)


@inline
def rest(board: np.ndarray) -> None:
    """Let the helpers leave unless another phase comes soon. They still work on the one that is open."""
    atomic_store(board, _RESTING, board[_TICKET])
