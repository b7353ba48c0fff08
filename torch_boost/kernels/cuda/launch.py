"""Declaring and launching kernels, and the sizes of their blocks."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.compiler import make_backend

INTERPRETED = bool(triton.knobs.runtime.interpret)  # Triton decides this when a kernel is declared
OPTIONS = {"enable_fp_fusion": False}  # a fused multiply-add could score one cut differently in two kernels
NO_SPILLS = {"maxnreg": 255}  # without a stated limit, the assembler spills to fit more programs at once
FEW_REGISTERS = {"maxnreg": 128}  # for a kernel of many programs that fits: 16 warps then share a multiprocessor
COMPILERS_BYTES = 1024  # of shared memory, left to the reductions of a kernel that has an array there
INFINITY = tl.constexpr(float("inf"))

Argument = Tensor | tuple[Tensor, ...] | int


class Tiling(NamedTuple):
    """How work is shared out. It changes no result. Blocks are powers of two, and the defaults suit an H100."""

    bin: int = 512  # entries of a sorted column per bin; a bin that ends a tie may have almost twice as many
    cells: int = 512  # gathered at once by a warp that sums bins
    sums: int = 128  # members times classes, kept in that warp's registers
    summed_bins: int = 8  # per program
    bounded_bins: int = 128  # per program
    scanned_bins: int = 256  # per program, at most
    scanners: int = 2048  # programs among which a small search shares its bins, so that it still fills the card
    block: int = 1024  # of a pass over rows or scores
    width: int | None = None  # members whose weights lie side by side; None chooses by their number
    bands: int | None = None  # passes over the index, each for some of the rows; 0 for atomics; None by the L2 cache
    cached_bytes: int = 24 * 2**20  # of the histograms that a tree's rows are added to at a time
    levels: int = 10  # of a tree that may have histograms, if it is exact
    copies: int = 32  # of a binned histogram, at most, among which the rows are shared so that atomics seldom collide
    processors: int = 132  # of the card
    shared_words: int = 28_928  # of 8 bytes, that a program's histograms may take: an H100's
    shared_rows: int = 2048  # that such a program has in hand
    min_shared_features: int = 2  # whose histograms must fit there together, or global atomics are as fast
    parts: int = 512  # of a member's rows, at most, whose floats are each summed by one program
    part_sums: int = 2**20  # parts times nodes, at most
    other_groups: int = 8  # of categories, with which a block of groups is compared at a time

    def count_parts(self, n_rows: int, n_nodes: int) -> int:
        """Return into how many parts a member's rows are cut, if each has sums for `n_nodes`."""
        return max(1, min(self.parts, ceil_div(n_rows, self.block), self.part_sums // n_nodes))

    def scan_groups(self, n_columns: int, n_edges: int) -> int:
        """Return among how many programs the bins of each of `n_columns` are scanned."""
        needed = ceil_div(n_edges, self.scanned_bins)
        to_fill_the_card = min(n_edges // 2, self.scanners // n_columns)
        return max(needed, to_fill_the_card)


def card_tiling(device: torch.device) -> Tiling:
    """Return the tiling for the multiprocessors and the shared memory that `device` has."""
    if device.type != "cuda":
        return Tiling()
    card: Any = torch.cuda.get_device_properties(device)
    shared_words = (card.shared_memory_per_block_optin - COMPILERS_BYTES) // 8
    return Tiling(processors=card.multi_processor_count, shared_words=shared_words)


class Scratch:
    """Memory that is handed out again and again, so that a round allocates none."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._memory = torch.empty(0, dtype=dtype, device=device)
        self._views: dict[tuple[int, ...], Tensor] = {}

    def __call__(self, *shape: int) -> Tensor:
        """Return the start of the memory in a shape. It holds what it did, unless it had to grow."""
        if shape not in self._views:
            size = math.prod(shape)
            if size > len(self._memory) or len(self._views) > 64:
                self._views.clear()
            if size > len(self._memory):
                self._memory = self._memory.new_empty(size)
            self._views[shape] = self._memory[:size].view(shape)
        return self._views[shape]


def kernel(function: Callable[..., None]) -> Any:
    """Declare a kernel that is compiled once for all values of its integers.

    They are all annotated `tl.int64`, so that no offset computed from them wraps. Floats travel in tensors, since
    an argument would be rounded to float32. A `NamedTuple` may group tensors, but no integers: Triton narrows those
    in a tuple to 32 bits, and compiles again for some of their values.
    """
    integers = [name for name, kind in function.__annotations__.items() if kind is tl.int64]
    return triton.jit(function, do_not_specialize=integers)


def launch(
    function: Any,
    n_programs: int,
    first: Tensor,
    /,
    *rest: Argument,
    warps: int = 4,
    shared_words: int = 0,
    **sizes: int,
) -> None:
    """Queue a kernel on the current stream of the device of `first`. Tensors go by position, and sizes by name."""
    if first.is_meta or not n_programs:
        return
    grid = (n_programs,)  # only the first axis goes beyond 65,535
    on_its_device = torch.cuda.device(first.device) if first.is_cuda else nullcontext()
    with on_its_device:
        if shared_words and not INTERPRETED:
            _reserve(function.warmup(first, *rest, grid=grid, num_warps=warps, **OPTIONS, **sizes), shared_words)
        function[grid](first, *rest, num_warps=warps, **OPTIONS, **sizes)


def _reserve(compiled: Any, shared_words: int) -> None:
    """Have a compiled kernel launched with room for the array of `shared.py`, of which the compiler knows nothing."""
    n_bytes = COMPILERS_BYTES + 8 * shared_words
    if compiled.metadata.shared != n_bytes:
        assert compiled.metadata.shared <= COMPILERS_BYTES, "the compiler's shared memory would overlap the array"
        metadata = compiled.metadata._replace(shared=n_bytes)
        compiled.packed_metadata = make_backend(metadata.target).pack_metadata(metadata)
        compiled.metadata = metadata  # last, since it tells other threads that the kernel is ready


def ceil_div(count: int, size: int) -> int:
    """Return how many blocks of `size` hold `count` things."""
    return (count + size - 1) // size


@triton.jit
def unravel(number: tl.tensor, count: tl.tensor) -> tl.tuple:
    """Return the fastest of the axes that are folded into `number`, which has `count` steps, and the others."""
    return number.to(tl.int64) % count, number.to(tl.int64) // count
