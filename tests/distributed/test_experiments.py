"""The example and the benchmark in experiments/ that need a process group."""

import numpy as np

import torch_boost as tb
from experiments.benchmarks.distributed import index_bytes
from experiments.examples.distributed import train
from tests.distributed.ranks import shared
from torch_boost.data.synthetic import make_table


def test_the_example_saves_the_model_of_all_the_rows(two, tmp_path):
    two.run(train, [(300, 5, tmp_path / "model.safetensors", "cpu")] * 2)

    shards = [make_table(300, seed=rank) for rank in range(2)]
    X = np.concatenate([features for features, _ in shards])
    y = np.concatenate([labels for _, labels in shards])
    expected = tb.GradientBoostingClassifier(n_estimators=5).fit(X, y).decision_function(X)
    np.testing.assert_allclose(tb.load(tmp_path / "model.safetensors").decision_function(X), expected, atol=1e-9)


def test_each_of_two_ranks_has_half_the_index(two):
    X, y = make_table(5000)
    model = tb.AdaBoostClassifier(n_estimators=1)
    sizes = two.run(index_bytes, [(shared(model), *shard) for shard in two.shards(X, y)])
    np.testing.assert_allclose(sizes, index_bytes(model, X, y) / 2, rtol=0.02)
