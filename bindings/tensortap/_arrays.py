"""Turns whatever a user hands over into something that the engine can read."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .exceptions import Error

_DLPACK_CPU = 1


def readable(value: Any) -> Any:
    """A capsule or an array for the engine, copied only if it has to be."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        from .pytorch._tensors import export

        return export(value)
    if hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray):
        if value.__dlpack_device__()[0] == _DLPACK_CPU:
            return value.__dlpack__()
        return np.from_dlpack(value, device="cpu")
    array = np.asarray(value)
    if array.dtype.name.startswith(("bfloat", "float8")):  # The types of the ml_dtypes package.
        return array.astype(np.float32)
    if array.dtype.kind not in "biufc":
        raise Error(f"only numbers can be saved, not {type(value).__name__} of {array.dtype}")
    packed = all(stride % array.itemsize == 0 for stride in array.strides)
    return array.astype(array.dtype.newbyteorder("="), copy=not packed)
