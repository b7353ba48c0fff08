import numpy as np
from sklearn.base import clone

import torch_boost as tb
from tests.many_categories import OPTIONS, shops
from torch_boost.lightning import EnsembleModule, TableData


def test_a_resumed_run_reads_its_statistics_out_of_fold_again(trainer, tmp_path):
    X, y = shops()
    estimator = tb.GradientBoostingRegressor(**OPTIONS)
    first = trainer(enable_checkpointing=False, max_steps=3)
    first.fit(EnsembleModule(clone(estimator)), TableData((X, y)))
    first.save_checkpoint(tmp_path / "a.ckpt")

    module = EnsembleModule(clone(estimator))
    trainer(max_epochs=-1).fit(module, TableData((X, y)), ckpt_path=tmp_path / "a.ckpt", weights_only=True)
    np.testing.assert_array_equal(module.estimator.predict(X), estimator.fit(X, y).predict(X))
