"""Networks that are trained together: against a loop over the same members, and the default one against trees."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from torch import Tensor, nn

import torch_boost as tb
from experiments.benchmarks.measuring import race, race_fits
from experiments.benchmarks.size import Size
from experiments.benchmarks.tables import generated
from experiments.markdown import percent, table

MEMBERS = 32
HIDDEN_UNITS = 32
BATCH_SIZE = 64
LEARNING_RATE = 0.003

BATCHED = "One batch"
ESTIMATOR_LOOP = "A loop over `NetClassifier`"
PLAIN_LOOP = "A loop in plain torch"


def bagged_nets(size: Size, device: torch.device | str = "cpu") -> Iterator[str]:
    n_rows = size.rows(100_000)
    data = generated(n_rows, n_rows)
    X, y, X_test, y_test = [torch.from_numpy(array).to(device) for array in data]

    member = tb.NetClassifier(_network(X.shape[1]), epochs=1, batch_size=BATCH_SIZE, lr=LEARNING_RATE, verbose=False)
    bag = tb.BaggingClassifier(member, MEMBERS, random_state=0, verbose=False).fit(X, y)
    samples = [torch.from_numpy(sample).to(device) for sample in bag.estimators_samples_]
    modules: dict[str, list[nn.Module]] = {}

    def estimator_loop() -> None:
        modules[ESTIMATOR_LOOP] = [clone(member).fit(X[sample], y[sample]).module_ for sample in samples]

    def plain_loop() -> None:
        modules[PLAIN_LOOP] = [_train_one_epoch(X[sample], y[sample]) for sample in samples]

    runners: dict[str, Callable[[], object]] = {
        BATCHED: partial(bag.fit, X, y),
        ESTIMATOR_LOOP: estimator_loop,
        PLAIN_LOOP: plain_loop,
    }
    times = race(runners, size.repeats)
    modules[BATCHED] = [bag.module_]

    rows = []
    for name, time in times.items():
        accuracy = _soft_vote_accuracy(modules[name], X_test, y_test)
        rows.append((name, f"{time:.2f}", f"{times[PLAIN_LOOP] / time:.1f}", percent(accuracy)))
    yield f"### {MEMBERS} bagged MLPs, one epoch: {data.dimensions()}"
    yield table(("Way", "Fit, s", "Times the plain loop", "Test accuracy, %"), rows)


def default_nets(size: Size) -> Iterator[str]:
    n_rows = size.rows(20_000)
    data = generated(n_rows, n_rows)
    net = tb.NetClassifier(random_state=0, verbose=False)
    models = {
        "The default network": net,
        "Five, bagged as one batch": tb.BaggingClassifier(net, 5, bootstrap=False, random_state=0, verbose=False),
        "scikit-learn's MLP, stopped early": MLPClassifier(early_stopping=True, random_state=0),
        "HistGradientBoosting": HistGradientBoostingClassifier(random_state=0),
    }
    times = race_fits(models, data.X, data.y, size.repeats)

    rows = []
    for name, model in models.items():
        loss = log_loss(data.y_test, model.predict_proba(data.X_test))
        rows.append((name, f"{times[name]:.2f}", f"{loss:.4f}"))
    yield f"### The default network: {data.dimensions()}"
    yield table(("Model", "Fit, s", "Test log loss"), rows)


def _network(n_features: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_features, HIDDEN_UNITS), nn.ReLU(), nn.Linear(HIDDEN_UNITS, 2))


def _train_one_epoch(X: Tensor, y: Tensor) -> nn.Module:
    """Return a network that gives class probabilities, trained in plain torch."""
    network = _network(X.shape[1]).to(X.device)
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=0, fused=True)
    order = torch.randperm(len(y), device=X.device)
    for rows, labels in zip(X[order].split(BATCH_SIZE), y[order].split(BATCH_SIZE), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(rows), labels).backward()
        optimizer.step()
    return nn.Sequential(network, nn.Softmax(1))


def _soft_vote_accuracy(modules: list[nn.Module], X: Tensor, y: Tensor) -> float:
    probabilities = torch.stack([module(X) for module in modules]).mean(0)
    correct = probabilities.argmax(1) == y
    return correct.double().mean().item()
