"""Random batches of binned Newton trees, for comparing the level-by-level back ends with the CPU's own engine."""

import numpy as np
import torch

from torch_boost.data.table import encode_table
from torch_boost.kernels.interface import FEATURE, Criterion
from torch_boost.kernels.trees import Sample, TreeParams
from torch_boost.learners.binned import BinCodes
from torch_boost.learners.data import Data


def random_problem(seed, n_rows, max_depth, n_members=2, n_categories=7):
    """Return a table, parameters and a sample that between them use everything that a Newton tree can."""
    rng = np.random.default_rng(seed)
    X = np.stack(
        [
            rng.standard_normal(n_rows),
            rng.integers(0, n_categories, n_rows),
            rng.choice([0, 0.5, 1, 4, 4.5, 9, 20], n_rows),
        ],
        1,
    )
    signal = np.sign(X[:, 0]) + np.sin(3 * X[:, 1]) + X[:, 2] / 9
    X[rng.random(X.shape) < rng.choice([0, 0.15])] = np.nan
    table = Data.of(encode_table(X, [1]), torch.device("cpu"), "numba").for_trees(int(rng.choice([8, 255]))).table

    shape = (n_members, n_rows)
    counts = rng.choice([[1], [0, 1, 1], [0, 1, 3]][rng.integers(3)], shape)
    counts[:, 0] = 1
    weights = counts * rng.uniform(0.1, 1, shape) * np.where(signal > 1, rng.choice([1, 1e-9]), 1)  # perhaps light
    gradients = weights * (signal + rng.standard_normal(shape) * rng.choice([0, 0.5]))
    features = np.sort([rng.permutation(3)[: 2 + seed % 2] for _ in range(n_members)])
    params = TreeParams(
        Criterion.NEWTON,
        0,
        max_depth=max_depth,
        max_leaves=int(rng.choice([0, 0, 5])),
        n_drawn=int(rng.integers(1, features.shape[1] + 1)),
        min_weight=float(rng.choice([0, 0, 2.0])),
        l2=float(rng.choice([0, 1.0])),
        min_gain=float(rng.choice([0, 0, 0.5])),
        category_smoothing=float(rng.choice([0, 5.0])),
        min_category_count=int(rng.choice([1, 6])),
        l1=float(rng.choice([0, 0, 0.5])),
        monotone=[(), (1, 0, -1)][rng.integers(2)],
        interactions=[(), (), ((0, 1), (2,))][rng.integers(3)],
        routes_absent=True,
    )
    sample = Sample(
        y=torch.tensor(gradients),
        weights=torch.tensor(weights),
        counts=torch.tensor(counts).int(),
        features=torch.tensor(features),
        keys=torch.tensor(rng.integers(0, 2**62, n_members)),
        min_split=torch.tensor(rng.integers(2, 6, n_members)),
        min_leaf=torch.tensor(rng.integers(1, 4, n_members)),
        group_cost=torch.tensor(rng.choice([0, 0.1], n_members)),
    )
    return table, params, sample


def grown(table, params, sample, backend, device="cpu", ranks=None):
    """Return the trees of a second growth, which must not depend on what the first has left behind."""
    sample = Sample(*(field.to(device) for field in sample))
    grow = BinCodes(table._replace(codes=table.codes.to(device)), backend, ranks).grower(params, sample)
    if backend != "triton":
        sample.y.copy_(sample.y.flip(1))
        grow()
        sample.y.copy_(sample.y.flip(1))
    return grow()


def assert_same_trees(actual, expected):
    """The trees in `actual` may end in spare nodes. Only what is summed from floats may differ, in its last bits."""
    for tree, wanted in zip(actual, expected, strict=True):
        n_nodes = len(wanted.where)
        assert (tree.where[n_nodes:, FEATURE] < 0).all()
        assert tree.where[:n_nodes].tolist() == wanted.where.tolist()
        assert tree.set_sizes[:n_nodes].tolist() == wanted.set_sizes.tolist()
        assert tree.sets[: len(wanted.sets)].tolist() == wanted.sets.tolist()
        assert tree.node_of_row.tolist() == wanted.node_of_row.tolist()
        torch.testing.assert_close(tree.weight[:n_nodes].cpu(), wanted.weight, rtol=1e-13, atol=0)
        torch.testing.assert_close(tree.value[:n_nodes].cpu(), wanted.value, rtol=1e-12, atol=1e-14)
