"""Real processes in a process group on loopback, which stay up and run one job after another."""

import multiprocessing
import os
import pickle
import re
import sys
import traceback
import warnings
from datetime import timedelta

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from torch import distributed as dist

from torch_boost.distributed import shared_memory

PATIENCE = 300  # seconds; the first job may have to compile the kernels
PRELOADED = ["torch_boost.lightning", "torch._dynamo", "sklearn.linear_model"]  # imported once, not by every rank


def _serve(rank, size, store, backend, pipe):
    if size > 2:  # as if on several machines, so that the tests cover both ways of sending
        shared_memory.SHARED_FOLDER = store.with_name("missing")
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, f"file://{store}", timedelta(seconds=PATIENCE), size, rank)
    while job := pipe.recv_bytes():
        function, arguments = pickle.loads(job)
        try:
            result = function(*arguments)
        except Exception as error:
            error.add_note(traceback.format_exc())
            result = error
        pipe.send_bytes(pickle.dumps(result))
    dist.destroy_process_group()


class Ranks:
    def __init__(self, size, folder, backend="gloo"):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
        self.size = size
        (self._pipes, ends) = zip(*(context.Pipe() for _ in range(size)), strict=True)
        self._processes = [
            context.Process(target=_serve, args=(rank, size, folder / "store", backend, end), daemon=True)
            for rank, end in enumerate(ends)
        ]
        for process, end in zip(self._processes, ends, strict=True):
            process.start()
            end.close()

    def outcomes(self, function, arguments):
        """Return what each rank returns or raises, given its own tuple of `arguments`."""
        for pipe, own in zip(self._pipes, arguments, strict=True):
            pipe.send_bytes(pickle.dumps((function, own)))
        found = []
        for pipe in self._pipes:
            if not pipe.poll(PATIENCE):
                self.stop(at_once=True)
                raise TimeoutError(f"Rank {len(found)} hangs, after the outcomes {found}.")
            found.append(pickle.loads(pipe.recv_bytes()))
        return found

    def run(self, function, arguments):
        found = self.outcomes(function, arguments)
        for outcome in found:
            if isinstance(outcome, Exception):
                raise outcome
        return found

    def edges(self, n_rows):
        """Return where uneven shares begin and end."""
        return [round(n_rows * share) for share in ([0, 0.3, 1] if self.size == 2 else [0, 0.15, 0.7, 1])]

    def shards(self, *whole, edges=None):
        """Return each rank's part of every one of `whole`."""
        edges = edges or self.edges(whole[0].shape[0])
        return [tuple(rows_of(part, slice(*edges[rank : rank + 2])) for part in whole) for rank in range(self.size)]

    def fit(self, model, shares):
        """Return each rank's fit of `model`, or of its own one from a list."""
        models = model if isinstance(model, list) else [shared(model)] * self.size
        return self.run(fit, [(own, *share) for own, share in zip(models, shares, strict=True)])

    def check(self, model, X, y, sample_weight=None, edges=None):
        """Check that every rank gets the model of one process, and return that."""
        expected = clone(model).fit(X, y, sample_weight)
        assert_fits_match(self.fit(model, self.shards(X, y, sample_weight, edges=edges)), expected)
        return expected

    def stop(self, at_once=False):
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            if process.is_alive() and not at_once:
                pipe.send_bytes(b"")
        for process in self._processes:
            process.join(0 if at_once else 10)
            process.kill()


def rows_of(part, rows):
    return None if part is None else part.iloc[rows] if isinstance(part, pd.DataFrame | pd.Series) else part[rows]


def shared(model, **changes):
    return clone(model).set_params(distributed=True, **changes)


def fit(model, X, y=None, sample_weight=None, eval_set=None, callbacks=None):
    extra = {"eval_set": eval_set, "callbacks": callbacks}
    return model.fit(X, y, sample_weight, **{name: value for name, value in extra.items() if value is not None})


def assert_same_fits(models, expected, tolerance=0):
    """Compare all that `save` would write of the fits, by default bit for bit."""
    for model in models:
        found = model._fitted_state()
        wanted = expected._fitted_state()
        del found["table_form"], wanted["table_form"]  # sparse shards may be compared with a dense table
        assert_same(found, wanted, "fit", tolerance)


def assert_close_fits(models, expected, tolerance=1e-9):
    """Ranks that share out the rows agree bit for bit, but add up floats in another order than one process."""
    assert_same_fits(models, models[0])
    assert_same_fits(models[:1], expected, tolerance)


def assert_fits_match(models, expected):
    """Compare as closely as the estimator's way of sharing out the work allows."""
    shares_out_rows = getattr(expected, "max_bins", None) and type(expected).__name__.startswith("GradientBoosting")
    (assert_close_fits if shares_out_rows else assert_same_fits)(models, expected)


def assert_same(found, expected, path, tolerance=0):
    if isinstance(expected, dict | list):
        assert len(found) == len(expected), path
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key], f"{path}.{key}", tolerance)
    elif tolerance and (isinstance(expected, float) or getattr(expected, "dtype", None) is torch.float64):
        np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=path)
    elif isinstance(expected, torch.Tensor):
        np.testing.assert_array_equal(found.cpu().numpy(), expected.cpu().numpy(), path, strict=True)
    else:
        np.testing.assert_equal(found, expected, path)


def assert_all_raise(ranks, jobs, pattern, kind=ValueError, function=fit):
    outcomes = ranks.outcomes(function, jobs)
    assert [type(outcome) for outcome in outcomes] == [kind] * ranks.size, outcomes
    assert len(set(map(str, outcomes))) == 1
    assert re.search(pattern, str(outcomes[0])), outcomes[0]
    assert ranks.run(rank_sum, [()] * ranks.size) == [sum(range(ranks.size))] * ranks.size


def rank_sum():
    found = [None] * dist.get_world_size()
    dist.all_gather_object(found, dist.get_rank())
    return sum(found)
