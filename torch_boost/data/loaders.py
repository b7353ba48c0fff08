"""A torch Dataset or DataLoader of `(X, y)` as one table."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset

from torch_boost.data.limits import check_memory

BATCH_ROWS = 4096


def unpack(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """Return the features, targets and weights of a Dataset or DataLoader, and anything else as it is."""
    if not isinstance(X, Dataset | DataLoader):
        return X, y, sample_weight
    if y is not None:
        raise ValueError("A Dataset or DataLoader brings its own targets. Leave y out.")
    if sample_weight is not None and isinstance(X, DataLoader):
        raise ValueError("A DataLoader may reorder rows. Let it yield (X, y, weight), and leave sample_weight out.")
    if type(X) is TensorDataset:
        batches = [X.tensors]
    else:
        # A loader without a generator draws from the global one, which a net in another thread may be using.
        batches = list(X if isinstance(X, DataLoader) else DataLoader(X, BATCH_ROWS, generator=torch.Generator()))
    if not batches:
        raise ValueError("X has no rows: the Dataset or DataLoader is empty.")
    if {len(batch) if isinstance(batch, tuple | list) else 0 for batch in batches} not in ({2}, {3}):
        raise ValueError("A Dataset or DataLoader must yield (X, y) or (X, y, weight).")
    if any(not isinstance(batch[0], Tensor) or batch[0].ndim != 2 for batch in batches):
        raise ValueError("Each row of a Dataset or DataLoader must be one vector of features: a tensor or an array.")
    features, targets, *weights = (_joined(parts) for parts in zip(*batches, strict=True))
    if weights and sample_weight is not None:
        raise ValueError("The Dataset yields weights, so leave sample_weight out.")
    return features, targets, weights[0] if weights else sample_weight


def _joined(parts: tuple[Any, ...]) -> Any:
    if not isinstance(parts[0], Tensor):
        return [label for part in parts for label in part]
    if len({part.shape[1:] for part in parts}) > 1:
        raise ValueError("The batches of the DataLoader differ in their number of columns.")
    check_memory("Joining the batches", sum(part.nbytes for part in parts) * (len(parts) > 1), parts[0].device)
    return parts[0] if len(parts) == 1 else torch.cat([part.detach() for part in parts])
