"""A training debugger. This much needs only NumPy; the hooks are in `.pytorch` and `.keras`."""

from ._core import Collection, ReductionConfig, SaveConfig, SaveConfigMode
from ._core import Mode as modes
from .collection_keys import CollectionKeys
from .trials import create_trial

__all__ = [
    "Collection",
    "CollectionKeys",
    "ReductionConfig",
    "SaveConfig",
    "SaveConfigMode",
    "create_trial",
    "modes",
]
