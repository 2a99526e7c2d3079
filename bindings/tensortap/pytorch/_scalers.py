"""Finds any GradScaler in the process, by wrapping three of its methods while a hook is open."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch.amp import GradScaler
from torch.compiler import is_compiling

from ._backward import at_end_of_backward
from ._taps import uncompiled


class Listener(Protocol):
    def scaler_steps(self, scaler: GradScaler, optimizer: Any) -> None: ...
    def scaler_stepped(self, scaler: GradScaler, optimizer: Any) -> None: ...
    def scaler_updates(self, scaler: GradScaler) -> None: ...


_listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
_originals: dict[tuple[type, str], Callable[..., Any]] = {}
_scale_of_pass: torch.Tensor | None = None
"""Set while a backward pass runs that began at a scaled loss."""


def scale_of_backward(wrapped: GradScaler | None) -> torch.Tensor | None:
    """The running backward pass's scale. Compiled code hides it, unless the scaler is wrapped."""
    if _scale_of_pass is None and wrapped is not None and wrapped.is_enabled():
        return wrapped._scale
    return _scale_of_pass


def _pass_begins(scaler: GradScaler, *_: object) -> None:
    global _scale_of_pass
    _scale_of_pass = scaler._scale
    at_end_of_backward(_pass_ends)


def _pass_ends() -> None:
    global _scale_of_pass
    _scale_of_pass = None


def _scale(original: Callable[..., Any], scaler: GradScaler, outputs: Any) -> Any:
    scaled = original(scaler, outputs)
    if not is_compiling() and scaler.is_enabled():
        for loss in scaled if isinstance(scaled, (list, tuple)) else [scaled]:
            if isinstance(loss, torch.Tensor) and loss.grad_fn is not None:
                loss.grad_fn.register_prehook(functools.partial(_pass_begins, scaler))
    return scaled


def _step(
    original: Callable[..., Any], scaler: GradScaler, optimizer: Any, *args: Any, **kwargs: Any
) -> Any:
    _tell("scaler_steps", scaler, optimizer)
    result = original(scaler, optimizer, *args, **kwargs)
    _tell("scaler_stepped", scaler, optimizer)
    return result


def _update(original: Callable[..., Any], scaler: GradScaler, *args: Any, **kwargs: Any) -> Any:
    _tell("scaler_updates", scaler)
    return original(scaler, *args, **kwargs)


@uncompiled
def _tell(event: str, scaler: GradScaler, *args: Any) -> None:
    for listener in list(_listeners) if scaler.is_enabled() else ():
        getattr(listener, event)(scaler, *args)


def _wrap(kind: type) -> None:
    for name, wrapper in (("scale", _scale), ("step", _step), ("update", _update)):
        if name in vars(kind) and (kind, name) not in _originals:
            _originals[kind, name] = vars(kind)[name]
            setattr(kind, name, _method(wrapper, vars(kind)[name]))
    for subclass in type.__subclasses__(kind):
        _wrap(subclass)


def _method(wrapper: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return method


def listen(listener: Listener) -> None:
    """Calling it again takes in the subclasses that have been defined since."""
    _listeners.add(listener)
    _wrap(GradScaler)


def stop_listening(listener: Listener) -> None:
    _listeners.discard(listener)
    while _originals and not _listeners:
        (kind, name), original = _originals.popitem()
        setattr(kind, name, original)
