"""Ranks on one machine send through shared memory, and others through the group's back end. Both give the same."""

import os
import sys
import tempfile
from unittest import mock

import pytest
import torch
from torch import distributed as dist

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


def talk_without(folder, absent_rank, stays):
    """The absent rank drops its sockets, as a process does when it dies, or else `stays` silent."""
    group = Group(CPU)
    with mock.patch.object(shared_memory, "SHARED_FOLDER", folder):
        shared = shared_memory.share_memory(group.rank, group.size, group.each, timeout=0.2 if stays else 100)
    message = None
    if group.rank != absent_rank:
        with pytest.raises(RuntimeError) as raised:
            shared.all_reduce(torch.ones(4, dtype=torch.int64))
        message = str(raised.value)
    elif not stays:
        del shared
    dist.barrier()
    return message


@pytest.mark.parametrize("absent_rank", [0, 1])
@pytest.mark.parametrize(("stays", "expected"), [(False, "has stopped"), (True, "has not answered in time")])
def test_a_rank_does_not_wait_for_ever(two, folder, absent_rank, stays, expected):
    found = two.run(talk_without, [(folder, absent_rank, stays)] * 2)
    assert expected in found[1 - absent_rank]
