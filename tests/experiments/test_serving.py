"""The benchmark's parts on serving. The predictions are real and the times are made up."""

from itertools import cycle

import pytest

from experiments.benchmarks import command, measuring
from experiments.benchmarks.size import Size


def rows_of(part, monkeypatch):
    times = cycle([0.002, 0.008])

    def made_up_seconds(work):
        work()
        return next(times)

    monkeypatch.setattr(measuring, "seconds", made_up_seconds)
    monkeypatch.setattr(Size, "rows", lambda size, n_rows: 20 if n_rows <= 1000 else 400)
    _, table = command.PARTS[part](Size(rounds=10, repeats=1))
    return [line.strip("| ").split(" | ")[1:] for line in table.splitlines()[2:]]


def test_a_single_row_is_timed_as_a_fraction_of_xgboosts(monkeypatch):
    pytest.importorskip("xgboost")
    assert rows_of("single-rows", monkeypatch) == [["100", "400", "0.25"]] * 2


def test_onnx_runtime_is_timed_on_the_modules_predictions(monkeypatch):
    pytest.importorskip("onnxruntime")
    array, frame = rows_of("onnx", monkeypatch)
    assert array[:3] == frame[:3] == ["2.0", "8.0", "4.0"]
    assert max(float(array[3]), float(frame[3])) < 1e-12
