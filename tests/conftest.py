import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers fill the cores, and threads that wait for one another would spin
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    threadpool_limits(1)

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def many_cores():
    """Let a test have the threads that it asks for, whatever the machine."""
    from torch_boost.kernels.cpu.runtime import threads

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "_cores_at", lambda second: 8)
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


@pytest.fixture(
    params=[
        pytest.param(("numba", "cpu"), id="numba"),
        pytest.param(("torch", "cpu"), id="torch"),
        pytest.param(("torch", "cuda"), id="torch-cuda", marks=needs_cuda),
        pytest.param(("triton", "cuda"), id="triton-cuda", marks=needs_cuda),
    ]
)
def on(request):
    """The keyword arguments that put an estimator on each back end."""
    return dict(zip(("backend", "device"), request.param, strict=True))


@pytest.fixture
def triton_device(monkeypatch):
    """Where the Triton kernels run: on CUDA, or else on the CPU under Triton's interpreter."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        yield torch.device("cuda", torch.cuda.current_device())
        return
    from tests.interpreting import emulate_shared_memory, hasten, watch_memory

    hasten(monkeypatch)
    emulate_shared_memory(monkeypatch)
    watch_memory(monkeypatch)
    torch.use_deterministic_algorithms(True, warn_only=True)  # fills `empty` tensors with NaN or the largest integer
    yield torch.device("cpu")
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are built but not rendered, which is most of the time that a report takes."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, file, **options: file.write(b"<svg/>"))
