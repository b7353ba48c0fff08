"""Two real processes on loopback: gloo on the CPU, and NCCL where there are two GPUs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from sklearn.datasets import load_wine

import torch_boost as tb
from tests.distributed.ranks import Ranks
from tests.lightning.on_ranks import cases, on_a_rank
from torch_boost.lightning import TableData

ROOT = Path(__file__).parents[2]
needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two CUDA devices")
pytestmark = pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=needs_two_gpus)])


def python(*words):
    """Run Python in the working folder, and leave none of its ranks behind."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1"}
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with psutil.Popen(
        [sys.executable, *map(str, words)], env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            out, _ = process.communicate(timeout=300)
        except subprocess.TimeoutExpired:
            for each in (*process.children(recursive=True), process):
                each.kill()
            raise
    assert process.returncode == 0
    return out


@pytest.mark.configs
def test_ranks_that_a_launcher_has_started_give_the_single_process_model(accelerator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()
    rng = np.random.default_rng(0)
    for name, n_rows, kinds in (("a", 30, "pq"), ("b", 50, "qr"), ("c", 41, "prs")):  # rank 0 lacks classes and zones
        columns = {"x": rng.normal(size=n_rows), **{each: rng.choice([*kinds], n_rows) for each in ("zone", "label")}}
        columns |= {"site": rng.integers(0, 25, n_rows), "w": rng.integers(0, 4, n_rows)}  # each site is on both ranks
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
        pd.DataFrame(columns).to_parquet(f"folder/{name}.parquet")
    changes = f"--trainer.devices 2 --trainer.accelerator {accelerator} --data.n_rows 1001 --model.n_estimators 4"
    command = ["run", str(ROOT / "configs" / "adaboost.yaml"), "--out", "out", *changes.split()]
    group = Ranks(2, tmp_path, "nccl" if accelerator == "cuda" else "gloo")
    try:
        ranks = group.run(on_a_rank, [(tmp_path, accelerator, command)] * 2)
    finally:
        group.stop()

    new_rows = pd.read_csv("c.csv")[["x", "zone"]]
    tables = dict.fromkeys(("files", "grouped", "folder", "streamed"), new_rows)
    tables["forest"] = load_wine(as_frame=True).data
    for name, alone, history, n_rows in cases(accelerator="cpu", devices=1):  # which resumes the two ranks' checkpoint
        X = tables.get(name, rng.normal(size=(50, 28)))
        sizes = [found[name][2] for found in ranks]
        assert sum(sizes) == n_rows
        assert all(sizes) == (name != "folder")
        for estimator, metrics, _ in (found[name] for found in ranks):
            np.testing.assert_allclose(estimator.predict_proba(X), alone.predict_proba(X), atol=1e-9)
            pd.testing.assert_frame_equal(metrics, history, atol=1e-9)
    assert all("On rank 1: There is no file 'absent.csv'" in found["refusal"] for found in ranks)

    data = TableData("spheres", n_rows=1001, validation=0.3, test=0.5)
    data.setup()
    alone = tb.AdaBoostClassifier(n_estimators=4, algorithm="real")
    X, y, *_ = data.parts["test"]
    alone.fit(*data.parts["train"][:2])
    np.testing.assert_allclose(tb.load("out/model.safetensors").predict_proba(X), alone.predict_proba(X), atol=1e-9)
    assert f"test_error: {1 - alone.score(X, y):.6g}\n" in ranks[0]["command"][1]
    assert (ranks[0]["command"][0], ranks[1]["command"]) == (0, (0, ""))


@pytest.mark.configs
def test_a_sweep_starts_its_own_ranks_and_gives_the_single_process_models(accelerator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = TableData("breast_cancer", validation=0.3)
    data.setup()
    X = data.parts["validation"].X
    models = {}
    for name, depth in (("run-001", 2), ("run-002", 4)):  # first, so that the ranks find their kernels compiled
        model = tb.GradientBoostingClassifier(n_estimators=3, max_depth=depth, backend="torch")
        models[name] = model.fit(*data.parts["train"][:2]).predict_proba(X)
    changes = f"--trainer.devices 2 --trainer.accelerator {accelerator} --model.backend torch --model.n_estimators 3"
    changes += " --model.learning_rate 0.1 --trainer.val_check_interval 3"
    out = python("-m", "torch_boost", "sweep", ROOT / "configs" / "sweep.yaml", "--out", "out", *changes.split())
    for name, probabilities in models.items():
        np.testing.assert_allclose(tb.load(f"out/{name}/model.safetensors").predict_proba(X), probabilities, atol=1e-9)
        assert out.count(name) == 1
