import os
import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

from torch_boost.cli.main import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command line in a scratch folder."""
    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        if command.startswith(("run", "sweep")):
            pytest.importorskip("jsonargparse")  # which a machine for gpu-check may lack
        try:
            status = main([*shlex.split(command), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    n_threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(n_threads)


@pytest.fixture
def table(tmp_path):
    """A small mixed table, saved as train.csv, whose label no single stump predicts."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"age": rng.integers(18, 80, 200), "pay": rng.normal(size=200), "zone": rng.choice(["01", "x", "yy"], 200)}
    )
    score = (frame["age"] - 50) / 20 + frame["pay"] + 2 * (frame["zone"] == "01")
    frame["label"] = np.where(score > 0.5, "yes", "no")
    frame.loc[::17, "pay"] = np.nan
    frame.to_csv(tmp_path / "train.csv", index=False)
    return frame


@pytest.fixture
def own_seeds():
    """Lightning's seeding writes to the environment and to the global generators."""
    environment = dict(os.environ)
    with torch.random.fork_rng([]):
        yield
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture
def calls():
    """The classes and functions of `named_classes` that this test has called."""
    from tests.cli.named_classes import calls  # imports Lightning, which most tests here do without

    calls.clear()
    return calls


@pytest.fixture
def blank_curves(monkeypatch):
    """Drawing its curves is most of a small run's time. The bundled configs' tests draw them."""
    monkeypatch.setattr("torch_boost.cli.experiment.folder.plot_curves", lambda *_: Figure((0.1, 0.1)))
