"""The ranks of `torch.distributed`, and the few ways in which they talk. All ranks must make the same calls."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist
from torch.nn.functional import pad

Result = TypeVar("Result")

_PASSED_ON = (ValueError, TypeError, MemoryError)  # any other error reaches the other ranks as a RuntimeError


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

    def each(self, work: Callable[[], Result]) -> list[Result]:
        """Run `work`, which must not talk to other ranks, and return all ranks' results. If one fails, all raise."""
        failure = None
        try:
            message: Any = pickle.dumps(work(), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            kind = next((kind for kind in _PASSED_ON if isinstance(error, kind)), RuntimeError)
            failure = error
            message = (kind, str(error) if isinstance(error, kind) else repr(error))
        messages: list[Any] = [None] * self.size
        with torch.cuda.device(self.wire if self.wire.type == "cuda" else -1):  # NCCL sends from the current device
            dist.all_gather_object(messages, message)
        for rank, sent in enumerate(messages):
            if isinstance(sent, tuple):
                raise sent[0](f"On rank {rank}: {sent[1]}") from failure
        return [pickle.loads(sent) for sent in messages]

    def together(self, work: Callable[[], Result]) -> Result:
        """Return this rank's result of `work`, once it is known that no rank has failed."""
        kept: list[Result] = []
        self.each(lambda: kept.append(work()))
        return kept[0]

    def stacked(self, own: Tensor) -> Tensor:
        """Return every rank's small tensor [ranks, ...]."""
        sent = torch.stack([own.to(self.wire)] * self.size)
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)  # one hop, where gloo's all_gather goes round a ring
        return received.to(own.device)

    def joined(self, own: Tensor, sizes: Sequence[int]) -> Tensor:
        """Return the rows of all ranks, which have `sizes` of them, in rank order."""
        whole = own.new_empty((sum(sizes), *own.shape[1:]))
        for rank, part in enumerate(whole.split(list(sizes))):
            if len(part):
                sent = own.to(self.wire).contiguous() if rank == self.rank else torch.empty_like(part, device=self.wire)
                dist.broadcast(sent, rank)
                part.copy_(sent)
        return whole

    def exchanged(self, parts: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
        """Send each rank its entry of `parts`, and return what each has sent here, flat and of these `sizes`."""
        counts = [part.numel() for part in parts]
        sent = parts[0].new_empty(sum(counts), device=self.wire)
        for place, part in zip(sent.split(counts), parts, strict=True):
            place.view(part.shape).copy_(part)
        received = sent.new_empty(sum(sizes))
        dist.all_to_all_single(received, sent, list(sizes), counts)
        return list(received.split(list(sizes)))

    def lowest(self, own: Tensor) -> Tensor:
        """Return the least of the ranks' values, entry by entry."""
        values = own.to(self.wire, memory_format=torch.contiguous_format, copy=True)
        dist.all_reduce(values, dist.ReduceOp.MIN)
        return values.to(own.device)

    def spread(self, words: Tensor, source: int | None = None) -> None:
        """Overwrite int64 `words` with rank `source`'s or, without one, set each bit that one rank alone has set."""
        sent = words.to(self.wire)
        if source is None:
            dist.all_reduce(sent)  # without a carry, a sum is the bitwise or that NCCL lacks
        else:
            dist.broadcast(sent, source)
        words.copy_(sent)

    def merged(self, *parts: Tensor) -> list[Tensor]:
        """Return each entry of `parts` from the one rank on which it is not zero. They travel as one message."""
        sizes = [part.nbytes // 8 + 1 for part in parts]
        words = parts[0].new_zeros(sum(sizes), dtype=torch.int64)
        views = [
            own.view(part.dtype)[: part.numel()].view(part.shape)
            for own, part in zip(words.split(sizes), parts, strict=True)
        ]
        for view, part in zip(views, parts, strict=True):
            view.copy_(part)
        self.spread(words)
        return views


def wire_device(backends: str, device: torch.device) -> torch.device:
    """Return where messages must lie, given a group's `backends`, such as "cpu:gloo,cuda:nccl"."""
    by_type = dict(pair.split(":") for pair in backends.split(","))
    if by_type.get(device.type, "gloo") != "gloo":
        return device
    return torch.device("cpu") if "cpu" in by_type else torch.device("cuda", torch.cuda.current_device())


def only(mine: Tensor, values: Tensor) -> Tensor:
    """Return `values` with zeros outside what is `mine`, a mask of their first axes, as `Group.merged` takes them."""
    return values.masked_fill(~mine.view(*mine.shape, *[1] * (values.ndim - mine.ndim)), 0)


def packed(flags: Tensor) -> Tensor:
    """Return the booleans along the last axis as bits of bytes."""
    flags = pad(flags.to(torch.uint8), (0, -flags.shape[-1] % 8)).unflatten(-1, (-1, 8))
    return (flags << torch.arange(8, dtype=torch.uint8, device=flags.device)).sum(-1, dtype=torch.uint8)


def unpacked(bits: Tensor, size: int) -> Tensor:
    """Return the first `size` booleans that were `packed`."""
    flags = bits[..., None] >> torch.arange(8, dtype=torch.uint8, device=bits.device) & 1
    return flags.flatten(-2)[..., :size].bool()
