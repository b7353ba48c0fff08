import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from torch_boost.lightning.checksum import shard_checksum
from torch_boost.lightning.parts import Part

X = np.random.default_rng(0).integers(0, 3, (30, 20)).astype(np.float32)
Y = np.arange(30) % 2
MIXED = pd.DataFrame(
    {
        "number": X[:, 0],
        "text": np.array(["a", None, "c"])[X[:, 1].astype(int)],
        "time": pd.date_range("2020", periods=30, tz="UTC"),
    }
)


@pytest.mark.parametrize("form", [np.float64, torch.tensor, sparse.csr_array, pd.DataFrame, np.asfortranarray])
def test_the_container_does_not_matter(form):
    assert shard_checksum(Part(form(X), Y.tolist()), 0) == shard_checksum(Part(X, Y), 0)


@pytest.mark.parametrize("table", [X, sparse.csr_array(X), MIXED], ids=["dense", "sparse", "mixed"])
def test_shards_add_up_to_the_whole(table):
    part = Part(table, Y)
    terms = [shard_checksum(part.take(np.arange(start, stop)), start) for start, stop in ((0, 7), (7, 7), (7, 30))]
    assert sum(terms) % 2**64 == shard_checksum(part, 0)


def test_any_cell_label_weight_or_swap_changes_it():
    parts = [Part(X, Y), Part(X, 1 - Y), Part(X, Y, np.r_[2, np.ones(29)]), Part(X[[2, 1, 0, *range(3, 30)]], Y)]
    parts += [Part(MIXED, Y), Part(MIXED.replace("c", "d"), Y), Part(MIXED.assign(time=MIXED["time"].shift()), Y)]
    for column in range(20):
        changed = X.copy()
        changed[5, column] += 1
        parts.append(Part(changed, Y))
    assert len({shard_checksum(part, 0) for part in parts}) == len(parts)
