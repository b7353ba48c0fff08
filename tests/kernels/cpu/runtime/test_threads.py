"""How many threads run, how they stop, and what a forked child inherits."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost.estimators.runtime import threads as limited
from torch_boost.kernels.cpu.prediction import predictor
from torch_boost.kernels.cpu.runtime import threads
from torch_boost.kernels.cpu.runtime.threads import _cores_at, for_each, stop_if_cancelled, thread_count
from torch_boost.kernels.cpu.trees import engine
from torch_boost.kernels.cpu.trees.engine import TreeEngine
from torch_boost.learners.networks import seeded

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and affinity")
HANG_SECONDS = 100


@pytest.fixture
def two_torch_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def succeeds_in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(HANG_SECONDS)
    child.kill()
    return child.exitcode == 0


@pytest.mark.parametrize(("n_jobs", "expected"), [(32, 3), (2, 2), (-1, 3), (-2, 2), (-9, 1)])
def test_threads_are_capped_at_the_usable_cores(n_jobs, expected, monkeypatch):
    monkeypatch.setattr(threads, "_cores_at", lambda second: 3)
    with limited(n_jobs):
        assert thread_count(10**9) == expected


@on_linux
def test_the_kernels_and_torch_follow_the_affinity(two_torch_threads, monkeypatch):
    monkeypatch.setattr(threads, "_cores_at", _cores_at.__wrapped__)
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        with limited(None):
            assert thread_count(10**9) == torch.get_num_threads() == 1
    finally:
        os.sched_setaffinity(0, before)
    assert torch.get_num_threads() == 2


@on_linux
def test_serial_torch_starts_no_workers_and_puts_the_counts_back(two_torch_threads):
    values = torch.ones(10**6, dtype=torch.float64)

    def new_workers():
        settings = torch.__config__.parallel_info()
        before = {thread.id for thread in psutil.Process().threads()}
        with threads.serial_torch():
            values.exp().sum()
        assert torch.__config__.parallel_info() == settings
        return {thread.id for thread in psutil.Process().threads()} - before

    with ThreadPoolExecutor(1) as pool:  # a thread that has had no workers
        assert pool.submit(new_workers).result() == set()


def test_a_forked_child_loads_predicts_and_fits(two_torch_threads, tmp_path):
    X, y = noisy(40_000)
    models = [
        tb.RandomForestClassifier(3, random_state=0, n_jobs=2),
        tb.AdaBoostClassifier(n_estimators=3, n_jobs=2),
        tb.GradientBoostingRegressor(n_estimators=3, n_jobs=2),
    ]
    expected = [zoo.outputs(model.fit(X[:5000], y[:5000]), X) for model in models]
    models[0].save(tmp_path / "model")
    booster = tb.Booster(X, y)
    booster.step()

    def work():
        booster.step()
        np.testing.assert_array_equal(tb.load(tmp_path / "model").predict_proba(X), expected[0])
        for model, outputs in zip(models, expected, strict=True):
            np.testing.assert_array_equal(zoo.outputs(model.fit(X[:5000], y[:5000]), X), outputs)

    assert succeeds_in_child(work)


@on_linux
def test_a_child_trains_a_net_though_a_thread_of_its_parent_was_training_one():
    entered = threading.Event()
    forked = threading.Event()
    model = tb.NetClassifier(epochs=1).fit(*noisy(50))

    def train():
        with seeded(0, torch.device("cpu")):
            entered.set()
            forked.wait()

    threading.Thread(target=train).start()
    entered.wait()
    try:
        assert succeeds_in_child(lambda: model.fit(*noisy(50)))
    finally:
        forked.set()


def test_seeded_nets_repeat_in_threads():
    X, y = noisy(128)
    network = torch.nn.Sequential(torch.nn.LazyLinear(8), torch.nn.Dropout(0.5), torch.nn.Linear(8, 1))
    rows = torch.utils.data.Subset(torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y)), range(128))

    def predictions(seed):
        net = tb.NetRegressor(network, epochs=3, batch_size=16, random_state=seed)
        model = tb.BaggingRegressor(net, 2, random_state=seed) if seed % 2 else net
        return model.fit(rows).predict(X)

    alone = [predictions(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(predictions, range(4))), alone, atol=1e-6)


def test_the_cause_is_raised_when_a_worker_stops_the_others():
    both = threading.Barrier(2, timeout=HANG_SECONDS)
    deadline = time.monotonic() + HANG_SECONDS

    def work(_):
        both.wait()
        if threading.current_thread() is not threading.main_thread():
            raise ZeroDivisionError
        while time.monotonic() < deadline:
            stop_if_cancelled()

    with pytest.raises(ZeroDivisionError):
        for_each(work, range(2), 2)
    assert time.monotonic() < deadline


@on_linux
@pytest.mark.parametrize(
    "model", [tb.RandomForestClassifier(2, n_jobs=2), tb.DecisionTreeClassifier(n_jobs=1)], ids=str
)
def test_ctrl_c_stops_long_trees_and_keeps_the_last_model(model, monkeypatch):
    X, y = noisy(20_000)
    expected = model.fit(X[:200], y[:200]).predict_proba(X[:50])
    run = TreeEngine.run
    deadline = time.monotonic() + HANG_SECONDS
    n_nodes = []

    def endless(self, team, growth, trees, *rest):
        def grow_once_cancelled(*arguments):
            threading.Timer(0.2, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
            while not all(tree.is_cancelled for tree in trees) and time.monotonic() < deadline:
                time.sleep(0.01)
            team.for_each(*arguments)
            n_nodes.extend(member.n_nodes for member in growth.members)

        run(self, SimpleNamespace(for_each=grow_once_cancelled), growth, trees, *rest)

    monkeypatch.setattr(TreeEngine, "run", endless)
    monkeypatch.setattr(engine, "_STEPS_IN_A_SECOND", 0)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert set(n_nodes) == {1}
    np.testing.assert_array_equal(model.predict_proba(X[:50]), expected)


def test_short_pieces_predict_the_same(monkeypatch):
    X, y = noisy(200, n_classes=3)
    trees = tb.GradientBoostingClassifier(n_estimators=3).fit(X, y)
    stumps = tb.AdaBoostClassifier().fit(X, y)

    def outputs():
        return trees.predict_proba(X), trees.apply(X), stumps.predict_proba(X)

    expected = outputs()
    monkeypatch.setattr(predictor, "_DESCENTS_AT_ONCE", 512)
    monkeypatch.setattr(threads, "CELLS_AT_ONCE", 100)
    np.testing.assert_equal(outputs(), expected)
