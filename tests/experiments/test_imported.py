import pytest

from experiments.benchmarks import command
from experiments.benchmarks.size import Size


def test_each_imported_model_is_timed_on_the_same_predictions():
    pytest.importorskip("xgboost")
    pytest.importorskip("lightgbm")
    _, table = command.PARTS["imported"](Size(scale=0.005, rounds=10, repeats=1))
    differences = [float(line.strip("| ").split(" | ")[-1]) for line in table.splitlines()[2:]]
    assert len(differences) == 6
    assert max(differences) < 1e-5
