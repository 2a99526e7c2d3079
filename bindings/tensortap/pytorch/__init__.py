"""The hook for PyTorch."""

from __future__ import annotations

import torch

if torch.__version__ < "2.5":  # It compares as a version, and not as text.
    raise ImportError(f"tensortap needs PyTorch 2.5 or later, and this is {torch.__version__}")

from .. import (
    Collection,
    CollectionKeys,
    ReductionConfig,
    SaveConfig,
    SaveConfigMode,
    create_trial,
    modes,
)
from .._hook import PathLike, del_hook, newest_hook, set_hook
from ._hook import Hook

__all__ = [
    "Collection",
    "CollectionKeys",
    "Hook",
    "ReductionConfig",
    "SaveConfig",
    "SaveConfigMode",
    "create_trial",
    "del_hook",
    "get_hook",
    "modes",
    "set_hook",
]


def get_hook(
    json_config_path: PathLike | None = None, create_if_not_exists: bool = False
) -> Hook | None:
    """The newest hook or, if there is none and it is asked for, one made from a JSON file."""
    return newest_hook(Hook, json_config_path, create_if_not_exists)
