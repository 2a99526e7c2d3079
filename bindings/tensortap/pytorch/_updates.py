"""Follows optimizers, and the gradient scalers that may skip their updates."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from typing import Any

import torch
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from .. import _roles
from .._core import learning_rate_info, optimizer_variable_info
from ._capture import Capture, parameters_of
from ._taps import uncompiled


def unwrapped(optimizer: Any) -> Any:
    """The optimizer inside those that Lightning and Accelerate put around it."""
    while isinstance(getattr(optimizer, "optimizer", None), Optimizer):
        optimizer = optimizer.optimizer
    return optimizer


class Updates:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._handles: list[RemovableHandle] = []
        self._rate_ids: dict[tuple[int, int], int] = {}
        self._updated: set[Optimizer] = set()
        """Those that have had their update, or had it skipped, since a scaler's last `update`."""
        self._awaits_closure = False

    def add_optimizer(self, optimizer: Optimizer) -> None:
        capture = self._capture
        if optimizer in capture.optimizers:
            return
        capture.optimizers.append(optimizer)
        capture.engine.add_optimizer()
        capture.members_changed()
        self._handles.append(optimizer.register_step_pre_hook(self._before))
        self._handles.append(optimizer.register_step_post_hook(self._after))

    def detach(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    @uncompiled
    def _before(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        self._capture.paused = False
        # The optimizer itself is args[0].
        if len(args) > 1 and callable(args[1]):
            return (optimizer, self._first_only(optimizer, args[1]), *args[2:]), kwargs
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": self._first_only(optimizer, kwargs["closure"])}
        self._begin(optimizer)
        return None

    def _first_only(self, optimizer: Optimizer, closure: Callable[[], Any]) -> Callable[[], Any]:
        """Wraps a closure, so that the update begins when its first evaluation has returned."""
        capture = self._capture
        self._awaits_closure = True

        def evaluate() -> Any:
            if self._awaits_closure:
                loss = closure()
                self._begin(optimizer)
                return loss
            capture.follow(capture.engine.mute(True))
            try:
                return closure()
            finally:
                capture.follow(capture.engine.mute(False))

        return evaluate

    def _begin(self, optimizer: Optimizer) -> None:
        capture = self._capture
        self._awaits_closure = False
        number = capture.optimizers.index(optimizer)
        capture.thread = get_ident()
        take = capture.follow(capture.ready().update_began(number))
        if not capture.due:
            return
        with capture.guard:
            if len(capture.optimizers) < 2:
                capture.check_forward_was_seen()
            if take & _roles.LEARNING_RATE:
                self._record_rates(optimizer, number)
            # A fused optimizer is called in any case, and skips the update inside if this is set.
            if isinstance(found := vars(optimizer).get("found_inf"), torch.Tensor):
                capture.feed.show_overflow(found)
            if capture.due & _roles.GRADIENT and capture.engine.lacks_gradients(number):
                own = set(parameters_of(optimizer))
                capture.feed.record_gradients([e for e in capture.parameters() if e.tensor in own])

    def _record_rates(self, optimizer: Optimizer, number: int) -> None:
        engine = self._capture.engine
        for index, group in enumerate(optimizer.param_groups):
            key = (number, index)
            if key not in self._rate_ids:
                self._rate_ids[key] = engine.declare(learning_rate_info(*key))
            rate = group.get("lr")
            if isinstance(rate, torch.Tensor):
                self._capture.feed.record_one(self._rate_ids[key], rate)
            elif rate is not None:
                engine.record_number(self._rate_ids[key], rate)

    @uncompiled
    def _after(self, optimizer: Optimizer, *_: object) -> None:
        if self._awaits_closure:
            self._begin(optimizer)
        self._end(optimizer, applied=True)

    def _end(self, optimizer: Optimizer, applied: bool) -> None:
        capture = self._capture
        self._updated.add(optimizer)
        number = capture.optimizers.index(optimizer)
        if capture.follow(capture.engine.update_ended(number, applied)) & _roles.OPTIMIZER_VARIABLE:
            with capture.guard:
                self._record_state(optimizer)
        capture.follow(capture.engine.step_if_done())

    def _record_state(self, optimizer: Optimizer) -> None:
        engine = self._capture.engine
        ids, tensors = [], []
        for entry in self._capture.parameters():
            for key, value in optimizer.state.get(entry.tensor, {}).items():
                if isinstance(value, torch.Tensor):
                    ids.append(engine.declare(optimizer_variable_info(entry.name, str(key))))
                    tensors.append(value)
        self._capture.feed.record(ids, tensors)

    def scaler_steps(self, scaler: GradScaler, optimizer: Any) -> None:
        self._updated.discard(unwrapped(optimizer))

    def scaler_stepped(self, scaler: GradScaler, optimizer: Any) -> None:
        capture = self._capture
        if unwrapped(optimizer) in capture.optimizers:
            self._skip_unless_updated(unwrapped(optimizer))
        elif capture.due and not capture.optimizers:
            with capture.guard:
                state = scaler._per_optimizer_states[id(optimizer)]
                for found in state["found_inf_per_device"].values():
                    capture.feed.show_overflow(found)

    def scaler_updates(self, scaler: GradScaler) -> None:
        """A loop may unscale, find an overflow, and go on to `update` with no `step`."""
        for optimizer in self._capture.optimizers:
            if id(optimizer) in scaler._per_optimizer_states:
                self._skip_unless_updated(optimizer)
                self._updated.discard(optimizer)

    def _skip_unless_updated(self, optimizer: Optimizer) -> None:
        if optimizer not in self._updated:
            self._begin(optimizer)
            self._end(optimizer, applied=False)
