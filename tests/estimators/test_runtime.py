"""Staged predictions run on `n_jobs` threads, as the others do."""

import pytest
import torch

import torch_boost as tb
from tests.tables import noisy
from torch_boost.kernels.cpu.runtime.threads import requested_threads
from torch_boost.models.trees import Trees


@pytest.mark.parametrize("kind", [tb.AdaBoostClassifier, tb.GradientBoostingClassifier])
@pytest.mark.parametrize("method", ["staged_predict", "staged_predict_proba", "staged_decision_function"])
def test_stages_run_on_n_jobs_threads_but_the_callers_loop_does_not(monkeypatch, kind, method):
    X, y = noisy()
    model = kind(n_estimators=2, n_jobs=3).fit(X, y)
    round_outputs = Trees.round_outputs
    requested = []

    def recording_outputs(trees, rows):
        for outputs in round_outputs(trees, rows):
            requested.append(requested_threads.get())
            yield outputs

    monkeypatch.setattr(Trees, "round_outputs", recording_outputs)
    for _ in getattr(model, method)(X):
        assert requested_threads.get() is None
        assert torch.is_grad_enabled()
    assert requested == [3, 3]
