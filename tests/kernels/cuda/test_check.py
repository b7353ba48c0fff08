"""The check on first use, and what each back end does when it fails."""

import sys
import warnings

import numpy as np
import pytest
import torch

import torch_boost as tb
from tests.tables import noisy
from torch_boost.data.table import encode_table
from torch_boost.kernels import backends
from torch_boost.kernels.backends import make_backend
from torch_boost.kernels.cuda import check


@pytest.fixture
def unchecked(monkeypatch):
    """Forget which devices have been checked, for one test."""
    for function in ("fault", "trusted"):
        fresh = check.cache(getattr(check, function).__wrapped__)
        monkeypatch.setattr(check, function, fresh)
        monkeypatch.setattr(backends, function, fresh)


def test_tree_kernels_that_disagree_are_refused_or_passed_over(triton_device, unchecked, monkeypatch):
    from torch_boost.kernels.cuda.tree import growth

    monkeypatch.setattr(backends, "check_search", lambda device: None)
    monkeypatch.setattr(growth.BoundedGrowth, "may_split", lambda self, new: self.nodes.numbers(new) < 0)
    with pytest.raises(RuntimeError, match="differ from the reference's in rows or value"):
        tb.DecisionTreeClassifier(backend="triton", device=triton_device).fit(*noisy(50))

    monkeypatch.setattr(backends, "_takes_triton", lambda name, check, device: check is not backends.check_trees)
    fallen_back = tb.DecisionTreeClassifier(backend="triton", device=triton_device).fit(*noisy(50))
    expected = tb.DecisionTreeClassifier(backend="torch", device=triton_device).fit(*noisy(50))
    assert fallen_back.get_n_leaves() == expected.get_n_leaves() > 1


def test_binned_kernels_that_disagree_are_refused_or_passed_over(triton_device, unchecked, monkeypatch):
    from torch_boost.kernels.cuda.binned.rows import TritonRows

    assert check.fault(check.check_binned, triton_device) is None
    check.fault.cache_clear()
    monkeypatch.setattr(TritonRows, "route", lambda *_: None)
    with pytest.raises(RuntimeError, match="differ from the reference's in rows or value"):
        tb.GradientBoostingClassifier(backend="triton", device=triton_device).fit(*noisy(50))
    with pytest.warns(RuntimeWarning, match="plain-torch path runs instead"):
        assert not check.trusted(check.check_binned, triton_device)


def test_kernels_that_disagree_are_refused(triton_device, unchecked, monkeypatch):
    from torch_boost.kernels.cuda import search

    left_sums = search.left_sums
    monkeypatch.setattr(search, "left_sums", lambda *arguments: left_sums(*arguments) // 3 * 2 + 2**50)
    with pytest.raises(RuntimeError, match=r"differ from the reference's.*Pass backend='auto' or 'torch'"):
        make_backend("triton", encode_table(np.eye(2)), triton_device, 2)


def test_auto_warns_once_with_the_cause_and_takes_the_reference(unchecked, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_boost.kernels.cuda.launch", None)  # as if Triton were not installed
    monkeypatch.setattr(backends, "TorchBackend", lambda table, device, n_classes: "the reference")
    table = encode_table(np.eye(2))
    card = torch.device("cuda", 0)
    with pytest.warns(RuntimeWarning, match=r"cuda:0 \(ModuleNotFoundError.*plain-torch"):
        assert make_backend("auto", table, card, 2) == "the reference"
    with warnings.catch_warnings(action="error"):
        assert make_backend("auto", table, card, 2) == "the reference"
    with pytest.raises(RuntimeError, match="ModuleNotFoundError"):
        make_backend("triton", table, card, 2)


def test_triton_on_the_cpu_names_the_interpreter(triton_device, unchecked, monkeypatch):
    monkeypatch.setattr("torch_boost.kernels.cuda.launch.INTERPRETED", False)
    with pytest.raises(RuntimeError, match="TRITON_INTERPRET=1"):
        make_backend("triton", encode_table(np.eye(2)), torch.device("cpu"), 2)


@pytest.mark.parametrize("kernels", [check.check_trees, check.check_prediction])
def test_the_kernels_pass_their_check(triton_device, kernels):
    assert check.fault(kernels, triton_device) is None
