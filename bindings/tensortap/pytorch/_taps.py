"""Sees a module's calls without putting a hook on it.

Forward hooks travel into pickles and copies, break `torch.jit.script`, and turn off the transformer
layers' fast path; global ones slow every module in the process. So a tap takes the slot that
`Module.compile` uses, `_compiled_call_impl`, which `Module.__call__` prefers and those all ignore.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar

import torch
from torch._C import _current_graph_task_id, _get_tracing_state
from torch._C._dynamo.eval_frame import set_eval_frame
from torch._dynamo.eval_frame import skip_code
from torch.compiler import is_compiling, is_dynamo_compiling

_SLOT = "_compiled_call_impl"
_STATE = "__getstate__"
torch.jit._recursive.ignored_attributes += [_SLOT, _STATE]  # As it ignores the hooks' attributes.

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

FAILED = object()
"""Stands for the output of a call that raised."""


class Listener(Protocol):
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Returns whether `after` should follow."""

    def after(self, output: Any) -> None: ...


class _Tap:
    __slots__ = ("compiled", "listeners", "module")

    def __init__(self, module: torch.nn.Module, compiled: Callable[..., Any] | None) -> None:
        self.module = module
        self.compiled = compiled
        self.listeners: tuple[Listener, ...] = ()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # Some modules copy their whole __dict__. In the copy, the slot becomes None.
        return type(None), ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return self.module._call_impl(*args, **kwargs)
        caller = sys._getframe(1).f_locals["self"]
        if caller is not self.module:  # A DataParallel replica shares the original's attributes.
            return caller._call_impl(*args, **kwargs)
        call = self.compiled or caller._call_impl
        if _current_graph_task_id() != -1 or _get_tracing_state():  # A recomputation or a trace.
            return call(*args, **kwargs)

        output = FAILED
        told = []
        # Inside a compiled function, the compiler must see the module's frames and not ours.
        compiler = set_eval_frame(None)
        try:
            for listener in self.listeners:
                if listener.before(args, kwargs):
                    told.append(listener)
            set_eval_frame(compiler)
            output = call(*args, **kwargs)
            return output
        finally:
            set_eval_frame(None)
            try:
                for listener in told:
                    listener.after(output)
            finally:
                set_eval_frame(compiler)


skip_code(_Tap.__call__.__code__)


class _StateWithoutTap:
    """Stands in for a `__getstate__` that, unlike Module's own, would put the tap into a pickle."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module

    def __call__(self) -> Any:
        state = type(self._module).__getstate__(self._module)
        if type(state) is not dict:
            return state
        return {key: value for key, value in state.items() if key not in (_SLOT, _STATE)}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return functools.partial, (type(self._module).__getstate__, self._module)


def uncompiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like `torch.compiler.disable`, but cheaper where nothing is being compiled."""
    disabled: Callable[Arguments, Result] = torch.compiler.disable(function)

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if is_dynamo_compiling():
            return disabled(*args, **kwargs)
        compiler = set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            set_eval_frame(compiler)

    skip_code(call.__code__)
    return functools.update_wrapper(call, function)


def listen(module: torch.nn.Module, listener: Listener) -> None:
    """Tells `listener` of the module's calls. Repeating it mends a tap that `compile` replaced."""
    tap = vars(module).get(_SLOT)
    if not isinstance(tap, _Tap) or tap.module is not module:
        tap = vars(module)[_SLOT] = _Tap(module, tap.compiled if isinstance(tap, _Tap) else tap)
        if type(module).__getstate__ is not torch.nn.Module.__getstate__:
            vars(module)[_STATE] = _StateWithoutTap(module)
    if listener not in tap.listeners:
        tap.listeners += (listener,)


def stop_listening(module: torch.nn.Module, listener: Listener) -> None:
    tap = vars(module).get(_SLOT)
    if not isinstance(tap, _Tap):
        return
    tap.listeners = tuple(other for other in tap.listeners if other is not listener)
    if not tap.listeners:
        del vars(module)[_SLOT]
        vars(module).pop(_STATE, None)
        if tap.compiled is not None:
            vars(module)[_SLOT] = tap.compiled
