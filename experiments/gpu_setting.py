"""What every part of the GPU benchmark is given, and how it times a round."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from experiments.measuring import seconds, table
from torch_boost.data import synthetic


@dataclass(frozen=True)
class Setting:
    """Where the benchmark runs, and how much of it."""

    device: torch.device
    scale: float = 1.0
    features: int = 28
    rounds: int = 500

    @property
    def on(self) -> dict[str, Any]:
        """The arguments that put an estimator on the device."""
        return {"device": self.device, "backend": self.backend}

    @property
    def backend(self) -> str:
        return "triton" if self.device.type == "cuda" else "auto"  # on a card, a fallback must not pass unseen

    @property
    def timed_rounds(self) -> int:
        return max(1, self.rounds // 10)

    def rows(self, n_rows: int) -> int:
        return max(200, round(n_rows * self.scale))

    @cached_property
    def data(self) -> tuple[np.ndarray, ...]:
        """The training features and labels, then the test ones, on the host."""
        n_rows = self.rows(10_000_000)
        X, y = synthetic.make_table(n_rows + self.rows(500_000), self.features)
        return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]

    def title(self, subject: str) -> str:
        return f"### {subject}: {len(self.data[0]):,} x {self.features}"


def step_ms(step: Callable[[], object], n_rounds: int) -> float:
    """Return the mean time of a round, after one that may compile."""
    step()
    return 1e3 * seconds(lambda: [step() for _ in range(n_rounds)]) / n_rounds


def profile(step: Callable[[], object], n_rounds: int) -> str:
    """Return a table of the kernels that take most of a round."""
    with torch.profiler.profile() as record:
        seconds(lambda: [step() for _ in range(n_rounds)])
    kernels = [event for event in record.key_averages() if event.device_type == torch.autograd.DeviceType.CUDA]
    kernels.sort(key=lambda event: -event.device_time_total)
    rows = [(f"`{k.key[:70]}`", k.count / n_rounds, f"{k.device_time_total / n_rounds / 1e3:.3f}") for k in kernels]
    return table(("Kernel", "Launches a round", "ms a round"), rows[:15])


def xgboost_on(device: torch.device) -> Callable[..., Any] | None:
    """Return a maker of XGBoost's classifiers, if it is installed for `device`."""
    if not find_spec("xgboost"):
        return None
    import xgboost

    if device.type != "cpu" and not xgboost.build_info()["USE_CUDA"]:  # it would quietly use the CPU
        return None
    return partial(xgboost.XGBClassifier, tree_method="hist", device=str(device))
