"""Finds this rank's piece of a DTensor."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch

Shard = tuple[Sequence[int], Sequence[int]]
"""The whole tensor's shape, and the coordinates at which the piece begins."""


def local_piece(tensor: Any) -> tuple[torch.Tensor | None, Shard | None]:
    """The values held here, and where they belong unless they are all of them.

    There are none if it is no DTensor, is yet to be summed, or is not cut into plain blocks.
    """
    distributed = sys.modules.get("torch.distributed.tensor")
    if distributed is None or not isinstance(tensor, distributed.DTensor):
        return None, None
    coordinates = tensor.device_mesh.get_coordinate()
    if coordinates is None:
        return None, None
    sizes, offset = list(tensor.shape), [0] * tensor.dim()
    for placement, place, places in zip(
        tensor.placements, coordinates, tensor.device_mesh.shape, strict=True
    ):
        if type(placement) is distributed.Shard:
            dim = placement.dim
            length = -(-sizes[dim] // places)  # As torch.chunk cuts.
            start = min(place * length, sizes[dim])
            offset[dim] += start
            sizes[dim] = min(length, sizes[dim] - start)
        elif not placement.is_replicate():
            return None, None
    local = tensor._local_tensor
    if all(placement.is_replicate() for placement in tensor.placements):
        return local, None
    if local.numel() == 0:
        local = local.detach().reshape(sizes)
    return (local, (tensor.shape, offset)) if list(local.shape) == sizes else (None, None)
