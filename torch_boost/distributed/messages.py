"""Preparing tensors for `Group.merged`: zeros where another rank has the value, and a bit for each boolean."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def broadcastable(mask: Tensor, values: Tensor) -> Tensor:
    """Return a `mask` of the first axes of `values`, with an axis of 1 for each of the others."""
    trailing_axes = [1] * (values.ndim - mask.ndim)
    return mask.view(*mask.shape, *trailing_axes)


def zeroed_outside(mask: Tensor, values: Tensor) -> Tensor:
    """Return `values` with zeros outside a `mask` of their first axes, as `Group.merged` takes them."""
    return values.masked_fill(~broadcastable(mask, values), 0)


def pack_bits(flags: Tensor) -> Tensor:
    """Return the booleans along the last axis as bits of bytes."""
    n_padding = -flags.shape[-1] % 8
    bits = pad(flags.to(torch.uint8), (0, n_padding)).unflatten(-1, (-1, 8))
    shifts = torch.arange(8, dtype=torch.uint8, device=flags.device)
    return (bits << shifts).sum(-1, dtype=torch.uint8)


def unpack_bits(packed: Tensor, size: int) -> Tensor:
    """Return the first `size` booleans that `pack_bits` was given."""
    shifts = torch.arange(8, dtype=torch.uint8, device=packed.device)
    bits = (packed[..., None] >> shifts) & 1
    return bits.flatten(-2)[..., :size].bool()
