"""Random tables that are small enough for Triton's interpreter."""

import os

import torch

from tests import tables

EFFORT = int(os.getenv("TRITON_TEST_EFFORT", 10 if torch.cuda.is_available() else 1))  # multiplies the examples


def narrow_samples(n_columns=4, **arguments):
    """Tables of few columns, since the interpreter's time goes by the number of programs."""

    def narrowed(sample):
        categorical = [feature for feature in sample.categorical if feature < n_columns]
        return sample._replace(X=sample.X[:, :n_columns], categorical=categorical)

    return tables.samples(**arguments).map(narrowed)
