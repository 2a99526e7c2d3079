import importlib
from typing import Any

from .exceptions import Error


def tensorboard_module(name: str) -> Any:
    """A module of the optional `tensorboard` package."""
    try:
        return importlib.import_module(f"tensorboard.{name}")
    except ImportError as error:
        raise Error(
            f"this needs TensorBoard: pip install 'tensortap[tensorboard]' ({error})"
        ) from error
