import pytest
import torch

pytest.importorskip("triton")

import triton.language as tl
from triton.runtime.errors import InterpreterError

from torch_boost.kernels.cuda.launch import kernel, launch

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels are not interpreted")


@kernel
def _copy(cells: tl.tensor, source: tl.int64, target: tl.int64, stride: tl.int64):
    first = cells + tl.program_id(0) * stride
    tl.store(first + target, tl.load(first + source))


@kernel
def _add(cells: tl.tensor, source: tl.int64):
    tl.atomic_add(cells, tl.load(cells + source))


@pytest.mark.parametrize(
    ("dtype", "source", "fault"), [(torch.int64, 0, "element that is read"), (torch.float32, 1, "atomic on floats")]
)
def test_an_atomic_whose_result_depends_on_the_order_is_caught(triton_device, dtype, source, fault):
    with pytest.raises(InterpreterError, match=fault):
        launch(_add, 2, torch.ones(2, dtype=dtype), source)


@pytest.mark.parametrize(
    ("source", "target", "stride", "fault"),
    [(2, 0, 2, "outside"), (0, 1, 0, "program writes"), (1, 0, 1, "program reads")],
)
def test_a_faulty_kernel_is_caught(triton_device, source, target, stride, fault):
    with pytest.raises(InterpreterError, match=fault):
        launch(_copy, 2, torch.arange(8)[:4], source, target, stride)


def test_a_sound_kernel_runs_and_fresh_memory_is_poisoned(triton_device):
    cells = torch.arange(4)
    launch(_copy, 2, cells, 0, 1, 2)
    assert cells.tolist() == [0, 0, 2, 2]
    assert cells.new_empty(3, dtype=torch.float64).isnan().all()
