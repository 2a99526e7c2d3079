"""Ways to learn about a backward pass from inside it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import FrameType

import torch
from torch.nn.parameter import is_lazy
from torch.utils.hooks import RemovableHandle

_queue_callback = torch.autograd.Variable._execution_engine.queue_callback
_RUN_BACKWARD = torch.autograd.graph._engine_run_backward.__code__


def at_end_of_backward(finish: Callable[[], None]) -> None:
    # Queued twice, so as to run after the callback in which DDP finishes averaging.
    _queue_callback(lambda: _queue_callback(finish))


def called_by_autograd_grad(thread: int) -> bool:
    """Whether `torch.autograd.grad` began this pass, as for a penalty, and not `backward()`.

    On a GPU the pass runs on a thread of autograd's, while `thread` waits for it.
    """
    caller = _caller_of_engine(sys._getframe(1)) or _caller_of_engine(
        sys._current_frames().get(thread)
    )
    return caller == "grad"


def _caller_of_engine(frame: FrameType | None) -> str | None:
    while frame is not None and frame.f_code is not _RUN_BACKWARD:
        frame = frame.f_back
    return frame.f_back.f_code.co_name if frame is not None and frame.f_back is not None else None


class Sentinels:
    """Hooks on a few parameters, which tell of backward passes where nothing else would."""

    def __init__(self, notify: Callable[[torch.Tensor], None]) -> None:
        self._notify = notify
        self.handles: list[RemovableHandle] = []

    def place(self, groups: Iterable[Iterable[torch.Tensor]]) -> None:
        """Puts one on the last parameter of each group that can have a gradient."""
        self.remove()
        for group in groups:
            usable = [p for p in group if p.requires_grad and not is_lazy(p)]
            self.handles += [
                p.register_post_accumulate_grad_hook(self._notify) for p in usable[-1:]
            ]

    def remove(self) -> None:
        while self.handles:
            self.handles.pop().remove()
