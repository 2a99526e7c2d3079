from __future__ import annotations

import contextlib
import functools
import os
import traceback
import weakref
from collections.abc import Iterator
from threading import get_ident
from typing import TypeVar

import torch
from torch.nn.modules.loss import _Loss
from torch.nn.modules.module import register_module_module_registration_hook

from .. import _core
from .._arrays import readable
from .._core import Collection, Mode, Role
from .._hook import BaseHook
from ..exceptions import ConfigError
from ..trials import local_writers
from . import _scalers
from ._calls import LossCall, ModelCall, ran_last
from ._capture import Capture
from ._models import Model, class_name, with_wrapped
from ._taps import listen, stop_listening, uncompiled
from ._tensors import leaves
from ._updates import Updates, unwrapped

OptimizerType = TypeVar("OptimizerType", bound=torch.optim.Optimizer)
ScalerType = TypeVar("ScalerType", bound=torch.amp.GradScaler)

_inherited_group = False
"""Whether this process was forked from a rank, as a data loader's worker is."""


def _in_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _note_fork() -> None:
    global _inherited_group
    _inherited_group = _in_process_group()


os.register_at_fork(after_in_child=_note_fork)


class Hook(BaseHook):
    """The hook for a PyTorch loop. Register what the loop uses, and leave the loop as it is."""

    def _open(self, config: _core.HookConfig) -> None:
        if not config.worker and _in_process_group():
            config.set_rank(torch.distributed.get_rank(), torch.distributed.get_world_size())
        earlier = [hook for hook in _open_hooks() if hook._started]
        super()._open(config)
        self._earlier = weakref.WeakSet(earlier)
        """The hooks that were already at work, and were not closed."""
        self._capture = Capture(self._engine, self._start)
        self._updates = Updates(self._capture)
        self._models: weakref.WeakKeyDictionary[torch.nn.Module, ModelCall]
        self._models = weakref.WeakKeyDictionary()
        self._losses: dict[torch.nn.Module, LossCall] = {}
        _scalers.listen(self._updates)

    def _start(self) -> bool:
        if _in_process_group() and not _inherited_group:
            self._engine.set_rank(torch.distributed.get_rank(), torch.distributed.get_world_size())
        _scalers.listen(self._updates)
        return super()._start()

    def register_module(self, module: torch.nn.Module) -> None:
        """Captures a model's parameters, gradients, buffers and layers.

        If it returns a dict with a "loss", as Hugging Face's models do, that is captured too.
        """
        if not isinstance(module, torch.nn.Module):
            raise ConfigError(f"expected a torch.nn.Module, not {type(module).__name__}")
        if isinstance(module, _Loss):
            return self.register_loss(module)
        if any(type(inner).__name__ == "FullyShardedDataParallel" for inner in module.modules()):
            raise ConfigError("FullyShardedDataParallel flattens its parameters; use fully_shard")
        levels = with_wrapped(module)
        call = self._models.get(levels[-1])
        if call is None:
            model = Model(self._capture, module, self.register_loss)
            call = ModelCall(self._capture, model)
            self._capture.models.append(model)
            self._capture.members_changed()
        for level in levels:
            self._models[level] = call
            listen(level, call)
        for inner in module.modules():
            if isinstance(inner, _Loss):
                self.register_loss(inner)
        self._take_over_models()

    register_hook = register_module

    def register_loss(self, loss_module: torch.nn.Module) -> None:
        """Captures what a loss module returns, as `<its class>_output_0`."""
        if not isinstance(loss_module, torch.nn.Module):
            raise ConfigError(
                f"expected a torch.nn.Module, not {type(loss_module).__name__}; "
                "pass a function's result to record_loss"
            )
        if loss_module in self._losses:
            return
        call = LossCall(self._capture, self._engine.add_model(class_name(loss_module)))
        for other in _open_hooks():
            if loss_module in other._losses:
                call.shared = other._losses[loss_module].shared = True
        self._losses[loss_module] = call
        listen(loss_module, call)

    def wrap_optimizer(self, optimizer: OptimizerType) -> OptimizerType:
        """Makes each update end a step, and captures its state. Returns the same optimizer."""
        self._updates.add_optimizer(unwrapped(optimizer))
        self._take_over_models()
        return optimizer

    def wrap_scaler(self, scaler: ScalerType) -> ScalerType:
        """Names the scaler, which is needed only if `scale` is called in compiled code."""
        self._capture.scaler = scaler
        return scaler

    def set_loss_scale(self, scale: float | torch.Tensor) -> None:
        """For a loop that scales its loss by hand."""
        self._engine.set_loss_scale(readable(scale))

    @uncompiled
    def record_gradients(self) -> None:
        """Takes the gradients again, for a loop that averages them itself after `backward()`."""
        if self._capture.due:
            self._capture.backward_ended()

    @contextlib.contextmanager
    def step(self, mode: Mode | None = None) -> Iterator[None]:
        """Makes the `with` block one step, whatever happens in it."""
        capture = self._capture
        capture.follow(capture.ready().scope_began(mode))
        capture.paused, capture.thread = False, get_ident()
        complete = False
        try:
            yield
            complete = True
        finally:
            capture.follow(self._engine.scope_ending())
            self._engine.scope_ended(complete)
            capture.follow((0, 0, 0))

    @uncompiled
    def record_loss(self, loss: torch.Tensor | float, name: str = "loss") -> None:
        """Saves the loss, for a loop with no loss module."""
        if not isinstance(loss, torch.Tensor):
            loss = torch.tensor(loss, dtype=torch.float64)
        if name != "loss" or self._capture.returned_loss() is not loss:
            self._capture.record_named_loss(name, loss)

    @uncompiled
    def record_tensor_value(self, tensor_name: str, tensor_value: torch.Tensor) -> None:
        """Treats the tensor as a layer's output, `<name>_output_0`; as a loss, if so named."""
        if "loss" in tensor_name.lower():
            self.record_loss(tensor_value, f"{tensor_name}_output_0")
        elif self._capture.due:
            with self._capture.guard:
                next_ids = functools.partial(self._engine.next_in_layer, tensor_name, "")
                self._capture.record_each(next_ids, Role.layer_output, tensor_value)

    save_scalar = uncompiled(BaseHook.save_scalar)
    save_tensor = uncompiled(BaseHook.save_tensor)
    should_stop = uncompiled(BaseHook.should_stop)

    def _take_over_models(self) -> None:
        """Pauses an earlier run whose model this one trains with another optimizer.

        That happens in a sweep, or when a notebook's cell runs again. The earlier hook wakes if its
        own optimizer updates again.
        """
        own = set(self._capture.optimizers)
        for other in self._earlier if own else ():
            capture = other._capture
            if own.isdisjoint(capture.optimizers) and any(m in other._models for m in self._models):
                capture.paused = True
                other._engine.pause()
                capture.follow((0, 0, 0))

    def _layer_names(self) -> dict[int, str]:
        names = {
            key: name for model in self._capture.models for key, name in model.layer_names().items()
        }
        return names | {id(loss): call.name for loss, call in self._losses.items()}

    def _include_layer(
        self, collection: Collection, module: int, inputs: bool, outputs: bool
    ) -> bool:
        name = self._layer_names().get(module)
        if name is not None:
            collection._include_layer(name, inputs, outputs)
        return name is not None

    def _failed_layer(self, error: BaseException) -> tuple[str, str] | None:
        names = self._layer_names()
        for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
            known = frame.f_locals
            if frame.f_code.co_name == "_call_impl" and id(known.get("self")) in names:
                inputs = leaves((known.get("args"), known.get("kwargs")))
                shapes = (str(list(tensor.shape)) for tensor in inputs if not tensor.is_nested)
                return names[id(known["self"])], ", ".join(shapes)
        return None

    def _ran_last(self) -> bool:
        return not self._capture.paused and ran_last(self._capture)

    def _detach(self) -> None:
        self._capture.detach()
        self._updates.detach()
        _scalers.stop_listening(self._updates)
        for listeners in (self._models, self._losses):
            while listeners:
                stop_listening(*listeners.popitem())


def _open_hooks() -> list[Hook]:
    return [hook for hook in list(local_writers) if isinstance(hook, Hook) and not hook._closed]


def _follow_data_parallel(parent: torch.nn.Module, name: str, child: torch.nn.Module) -> None:
    """DataParallel calls copies of a model, so its own calls stand for the model's.

    The Hugging Face Trainer wraps a registered model in this way on a host with several GPUs.
    """
    if isinstance(parent, torch.nn.DataParallel) and child is not None:
        for hook in _open_hooks():
            if (call := hook._models.get(child)) is not None:
                hook._models[parent] = call
                listen(parent, call)


register_module_module_registration_hook(_follow_data_parallel)
