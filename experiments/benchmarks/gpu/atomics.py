"""How many histogram cells the card can add to in a second, which bounds a binned round from below."""

from collections.abc import Iterator
from functools import partial

import torch
import triton.language as tl

from experiments.benchmarks.gpu.measuring import step_ms
from experiments.benchmarks.gpu.setting import Setting
from experiments.markdown import table
from torch_boost.kernels.cuda.launch import ceil_div, kernel, launch
from torch_boost.kernels.trees import N_LANES

WORDS = 1024
PASSES = 28  # over the rows, as over a table's columns
CELLS = (2, 256, 256 * 32, 256 * 1024, 256 * 32768)  # from one flag to the copies or nodes of a whole level


@kernel
def _add_to_cells(
    cells: tl.tensor, of_row: tl.tensor, n_rows: tl.int64, n_passes: tl.int64, WORDS: tl.constexpr
) -> None:
    word = tl.program_id(0).to(tl.int64) * WORDS + tl.arange(0, WORDS)
    inside = word >> 2 < n_rows
    cell = tl.load(of_row + (word >> 2), mask=inside, other=0).to(tl.int64)
    done = tl.full((), 0, tl.int64)
    while done < n_passes:
        tl.atomic_add(cells + 4 * cell + (word & 3), tl.full((WORDS,), 1, tl.int64), mask=inside, sem="relaxed")
        done += 1


def add_to_cells(cells: torch.Tensor, of_row: torch.Tensor) -> None:
    """Add 1 to the four words of each row's cell, `PASSES` times, as the engine's threads would."""
    n_rows = len(of_row)
    launch(_add_to_cells, ceil_div(N_LANES * n_rows, WORDS), cells, of_row, n_rows, PASSES, warps=8, WORDS=WORDS)


def rates(setting: Setting) -> Iterator[str]:
    n_rows = setting.rows(2_000_000)
    rows = []
    for n_cells in CELLS:
        cells = torch.zeros((n_cells, N_LANES), dtype=torch.int64, device=setting.device)
        of_row = torch.randint(n_cells, (n_rows,), dtype=torch.int32, device=setting.device)
        milliseconds = step_ms(partial(add_to_cells, cells, of_row), 2)
        rows.append((f"{n_cells:,}", f"{PASSES * n_rows / milliseconds / 1e6:.3g}"))
    yield "### Atomic additions to random cells of 32 bytes"
    yield table(("Cells", "Billions a second"), rows)
