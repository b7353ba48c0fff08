"""A torch Dataset or DataLoader of `(X, y)`. It is read only once, since it may shuffle, change or use up its rows."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torch.utils.data.sampler import RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from torch_boost.data.limits import check_memory
from torch_boost.data.streams import Progress, TableStream, batch_rows

BATCH_ROWS = 4096
SPOOLED_BYTES = 2**27  # a loader's features beyond these go to a temporary file

Loader = Dataset | DataLoader


class SpooledStream(TableStream):
    """The features that a loader has given, kept in a temporary file for the further passes."""

    def __init__(self, blocks: Iterator[Tensor]) -> None:
        self._file = tempfile.SpooledTemporaryFile(SPOOLED_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._blocks: list[tuple[int, Tensor]] = []  # where each starts, and its shape and type as a meta tensor
        for block in blocks:
            self._write(block)
        super().__init__(sum(len(like) for _, like in self._blocks), block.shape[1], block.device)

    def _write(self, block: Tensor) -> None:
        self._blocks.append((self._file.tell(), block.to("meta")))
        try:
            self._file.write(_bytes_of(block.cpu()))
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"The loader's rows cannot be kept in {tempfile.gettempdir()} ({error}). Set TMPDIR to a folder with "
                "room for them."
            ) from error

    def _read(self) -> Iterator[tuple[Tensor, str]]:
        n_read = 0
        for start, like in self._blocks:
            block = torch.empty(like.shape, dtype=like.dtype, device="cpu")
            self._file.seek(start)
            self._file.readinto(_bytes_of(block))
            yield block, f"the loader's rows from {n_read:,} on"
            n_read += len(block)


def _bytes_of(block: Tensor) -> Any:
    return block.reshape(-1).view(torch.uint8).numpy()


def is_shuffled(source: Loader) -> bool:
    """Say whether a loader is known to give its rows in a random order."""
    if not isinstance(source, DataLoader):
        return False
    sampler = getattr(source.batch_sampler, "sampler", source.sampler)
    return isinstance(sampler, RandomSampler | SubsetRandomSampler | WeightedRandomSampler)


def read_loader(source: Loader, *, labelled: bool, spool: bool, progress: Progress) -> list[Any]:
    """Return the features and, if `labelled`, the targets and any weights. `spool` makes a stream of the features."""
    if type(source) is TensorDataset:  # a subclass may transform its rows
        return next(_checked([source.tensors], labelled))

    # A loader without a generator draws from the global one, which a net in another thread may be using.
    loader = source if isinstance(source, DataLoader) else DataLoader(source, BATCH_ROWS, generator=torch.Generator())
    labels: list[list[Any]] = []  # of each block

    def features() -> Iterator[Tensor]:
        with progress("Reading", None) as advance:
            for X, *others in _in_blocks(_checked(loader, labelled)):
                labels.append(others)
                advance(len(X))
                yield X

    blocks = features()
    first = next(blocks, None)
    if first is None:
        raise ValueError("X has no rows: the Dataset or DataLoader is empty, or an earlier pass has used it up.")

    blocks = chain([first], blocks)
    X = SpooledStream(blocks) if spool and first.layout == torch.strided else _concatenate(list(blocks))
    return [X, *map(_concatenate, zip(*labels, strict=True))]


def _checked(batches: Iterable[Any], labelled: bool) -> Iterator[list[Any]]:
    """Yield each batch as `[X]` or, if `labelled`, as `[X, y]` or `[X, y, weight]`."""
    first: list[Any] = []
    for number, batch in enumerate(batches):
        parts = list(batch) if isinstance(batch, tuple | list) else [batch]
        if not labelled:
            parts = parts[:1]
        first = first or parts

        if len(parts) != len(first) or len(parts) not in ((2, 3) if labelled else (1,)):
            raise ValueError(
                f"A Dataset or DataLoader must yield (X, y) or (X, y, weight) throughout, but batch {number} has "
                f"{len(parts)} part(s)."
            )
        _check_batch(parts, first[0], number)
        yield parts


def _check_batch(parts: list[Any], first_X: Tensor, number: int) -> None:
    X, *labels = parts
    if not isinstance(X, Tensor) or X.ndim != 2:
        raise ValueError(
            "Each row of a Dataset or DataLoader must be one vector of features: a tensor or an array. Those of "
            f"batch {number} are not."
        )
    if X.shape[1] != first_X.shape[1]:
        raise ValueError(
            f"The batches of the DataLoader differ in their number of columns: batch {number} has {X.shape[1]}, but "
            f"batch 0 has {first_X.shape[1]}."
        )
    if any(getattr(part, "ndim", 1) == 0 or len(part) != len(X) for part in labels):
        raise ValueError(f"Batch {number} of the DataLoader has {len(X)} rows, but not as many targets or weights.")


def _in_blocks(batches: Iterable[list[Any]]) -> Iterator[list[Any]]:
    """Join small batches. Each is copied, since a loader may fill the same memory again."""
    pending: list[list[Any]] = []
    n_rows = 0
    for parts in batches:
        pending.append([part.detach().clone() if isinstance(part, Tensor) else list(part) for part in parts])
        n_rows += len(parts[0])
        if n_rows >= batch_rows(parts[0].shape[1]):
            yield list(map(_concatenate, zip(*pending, strict=True)))
            pending = []
            n_rows = 0
    if n_rows:
        yield list(map(_concatenate, zip(*pending, strict=True)))


def _concatenate(parts: Sequence[Any]) -> Any:
    if not isinstance(parts[0], Tensor):
        return [label for part in parts for label in part]
    if len(parts) == 1:
        return parts[0]

    if len({part.shape[1:] for part in parts}) > 1:
        raise ValueError("The batches of the DataLoader differ in their number of targets or weights for a row.")
    check_memory("Joining the batches", sum(part.nbytes for part in parts), parts[0].device)
    return torch.cat(list(parts))
