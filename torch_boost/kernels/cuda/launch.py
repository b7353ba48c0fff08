"""Declaring and launching kernels, and the sizes of their blocks."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

INTERPRETED = bool(triton.knobs.runtime.interpret)  # Triton decides this when a kernel is declared
OPTIONS = {"enable_fp_fusion": False}  # a fused multiply-add could score one cut differently in two kernels
NO_SPILLS = {"maxnreg": 255}  # without a stated limit, the assembler spills to fit more programs at once
INFINITY = tl.constexpr(float("inf"))


class Tiling(NamedTuple):
    """How work is shared out. It changes no result. Blocks are powers of two, chosen by calculation, not timed."""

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
    levels: int = 10  # of a tree that may have histograms

    def scan_groups(self, n_columns: int, n_edges: int) -> int:
        """Return among how many programs the bins of each of `n_columns` are scanned."""
        needed = ceil_div(n_edges, self.scanned_bins)
        to_fill_the_card = min(n_edges // 2, self.scanners // n_columns)
        return max(needed, to_fill_the_card)


def kernel(function: Callable[..., None]) -> Any:
    """Declare a kernel that is compiled once for all values of its integers.

    They are all annotated `tl.int64`, so that no offset computed from them wraps. Floats travel in tensors, since
    an argument would be rounded to float32.
    """
    integers = [name for name, kind in function.__annotations__.items() if kind is tl.int64]
    return triton.jit(function, do_not_specialize=integers)


def launch(function: Any, n_programs: int, first: Tensor, /, *rest: Tensor | int, warps: int = 4, **sizes: int) -> None:
    """Queue a kernel on the current stream of the device of `first`. Tensors go by position, and sizes by name."""
    if first.is_meta or not n_programs:
        return
    on_its_device = torch.cuda.device(first.device) if first.is_cuda else nullcontext()
    with on_its_device:
        # Only a grid's first axis goes beyond 65,535.
        function[(n_programs,)](first, *rest, num_warps=warps, **OPTIONS, **sizes)


def ceil_div(count: int, size: int) -> int:
    """Return how many blocks of `size` hold `count` things."""
    return (count + size - 1) // size


@triton.jit
def peel(number: tl.tensor, count: tl.tensor) -> tl.tuple:
    """Return the fastest of the axes that are folded into `number`, which has `count` steps, and the others."""
    return number.to(tl.int64) % count, number.to(tl.int64) // count
