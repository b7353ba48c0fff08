from experiments.benchmarks.distributions import UNITS, against_catboost
from experiments.benchmarks.size import Size


def test_our_measures_are_the_same_in_every_unit(monkeypatch, shared_data):
    monkeypatch.setattr("experiments.benchmarks.distributions.MAX_ROUNDS", 5)
    _, table, _ = against_catboost(Size(scale=0.02), shared_data)
    rows = [line.strip("| ").split(" | ") for line in table.splitlines() if line.startswith("| torch_boost |")]
    assert len(rows) == len(UNITS)
    assert len({tuple(row[2:6]) for row in rows}) == 1
