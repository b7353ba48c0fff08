"""Bagged networks, trained together, against a loop over the same members."""

from collections.abc import Iterator
from functools import partial

import torch
from sklearn.base import clone
from torch import Tensor, nn

import torch_boost as tb
from experiments.measuring import race, table
from experiments.stumps import Size, split
from torch_boost.data.synthetic import make_table

MEMBERS = 32
HIDDEN_UNITS = 32
BATCH_SIZE = 64
LEARNING_RATE = 0.003


def _network(n_features: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_features, HIDDEN_UNITS), nn.ReLU(), nn.Linear(HIDDEN_UNITS, 2))


def _plain_epoch(X: Tensor, y: Tensor) -> nn.Module:
    network = _network(X.shape[1]).to(X.device)
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=0, fused=True)
    order = torch.randperm(len(y), device=X.device)
    for rows, labels in zip(X[order].split(BATCH_SIZE), y[order].split(BATCH_SIZE), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(rows), labels).backward()
        optimizer.step()
    return network


def bagged_nets(size: Size, device: torch.device | str = "cpu") -> Iterator[str]:
    n_rows = size.rows(100_000)
    X, y, X_test, y_test = (torch.from_numpy(part).to(device) for part in split(*make_table(2 * n_rows), n_rows))
    member = tb.NetClassifier(_network(X.shape[1]), epochs=1, batch_size=BATCH_SIZE, lr=LEARNING_RATE, verbose=False)
    bag = tb.BaggingClassifier(member, MEMBERS, random_state=0, verbose=False)
    looped = {}
    y = y.long()
    draws = [torch.from_numpy(rows).to(device) for rows in bag.fit(X, y).estimators_samples_]

    def by_estimator() -> None:
        looped["A loop over `NetClassifier`"] = [clone(member).fit(X[rows], y[rows]).module_ for rows in draws]

    def by_hand() -> None:
        looped["A loop in plain torch"] = [nn.Sequential(_plain_epoch(X[at], y[at]), nn.Softmax(1)) for at in draws]

    laps = race({"batch": partial(bag.fit, X, y), "estimator": by_estimator, "hand": by_hand}, size.repeats)
    rows = []
    for (name, modules), lap in zip({"One batch": [bag.module_], **looped}.items(), laps.values(), strict=True):
        right = torch.stack([module(X_test) for module in modules]).mean(0).argmax(1) == y_test
        rows.append((name, f"{lap:.2f}", f"{laps['hand'] / lap:.1f}", f"{100 * right.double().mean():.2f}"))
    yield f"### {MEMBERS} bagged MLPs, one epoch: {n_rows:,} x {X.shape[1]}"
    yield table(("Way", "Fit, s", "Times the plain loop", "Test accuracy, %"), rows)
