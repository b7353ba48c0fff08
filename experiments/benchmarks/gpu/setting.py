"""What every part of the GPU benchmark is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import torch

from experiments.benchmarks.size import Size
from experiments.benchmarks.tables import Split, generated

ON_HOST: dict[str, Any] = {"device": torch.device("cpu")}


@dataclass(frozen=True)
class Setting:
    """Where the benchmark runs, and how much of it."""

    device: torch.device
    scale: float = 1.0
    features: int = 28
    rounds: int = 500

    @property
    def on_device(self) -> dict[str, Any]:
        """The arguments that put an estimator on the device."""
        return {"device": self.device, "backend": self.backend}

    @property
    def backend(self) -> str:
        return "triton" if self.device.type == "cuda" else "auto"  # on a GPU, a fallback must not pass unseen

    @property
    def timed_rounds(self) -> int:
        """How many rounds the time of one round is the mean of."""
        return max(1, self.rounds // 10)

    @cached_property
    def data(self) -> Split:
        """The generated table, on the host."""
        return generated(self.rows(10_000_000), self.rows(500_000), self.features)

    def rows(self, n_rows: int) -> int:
        """Return how many rows to use where the full benchmark has `n_rows`."""
        return Size(self.scale).rows(n_rows)

    def heading(self, subject: str) -> str:
        return f"### {subject}: {self.data.dimensions()}"


def xgboost_on(device: torch.device) -> Callable[..., Any] | None:
    """Return a factory of XGBoost's classifiers, if it is installed for `device`."""
    if not find_spec("xgboost"):
        return None
    import xgboost

    if device.type != "cpu" and not xgboost.build_info()["USE_CUDA"]:  # it would quietly use the CPU
        return None
    return partial(xgboost.XGBClassifier, tree_method="hist", device=str(device))
