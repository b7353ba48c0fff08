"""How the GPU benchmark times a round, its kernels, and a whole fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from experiments.benchmarks.measuring import seconds
from experiments.benchmarks.tables import Split
from experiments.markdown import percent, table

SHOWN_KERNELS = 15
KERNEL_NAME_LENGTH = 70


def step_ms(step: Callable[[], object], n_rounds: int) -> float:
    """Return the mean milliseconds of a round, after one that may compile."""
    step()
    return 1e3 * _seconds_of_rounds(step, n_rounds) / n_rounds


def profile(step: Callable[[], object], n_rounds: int) -> str:
    """Return a table of the kernels that take most of a round."""
    with torch.profiler.profile() as record:
        _seconds_of_rounds(step, n_rounds)
    kernels = [event for event in record.key_averages() if event.device_type == torch.autograd.DeviceType.CUDA]
    kernels.sort(key=lambda kernel: kernel.device_time_total, reverse=True)

    rows = []
    for kernel in kernels[:SHOWN_KERNELS]:
        milliseconds = kernel.device_time_total / n_rounds / 1e3
        rows.append((f"`{kernel.key[:KERNEL_NAME_LENGTH]}`", kernel.count / n_rounds, f"{milliseconds:.3f}"))
    return table(("Kernel", "Launches a round", "ms a round"), rows)


def fit_and_predict(model: Any, data: Split) -> tuple[str, str, str]:
    """Return the cells for the seconds to fit, the seconds to predict, and the test accuracy."""
    fit_time = seconds(partial(model.fit, data.X, data.y))
    predict_time = seconds(partial(model.predict, data.X_test))
    return f"{fit_time:.3f}", f"{predict_time:.3f}", percent(data.accuracy(model))


def _seconds_of_rounds(step: Callable[[], object], n_rounds: int) -> float:
    return seconds(lambda: [step() for _ in range(n_rounds)])
