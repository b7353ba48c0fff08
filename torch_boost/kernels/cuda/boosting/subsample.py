"""Drawing each round's rows, as `ensembles.sampling` describes."""

import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.launch import ceil_div, kernel, launch, unravel
from torch_boost.kernels.cuda.turns import hashed

ROWS = 1024  # per program


@kernel
def _draw_rows(
    counts: tl.tensor,
    draws: tl.tensor,
    member_counts: tl.tensor,
    numbers: tl.tensor,
    member_stride: tl.int64,
    row_stride: tl.int64,
    has_numbers: tl.int64,
    trees_per_member: tl.int64,
    n_rows: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    tile, tree = unravel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    member = tree // trees_per_member
    row = tile * ROWS + tl.arange(0, ROWS)
    count = tl.load(member_counts + member * member_stride + row * row_stride, mask=row < n_rows, other=0)
    listed = tl.load(numbers + member * n_rows + row, mask=row < n_rows * has_numbers, other=0)
    number = tl.where(has_numbers != 0, listed.to(tl.int64), row + 1)
    is_drawn = hashed(tl.load(draws + 2 * tree), number) < tl.load(draws + 2 * tree + 1)
    tl.store(counts + tree * n_rows + row, tl.where(is_drawn, count, 0), mask=row < n_rows)


def draw_rows(counts: Tensor, draws: Tensor, member_counts: Tensor, numbers: Tensor | None) -> None:
    """Overwrite the trees' `counts` with their member's, or with 0, given each tree's key and limit [trees, 2].

    Without `numbers` [members, rows], the rows are numbered from 1.
    """
    n_trees, n_rows = counts.shape
    tables = (draws, member_counts, counts if numbers is None else numbers)
    sizes = (*member_counts.stride(), int(numbers is not None), n_trees // len(member_counts), n_rows)
    launch(_draw_rows, n_trees * ceil_div(n_rows, ROWS), counts, *tables, *sizes, ROWS=ROWS)
