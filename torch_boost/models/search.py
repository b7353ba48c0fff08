"""A binary search for compiled and exported modules, since ONNX lacks `searchsorted`."""

import torch
from torch import Tensor


def binary_search(lists: Tensor, start: Tensor, size: Tensor | int, wanted: Tensor, max_size: int) -> Tensor:
    """Return the index of the first entry that is not below each `wanted`, or else of the last entry.

    Each is sought in the ascending `lists[start : start + size]`. No loop depends on values, only on `max_size`.
    """
    index = torch.zeros_like(wanted, dtype=torch.int64)
    for bit in reversed(range((max_size - 1).bit_length())):
        further = index + 2**bit
        is_reached = (further < size) & (entries_at(lists, start + further - 1) < wanted)
        index = torch.where(is_reached, further, index)
    return index


def entries_at(lists: Tensor, index: Tensor) -> Tensor:
    """Return `lists[index]` as float64. An index beyond the end reads the last entry."""
    return lists[index.clamp(max=len(lists) - 1)].double()
