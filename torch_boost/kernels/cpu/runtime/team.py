"""A parallel loop that Python or a kernel can start within a microsecond, since its helpers wait in machine code.

The loop's body is a *task*: a kernel `task(state, item, thread)`, whose `state` is a struct. A loop returns when all
its items are done. The stump search leaves a phase open on returning, so it uses the `scheduler` directly.
"""

import threading
from collections.abc import Callable
from typing import Any

from torch_boost.kernels.cpu.runtime import scheduler, threads
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int64s
from torch_boost.kernels.cpu.runtime.structs import Struct, address, address_of, call_task, from_python, kernel_address


class Board(Struct):
    """What the threads of a team share."""

    n_threads: int
    slots: Int64s  # the scheduler's
    task: int  # of the open loop, as is `state`. A thread reads them once it has claimed items, so they are that loop's
    state: int
    lead: Callable[["Board", int, int, int], None]


class Team:
    """The calling thread, which is thread 0, and helpers, which leave after a few idle milliseconds."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        board = Board(n_threads=n_threads, lead=_lead)

        def help_out(slots: Any, thread: int) -> None:
            from_python(_help)(board, thread)

        self._helpers = scheduler.Scheduler(n_threads, help_out)
        board.slots = self._helpers.board
        self.board = board
        if n_threads > 1:
            kernel_address(_help)  # a helper that compiled it would hold the GIL

    def for_each(self, task: Any, state: Struct, n_items: int) -> None:
        """Run a task on every item. A single item stays on this thread, and may run loops of its own on the board."""
        lead = from_python(_lead)
        arguments = (self.board, kernel_address(task), address(state), n_items)
        if self.n_threads == 1:
            lead(*arguments)
            return
        threads.when_cores_are_needed(self._helpers.dismiss)
        with self._helpers.leading():
            lead(*arguments)


class _ThreadTeams(threading.local):
    def __init__(self) -> None:
        self.by_size: dict[int, Team] = {}


_teams = _ThreadTeams()


def team_of(n_threads: int) -> Team:
    """Return this thread's team of a size, so that the passes of a round all find the same helpers."""
    if n_threads not in _teams.by_size:
        _teams.by_size[n_threads] = Team(n_threads)
    return _teams.by_size[n_threads]


@inline
def for_each(board: Board, task: Any, state: Any, n_items: int) -> None:
    """In a kernel, run a task on every item. Only a team's thread 0 may call this."""
    board.lead(board, address_of(task), address_of(state), n_items)


@kernel
def _lead(board: Board, task: int, state: int, n_items: int) -> None:
    if board.n_threads == 1 or n_items <= 1:
        for item in range(n_items):
            call_task(task, state, item, scheduler.LEADER)
        return
    board.task = task
    board.state = state
    phase = scheduler.announce(board.slots, 0, n_items)
    _take_part(board, phase, scheduler.LEADER)
    scheduler.wait_until_done(board.slots, phase)


@kernel
def _help(board: Board, thread: int) -> None:
    phase = scheduler.current_phase(board.slots)
    while phase.kind != scheduler.LEAVE:
        _take_part(board, phase, thread)
        phase = scheduler.next_phase(board.slots, phase)


@kernel
def _take_part(board: Board, phase: scheduler.Phase, thread: int) -> None:
    n_done = 0
    for turn in range(scheduler.count_pieces(board.slots, phase)):
        first, last = scheduler.claim(board.slots, phase, thread, turn)
        for item in range(first, last):
            call_task(board.task, board.state, item, thread)
        n_done += last - first
    scheduler.mark_done(board.slots, n_done)
