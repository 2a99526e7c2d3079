"""Follows optimizers and gradient scalers, whose updates end a step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from .. import _roles
from .._core import (
    TensorInfo,
    learning_rate_info,
    optimizer_name,
    optimizer_variable_info,
    parameter_role,
)
from ._capture import Capture
from ._taps import uncompiled
from ._tensors import export


class Updates:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._optimizers: list[Optimizer] = []
        self._handles: list[RemovableHandle] = []
        self._rate_ids: dict[tuple[int, int], int] = {}
        self._described: dict[Optimizer, int] = {}
        """How many parameter groups each had when its parameters were last described."""
        self._stepped = False

    def add_optimizer(self, optimizer: Optimizer) -> None:
        if optimizer in self._optimizers:
            return
        self._optimizers.append(optimizer)
        self._capture.engine.add_optimizer()
        self._handles.append(optimizer.register_step_pre_hook(self._before))
        self._handles.append(optimizer.register_step_post_hook(self._after))

    def add_scaler(self, scaler: torch.amp.GradScaler) -> None:
        self._capture.scaler = scaler
        self._capture.engine.add_scaler()
        vars(scaler)["update"] = _ScalerUpdate(scaler, self._update_scaler)

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()
        if self._capture.scaler is not None:
            vars(self._capture.scaler).pop("update", None)

    @uncompiled
    def _before(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        capture = self._capture
        capture.enter(capture.ready().update_begins())
        # The optimizer itself is args[0].
        if len(args) > 1 and callable(args[1]):
            return (optimizer, self._first_only(optimizer, args[1]), *args[2:]), kwargs
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": self._first_only(optimizer, kwargs["closure"])}
        if capture.due:
            self._record_inputs(optimizer)
        return None

    def _first_only(self, optimizer: Optimizer, closure: Callable[[], Any]) -> Callable[[], Any]:
        """Wraps a closure, so that only its first evaluation is recorded."""
        capture = self._capture
        evaluated = False

        def evaluate() -> Any:
            nonlocal evaluated
            if not evaluated:
                evaluated = True
                loss = closure()
                self._record_inputs(optimizer)
                return loss
            due, capture.due, capture.muted = capture.due, 0, True
            try:
                return closure()
            finally:
                capture.due, capture.muted = due, False

        return evaluate

    def _record_inputs(self, optimizer: Optimizer) -> None:
        """Records what the update is about to use."""
        capture = self._capture
        several = len(self._optimizers) > 1
        with capture.guard:
            # One of several optimizers may have a step to itself, with no forward pass in it.
            (capture.record_weights if several else capture.forward_is_over)()
            self._record_rates(optimizer)
            if capture.due and self._described.get(optimizer) != len(optimizer.param_groups):
                self._describe_parameters(optimizer)
            if capture.due & _roles.GRADIENT and (several or not capture.has_gradients):
                self._settle_gradients(optimizer)

    def _describe_parameters(self, optimizer: Optimizer) -> None:
        capture = self._capture
        self._described[optimizer] = len(optimizer.param_groups)
        owner = optimizer_name(self._optimizers.index(optimizer))
        own = _parameters_of(optimizer)
        parameters = [entry for entry in capture.parameters() if entry[0] in own]
        for _, name, _ in parameters:
            capture.engine.declare(TensorInfo(name, parameter_role(name), owner))
        if len(self._optimizers) > 1:
            capture.watch(optimizer, parameters)

    def _settle_gradients(self, optimizer: Optimizer) -> None:
        """Leaves other optimizers' gradients to their steps, and adds any that no backward made."""
        capture = self._capture
        own = _parameters_of(optimizer)
        capture.updated |= own
        if capture.scaler is not None:
            return
        others: set[torch.Tensor] = set()
        if not capture.engine.in_scope():
            others = others.union(*map(_parameters_of, self._optimizers)) - own
        missing = capture.engine.claim_gradients(
            [id_ for p, _, id_ in capture.parameters() if p not in others]
        )
        capture.feed.record_gradients(
            [e for e in capture.parameters() if e[2] in missing and e[0] in own]
        )

    def _record_rates(self, optimizer: Optimizer) -> None:
        engine = self._capture.engine
        if not self._capture.due & _roles.LEARNING_RATE:
            return
        for number, group in enumerate(optimizer.param_groups):
            key = (self._optimizers.index(optimizer), number)
            if key not in self._rate_ids:
                self._rate_ids[key] = engine.declare(learning_rate_info(*key))
            rate = group.get("lr")
            if isinstance(rate, torch.Tensor):
                self._capture.feed.record_one(self._rate_ids[key], rate)
            elif rate is not None:
                engine.record_number(self._rate_ids[key], rate)

    @uncompiled
    def _after(self, optimizer: Optimizer, *_: object) -> None:
        capture = self._capture
        self._stepped = True
        if capture.due & _roles.OPTIMIZER_VARIABLE:
            with capture.guard:
                self._record_state(optimizer)
        capture.enter(capture.engine.optimizer_stepped())

    def _record_state(self, optimizer: Optimizer) -> None:
        engine = self._capture.engine
        ids, tensors = [], []
        for parameter, name, _ in self._capture.parameters():
            for key, value in optimizer.state.get(parameter, {}).items():
                if isinstance(value, torch.Tensor):
                    ids.append(engine.declare(optimizer_variable_info(name, str(key))))
                    tensors.append(value)
        self._capture.feed.record(ids, tensors)

    @uncompiled
    def _update_scaler(self, scaler: torch.amp.GradScaler, *args: Any, **kwargs: Any) -> None:
        capture = self._capture
        skipped = not self._stepped and bool(self._optimizers)
        self._stepped = False
        if capture.due:
            with capture.guard:
                # A fused optimizer steps in any case, and skips inside if one of these is set.
                for state in scaler._per_optimizer_states.values() if scaler.is_enabled() else ():
                    for found in state["found_inf_per_device"].values():
                        capture.engine.observe_overflow(export(found))
                for optimizer in self._optimizers if skipped else ():
                    self._record_rates(optimizer)
        type(scaler).update(scaler, *args, **kwargs)
        capture.enter(capture.engine.scaler_updated(skipped))


def _parameters_of(optimizer: Optimizer) -> set[torch.Tensor]:
    return {parameter for group in optimizer.param_groups for parameter in group["params"]}


class _ScalerUpdate:
    """Takes the place of a scaler's `update`. A pickle or copy gets the plain method instead."""

    def __init__(self, scaler: torch.amp.GradScaler, update: Callable[..., None]) -> None:
        self._scaler = scaler
        self._update = update

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self._update(self._scaler, *args, **kwargs)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return functools.partial, (type(self._scaler).update, self._scaler)
