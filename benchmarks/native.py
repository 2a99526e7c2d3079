"""The floors and the codec, from the library that BENCH_NATIVE names. Each times itself."""

import ctypes
import os
from typing import Any

_library = ctypes.CDLL(os.environ["BENCH_NATIVE"])


def _function(name: str, *arguments: Any) -> Any:
    function = getattr(_library, name)
    function.argtypes, function.restype = (
        (ctypes.c_void_p, ctypes.c_size_t, *arguments),
        ctypes.c_double,
    )
    return function


plain_read = _function("timed_plain_read")
"""Takes an address and a size."""
encode = _function("timed_encode", ctypes.c_size_t, ctypes.POINTER(ctypes.c_size_t))
decode = _function("timed_decode", ctypes.c_size_t, ctypes.POINTER(ctypes.c_size_t))
plain_zstd = _function("timed_plain_zstd", ctypes.c_size_t, ctypes.POINTER(ctypes.c_size_t))
"""These three also take the width of an element, and give back the encoded size."""
