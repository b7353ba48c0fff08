"""The ranks of `torch.distributed`, and the few ways in which they talk. All ranks must make the same calls."""

import math
import pickle
import weakref
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from torch_boost.distributed.shared_memory import SharedMemory, share_memory

Result = TypeVar("Result")

_memories: weakref.WeakKeyDictionary[Any, SharedMemory | None] = weakref.WeakKeyDictionary()  # by process group


class _Failure(NamedTuple):
    """An error, as it travels to the other ranks. The error itself might not survive pickling."""

    kind: type[Exception]
    message: str

    @classmethod
    def of(cls, error: Exception) -> "_Failure":
        for kind in (ValueError, TypeError, MemoryError, FileNotFoundError):
            if isinstance(error, kind):
                return cls(kind, str(error))
        return cls(RuntimeError, repr(error))


class Group:
    """The default process group. Tensors may be on any device, and results come back to that device."""

    def __init__(self, device: torch.device) -> None:
        """`device` is where this rank trains."""
        if not (dist.is_available() and dist.is_initialized()):
            raise RuntimeError(
                "distributed=True needs a process group. Start the script with torchrun and call "
                "torch.distributed.init_process_group() before fit, or pass distributed=False."
            )
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        self.wire = wire_device(dist.get_backend_config(), device)

    def _shared_memory(self) -> SharedMemory | None:
        """Return what stands in for gloo if all ranks are on one machine. The first call is itself a collective."""
        if self.wire.type != "cpu" or self.size == 1 or "cpu:gloo" not in dist.get_backend_config():
            return None
        world: Any = dist.group.WORLD
        if world not in _memories:
            timeout = world._get_backend(self.wire).options._timeout  # torch has no public way to read it
            memory = share_memory(self.rank, self.size, self.each, timeout.total_seconds())
            if memory is not None:
                weakref.finalize(world, memory.close)
            _memories[world] = memory
        return _memories[world]

    def even_spans(self, n_items: int) -> list[slice]:
        """Divide `n_items` evenly into one consecutive span for each rank. Rank 0 always has the first item."""
        edges = [math.ceil(rank * n_items / self.size) for rank in range(self.size + 1)]
        return [slice(start, stop) for start, stop in pairwise(edges)]

    def each(self, work: Callable[[], Result]) -> list[Result]:
        """Run `work`, which must not talk to other ranks, and return all ranks' results. If one fails, all raise."""
        local_error = None
        try:
            outcome: bytes | _Failure = pickle.dumps(work(), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            local_error = error
            outcome = _Failure.of(error)

        outcomes: list[Any] = [None] * self.size
        with torch.cuda.device(self.wire if self.wire.type == "cuda" else -1):  # NCCL sends from the current device
            dist.all_gather_object(outcomes, outcome)

        for rank, received in enumerate(outcomes):
            if isinstance(received, _Failure):
                raise received.kind(f"On rank {rank}: {received.message}") from local_error
        return [pickle.loads(received) for received in outcomes]

    def together(self, work: Callable[[], Result]) -> Result:
        """Return this rank's result of `work`, once it is known that no rank has failed."""
        error = None
        try:
            result = work()
        except Exception as raised:
            error = raised

        def raise_any_error() -> None:
            if error is not None:
                raise error

        has_failed = torch.tensor(int(error is not None), device="cpu")
        if self.stacked(has_failed).any():  # one small message, since rounds call this
            self.each(raise_any_error)
        return result

    def stacked(self, local: Tensor) -> Tensor:
        """Return every rank's small tensor [ranks, ...]."""
        if memory := self._shared_memory():
            return memory.stacked(local.cpu()).to(local.device)
        sent = torch.stack([local.to(self.wire)] * self.size)
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)  # one hop, where gloo's all_gather goes round a ring
        return received.to(local.device)

    def joined(self, local: Tensor, sizes: Sequence[int]) -> Tensor:
        """Return the rows of all ranks, which have `sizes` of them, in rank order."""
        all_rows = local.new_empty((sum(sizes), *local.shape[1:]))
        for rank, rank_rows in enumerate(all_rows.split(list(sizes))):
            if len(rank_rows) == 0:
                continue
            if rank == self.rank:
                message = local.to(self.wire).contiguous()
            else:
                message = torch.empty_like(rank_rows, device=self.wire)
            dist.broadcast(message, rank)
            rank_rows.copy_(message)
        return all_rows

    def exchanged(self, parts: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
        """Send each rank its entry of `parts`, and return what each has sent here, flat and of these `sizes`."""
        sent_sizes = [part.numel() for part in parts]
        sent = parts[0].new_empty(sum(sent_sizes), device=self.wire)
        for slot, part in zip(sent.split(sent_sizes), parts, strict=True):
            slot.view(part.shape).copy_(part)

        received = sent.new_empty(sum(sizes))
        dist.all_to_all_single(received, sent, list(sizes), sent_sizes)
        return list(received.split(list(sizes)))

    def summed(self, local: Tensor) -> Tensor:
        """Return the sum of the ranks' integers, entry by entry. `local` may be overwritten."""
        values = local.to(self.wire).contiguous()
        if memory := self._shared_memory():
            memory.all_reduce(values)
        else:
            dist.all_reduce(values)
        return values.to(local.device)

    def broadcast(self, values: Tensor, source: int) -> None:
        """Overwrite `values` with those of the rank `source`."""
        message = values.to(self.wire)
        dist.broadcast(message, source)
        values.copy_(message)

    def merge_bits(self, words: Tensor) -> None:
        """Overwrite int64 `words` with the bitwise or of all ranks'. No two ranks may have set the same bit."""
        words.copy_(self.summed(words))  # without a carry, a sum is the bitwise or that NCCL lacks

    def merged(self, *parts: Tensor) -> list[Tensor]:
        """Return each entry of `parts` from the one rank on which it is not zero. They travel as one message."""
        n_words = [part.nbytes // 8 + 1 for part in parts]
        words = parts[0].new_zeros(sum(n_words), dtype=torch.int64)
        views = []
        for slot, part in zip(words.split(n_words), parts, strict=True):
            view = slot.view(part.dtype)[: part.numel()].view(part.shape)
            view.copy_(part)
            views.append(view)

        self.merge_bits(words)
        return views


def wire_device(backends: str, device: torch.device) -> torch.device:
    """Return where messages must lie, given a group's `backends`, such as "cpu:gloo,cuda:nccl"."""
    by_device_type = dict(pair.split(":") for pair in backends.split(","))
    if by_device_type.get(device.type, "gloo") != "gloo":
        return device
    if "cpu" in by_device_type:
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())
