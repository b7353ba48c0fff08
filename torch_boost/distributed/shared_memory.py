"""Collectives for ranks on one machine. Over loopback, gloo's copies and threads would hold up every level."""

import os
import select
import socket
import struct
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

SHARED_FOLDER = "/dev/shm"
SLOT_BYTES = 2**20  # longer messages go in pieces, which stay in the cache
SPIN_SECONDS = 0.01  # before a waiting rank sleeps. Waking it would take longer than a message does
_NUMBER = struct.Struct("q")

Each = Callable[[Callable[[], Any]], list[Any]]  # as `Group.each`


class SharedMemory:
    """A slot for each rank's message, and one for their sum. Ranks wait on sockets, which also tell when one dies."""

    def __init__(self, rank: int, memory: Tensor, peers: list[socket.socket]) -> None:
        """Rank 0 has all the others as its `peers`, and they have it alone."""
        self._rank = rank
        self._slots = memory.view(-1, SLOT_BYTES)
        self._size = len(self._slots) - 1
        self._peers = peers

    def stacked(self, local: Tensor) -> Tensor:
        """Return every rank's tensor [ranks, ...]."""
        slots = self._slots.view(local.dtype)[: self._size]
        received = []
        for piece in local.detach().flatten().split(slots.shape[1]):
            messages = slots[:, : len(piece)]
            messages[self._rank] = piece
            self._barrier(local.nbytes)
            received.append(messages.clone())
            self._barrier(local.nbytes)
        return torch.cat(received, 1).view(self._size, *local.shape)

    def all_reduce(self, values: Tensor) -> None:
        """Overwrite contiguous `values` with the sum of all ranks'. Each rank adds up a share of the entries."""
        slots = self._slots.view(values.dtype)
        for piece in values.view(-1).split(slots.shape[1]):
            messages = slots[:, : len(piece)]
            messages[self._rank] = piece
            self._barrier(values.nbytes)
            first, second, *others, total = messages.tensor_split(self._size, 1)[self._rank]
            torch.add(first, second, out=total)
            for other in others:
                total += other
            self._barrier(values.nbytes)
            piece.copy_(messages[-1])  # no rank writes the sum again before the next barrier

    def close(self) -> None:
        """Let the other ranks know that this one has stopped."""
        _close(self._peers)

    def _barrier(self, n_bytes: int) -> None:
        """Wait for all ranks, whose messages must be equally long."""
        if self._rank == 0:
            agree = all(length == n_bytes for length in self._receive())
            self._send(n_bytes if agree else -1)
        else:
            self._send(n_bytes)
            agree = self._receive() == [n_bytes]
        if not agree:
            raise RuntimeError("The ranks are out of step: their messages differ in length.")

    def _send(self, number: int) -> None:
        for peer in self._peers:
            with suppress(ConnectionError):  # the next `_receive` reports it
                peer.sendall(_NUMBER.pack(number))

    def _receive(self) -> list[int]:
        return [_receive_number(peer) for peer in self._peers]


def _receive_number(peer: socket.socket) -> int:
    _spin_until_readable(peer)
    try:
        message = peer.recv(_NUMBER.size)
    except ConnectionError:
        message = b""
    except TimeoutError as error:
        raise RuntimeError("Another rank has not answered within the process group's timeout.") from error
    if not message:
        raise RuntimeError("Another rank has stopped. Its own output should say why.")
    return _NUMBER.unpack(message)[0]


def _spin_until_readable(peer: socket.socket) -> None:
    poller = select.poll()
    poller.register(peer, select.POLLIN)
    deadline = time.monotonic() + SPIN_SECONDS
    while not poller.poll(0) and time.monotonic() < deadline:
        os.sched_yield()


def share_memory(rank: int, size: int, each: Each, timeout: float) -> SharedMemory | None:
    """Return memory that all of several ranks can reach, or None on all of them."""
    each(lambda: None)  # so that the files last only a moment, however late a rank is
    with ExitStack() as stack:
        folder = None
        if rank == 0:
            with suppress(OSError):  # the system has no such folder, or it is full
                folder, listener = _offer(size, stack)
        folder = each(lambda: folder)[0]
        if folder is None:
            return None

        peers = []
        has_joined = False
        with suppress(OSError):  # this rank is on another machine
            memory = np.memmap(folder / "slots", np.uint8, "r+")
            if rank > 0:
                peers.append(_connect(folder))
            has_joined = True
        if not all(each(lambda: has_joined)):
            _close(peers)
            return None
        if rank == 0:
            peers = [listener.accept()[0] for _ in range(size - 1)]

    for peer in peers:
        peer.settimeout(timeout)
    return SharedMemory(rank, torch.from_numpy(memory), peers)


def _offer(size: int, stack: ExitStack) -> tuple[Path, socket.socket]:
    """Return a private folder with the slots and a socket. Its name is random, so no other machine has it."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="torch_boost-", dir=SHARED_FOLDER)))
    zeros = bytes((size + 1) * SLOT_BYTES)
    (folder / "slots").write_bytes(zeros)  # a sparse file could run out of room later, as a bus error
    listener = stack.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(folder / "socket"))
    listener.listen(size)
    return folder, listener


def _connect(folder: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(str(folder / "socket"))
        return peer.dup()


def _close(peers: list[socket.socket]) -> None:
    for peer in peers:
        peer.close()
