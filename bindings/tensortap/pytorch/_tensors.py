"""Puts PyTorch tensors of every kind into forms that the engine reads, through DLPack."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._C import _to_dlpack as to_dlpack

from .._core import OnStream, gpu_available
from ..exceptions import Error
from ._shards import Shard, local_piece

_DTYPES = frozenset(
    getattr(torch, name)
    for name in (
        *("float64", "float32", "float16", "bfloat16"),
        # An older PyTorch cannot export float8, which is then saved as float32.
        *(("float8_e4m3fn", "float8_e5m2") if torch.__version__ >= "2.10" else ()),
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("bool", "complex64", "complex128"),
    )
)
_MOST_DENSIFIED_ELEMENTS = 1 << 26

Piece = tuple[Any, Shard | None, tuple[Any, Sequence[int]] | None]
"""Values, with a shard's place, or with a sparse tensor's indices and shape."""


def leaves(value: Any) -> list[torch.Tensor]:
    """The tensors in nested tuples, lists, mappings and dataclasses, in order."""
    if isinstance(value, torch.Tensor):
        return [value]
    if not isinstance(value, (tuple, list)):
        if isinstance(value, (dict, Mapping)):
            value = value.values()
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        else:
            return []
    return [leaf for item in value for leaf in leaves(item)]


@functools.cache
def _has_kernels() -> bool:
    return torch.version.hip is None and gpu_available()


def _in_place(tensor: torch.Tensor) -> Any:
    """A capsule where the engine can read the tensor's memory, with its stream if on a GPU."""
    if tensor.is_cpu:
        return to_dlpack(tensor)
    if tensor.is_cuda and _has_kernels():
        return OnStream(to_dlpack(tensor), torch._C._cuda_getCurrentRawStream(tensor.get_device()))
    return None


def export(tensor: torch.Tensor) -> Any:
    """The same logical values, dense and where the engine can read them."""
    tensor = tensor.detach()
    if not _has_own_values(tensor):
        local, shard = local_piece(tensor)
        if local is None or shard is not None:
            raise Error(f"this {type(tensor).__name__} does not hold all its values here")
        tensor = local
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    if tensor._is_zerotensor():
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
    if tensor.dtype not in _DTYPES:
        tensor = tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
    tensor = tensor.resolve_conj().resolve_neg()
    return _in_place(tensor) or to_dlpack(tensor.cpu())


def pieces(tensor: torch.Tensor, whole: bool) -> tuple[list[Piece], str]:
    """What the engine can read of any tensor, and what is left out, if anything.

    A sparse tensor is made dense only if its elements are wanted `whole`.
    """
    local, shard = (tensor, None) if _has_own_values(tensor) else local_piece(tensor)
    if local is None or local.is_meta or not _has_own_values(local):
        return [], "the tensor holds no values of its own"
    if local.is_nested:
        return [(export(part), None, None) for part in local.detach().unbind()], ""
    sparse = local.layout is not torch.strided and not local.is_mkldnn
    if not sparse or (whole and local.numel() <= _MOST_DENSIFIED_ELEMENTS):
        return [(export(local), shard, None)], ""
    merged = local.detach().to_sparse().coalesce()
    piece = export(merged.values()), None, (export(merged.indices()), local.shape)
    return [piece], "the elements of so large a sparse tensor" if whole else ""


def _has_own_values(tensor: torch.Tensor) -> bool:
    """False for the stand-ins of `torch.func`, and for subclasses that dispatch in Python."""
    return not (
        torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    )


def on_gradient(tensor: torch.Tensor, receive: Callable[[torch.Tensor], None]) -> None:
    """Calls `receive` with the gradient of `tensor` as it is now, before any in-place change."""
    node, slot, layout = tensor.grad_fn, tensor.output_nr, None
    if node is None:
        return
    base = tensor._base
    if base is not None and _is_rearrangement(tensor, base):
        # Changing a view in place cuts its own node out of the graph, but leaves its base's.
        node, slot, layout = base.grad_fn or node, base.output_nr, (tensor.shape, tensor.stride())

    def before_node(gradients: tuple[torch.Tensor | None, ...]) -> None:
        gradient = gradients[slot]
        if gradient is not None:
            receive(
                gradient if layout is None else gradient.detach().contiguous().as_strided(*layout)
            )

    node.register_prehook(before_node)


def _is_rearrangement(view: torch.Tensor, base: torch.Tensor) -> bool:
    return (
        type(view) is torch.Tensor
        and base.grad_fn is not None
        and not view.is_nested
        and view.dtype is base.dtype
        and view.numel() == base.numel()
        and base.is_contiguous()
        and 0 not in view.stride()
    )
