"""The scheduler, driven as a tree builder would: many short phases, of any kind and size, in no fixed order."""

import numpy as np
import pytest

from torch_boost.kernels.cpu.runtime import scheduler
from torch_boost.kernels.cpu.runtime.instructions import atomic_add
from torch_boost.kernels.cpu.runtime.jit import entry, kernel


@kernel
def take_part(board, phase, thread, tally):
    for turn in range(scheduler.count_pieces(board, phase)):
        first, last = scheduler.claim(board, phase, thread, turn)
        for item in range(first, last):
            atomic_add(tally, item, phase.kind)
        scheduler.mark_done(board, last - first)


@entry
def help_out(board, thread, tally):
    phase = scheduler.current_phase(board)
    while phase.kind != scheduler.LEAVE:
        take_part(board, phase, thread, tally)
        phase = scheduler.next_phase(board, phase)


@entry
def count_wrong_items(board, kinds, sizes, tally):
    wrong = 0
    for step in range(len(kinds)):
        phase = scheduler.announce(board, kinds[step], sizes[step])
        take_part(board, phase, scheduler.LEADER, tally)
        scheduler.wait_until_done(board, phase)
        for item in range(len(tally)):
            expected = kinds[step] if item < sizes[step] else 0
            if tally[item] != expected:
                wrong += 1
            tally[item] = 0
    return wrong


def started(n_threads, tally):
    help_out(idle_board(), 1, tally)  # compiled now, so that the helpers are in time
    threads = scheduler.Scheduler(n_threads, help_out, tally)
    threads.start()
    return threads


def idle_board():
    threads = scheduler.Scheduler(2, help_out)
    threads.dismiss()
    return threads.board


@pytest.mark.parametrize("n_threads", [1, 2, 3])
def test_each_item_of_each_phase_is_done_once(n_threads):
    rng = np.random.default_rng(0)
    tally = np.zeros(40, np.int64)
    kinds = rng.integers(1, 256, 50_000)
    sizes = rng.integers(0, len(tally) + 1, 50_000)
    threads = started(n_threads, tally)
    try:
        wrong = count_wrong_items(threads.board, kinds, sizes, tally)
    finally:
        threads.dismiss()
    assert wrong == 0


@entry
def count_late_claims(board):
    stale = scheduler.announce(board, 1, 3)
    for turn in range(scheduler.count_pieces(board, stale)):
        first, last = scheduler.claim(board, stale, 0, turn)
        scheduler.mark_done(board, last - first)
    scheduler.announce(board, 2, 100)
    claimed = 0
    for turn in range(scheduler.count_pieces(board, stale)):
        claimed += scheduler.claim(board, stale, 1, turn)[1]
    return claimed


def test_a_late_helper_gets_nothing_of_a_phase_that_is_over():
    assert count_late_claims(idle_board()) == 0


@entry
def rest(board):
    scheduler.rest(board)


def test_helpers_leave_a_resting_leader_and_come_back():
    threads = started(2, np.zeros(1, np.int64))
    rest(threads.board)
    (first,) = threads._helpers
    assert first.result(timeout=60) is None
    threads.start()
    assert threads._helpers[0] is not first
