"""Ranks on one machine send through shared memory, and others through the group's back end. Both give the same."""

import os
import sys
import tempfile
from datetime import timedelta
from unittest import mock

import pytest
import torch
from torch import distributed as dist

from tests.distributed.ranks import Ranks
from torch_boost.distributed import group as groups
from torch_boost.distributed import shared_memory
from torch_boost.distributed.group import Group

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems have no /dev/shm")

CPU = torch.device("cpu")
SLOT_BYTES = 64


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        yield name


def messages(rank):
    """Some are longer than a slot, or have fewer entries than there are ranks."""
    generator = torch.Generator().manual_seed(rank)
    shapes = [(), (0,), (2, 0), (1,), (2,), (8,), (9,), (5, 7, 3)]
    integers = [torch.randint(-(2**60), 2**60, shape, generator=generator) for shape in shapes]
    return [*integers, integers[-1].transpose(0, 2), integers[-1].int() >> 4]


def floats(rank):
    return torch.linspace(rank, 9, 50, dtype=torch.float64, requires_grad=True)


def talk(folder, is_elsewhere):
    """Return what the messages bring, and whether they went through memory."""
    with (
        mock.patch.multiple(shared_memory, SHARED_FOLDER=folder, SLOT_BYTES=SLOT_BYTES),
        mock.patch.object(groups, "_memories", {}),
        mock.patch("numpy.memmap", wraps=shared_memory.np.memmap) as memmap,
        mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce,
    ):
        memmap.side_effect = FileNotFoundError if is_elsewhere else None
        group = Group(CPU)
        stacks = [group.stacked(own).detach() for own in [*messages(group.rank), floats(group.rank)]]
        sums = [group.summed(own.clone()) for own in messages(group.rank)]
    return stacks, sums, not all_reduce.called


@pytest.mark.parametrize("case", ["one machine", "no folder", "the last rank is elsewhere"])
def test_sums_and_stacks_are_the_same_however_they_travel(ranks, folder, case):
    offered = f"{folder}/missing" if case == "no folder" else folder
    jobs = [(offered, "elsewhere" in case and rank == ranks.size - 1) for rank in range(ranks.size)]
    sent = [[*messages(rank), floats(rank)] for rank in range(ranks.size)]
    expected_stacks = [torch.stack(parts) for parts in zip(*sent, strict=True)]
    expected_sums = [stack.sum(0, dtype=stack.dtype) for stack in expected_stacks[:-1]]

    for stacks, sums, used_memory in ranks.run(talk, jobs):
        torch.testing.assert_close(stacks, expected_stacks, rtol=0, atol=0)
        torch.testing.assert_close(sums, expected_sums, rtol=0, atol=0)
        assert used_memory == (case == "one machine")
    assert os.listdir(folder) == []


def sum_of_ones(folder, length):
    with mock.patch.object(shared_memory, "SHARED_FOLDER", folder), mock.patch.object(groups, "_memories", {}):
        return Group(CPU).summed(torch.ones(length, dtype=torch.int64))


def test_messages_of_different_lengths_raise_on_all(three, folder):
    outcomes = three.outcomes(sum_of_ones, [(folder, 2), (folder, 2), (folder, 4)])
    assert ["out of step" in str(outcome) for outcome in outcomes] == [True] * 3


def talk_without(folder, absent_rank, leaves):
    """In a new process group, the absent rank either `leaves` it or stays silent. It lives on, and keeps its memory."""
    rank = dist.get_rank()
    dist.barrier()
    dist.destroy_process_group()
    store = dist.FileStore(f"{folder}/store", 2)
    dist.init_process_group("gloo", None, timedelta(seconds=60 if leaves else 3), 2, rank, store)
    group = Group(CPU)
    kept = group._shared_memory()

    message = None
    if rank != absent_rank:
        with pytest.raises(RuntimeError) as raised:
            group.summed(torch.ones(4, dtype=torch.int64))
        message = str(raised.value)
    elif leaves:
        dist.destroy_process_group()
    store.set(f"done {rank}", "")
    store.wait([f"done {1 - rank}"], timedelta(seconds=100))
    return message, kept is not None


@pytest.mark.parametrize(
    ("absent_rank", "leaves", "expected"),
    [(0, True, "has stopped"), (1, True, "has stopped"), (1, False, "within the process group's timeout")],
)
def test_a_rank_waits_no_longer_than_under_gloo(tmp_path, folder, absent_rank, leaves, expected):
    ranks = Ranks(2, tmp_path)
    try:
        message, used_memory = ranks.run(talk_without, [(folder, absent_rank, leaves)] * 2)[1 - absent_rank]
    finally:
        ranks.stop(at_once=True)
    assert used_memory
    assert expected in message
