from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch.nn.modules.loss import _Loss

from .. import _core
from .._arrays import readable
from .._core import Collection, Mode, Role
from .._hook import BaseHook
from ..exceptions import ConfigError
from ._calls import LossCall, ModelCall
from ._capture import Capture
from ._models import Model, class_name, with_wrapped
from ._taps import listen, stop_listening, uncompiled
from ._updates import Updates

OptimizerType = TypeVar("OptimizerType", bound=torch.optim.Optimizer)
ScalerType = TypeVar("ScalerType", bound=torch.amp.GradScaler)


class Hook(BaseHook):
    """The hook for a PyTorch loop. Register what the loop uses, and leave the loop as it is."""

    def _open(self, config: _core.HookConfig) -> None:
        if (
            not config.worker
            and torch.distributed.is_available()
            and torch.distributed.is_initialized()
        ):
            config.set_rank(torch.distributed.get_rank(), torch.distributed.get_world_size())
        super()._open(config)
        self._capture = Capture(self._engine, self._start)
        self._updates = Updates(self._capture)
        self._models: dict[torch.nn.Module, ModelCall] = {}
        self._losses: dict[torch.nn.Module, LossCall] = {}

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
            call = ModelCall(self._capture, model, len(self._capture.models))
            self._capture.models.append(model)
            self._capture.watch_backward()
        for level in levels:
            self._models[level] = call
            listen(level, call)
        for inner in module.modules():
            if isinstance(inner, _Loss):
                self.register_loss(inner)

    register_hook = register_module

    def register_loss(self, loss_module: torch.nn.Module) -> None:
        """Captures what a loss module returns, as `<its class>_output_0`."""
        if not isinstance(loss_module, torch.nn.Module):
            raise ConfigError(
                f"expected a torch.nn.Module, not {type(loss_module).__name__}; "
                "pass a function's result to record_loss"
            )
        if loss_module not in self._losses:
            self._losses[loss_module] = LossCall(
                self._capture, self._engine.add_model(class_name(loss_module))
            )
            listen(loss_module, self._losses[loss_module])

    def wrap_optimizer(self, optimizer: OptimizerType) -> OptimizerType:
        """Makes each update end a step, and captures its state. Returns the same optimizer."""
        inner: Any = optimizer
        while isinstance(getattr(inner, "optimizer", None), torch.optim.Optimizer):
            inner = inner.optimizer  # Lightning and Accelerate wrap theirs.
        self._updates.add_optimizer(inner)
        return optimizer

    def wrap_scaler(self, scaler: ScalerType) -> ScalerType:
        """Saves gradients unscaled, and the scale and skipped updates. Returns the same scaler."""
        self._updates.add_scaler(scaler)
        return scaler

    def set_loss_scale(self, scale: float | torch.Tensor) -> None:
        """For a loop that scales its loss by hand."""
        self._engine.set_loss_scale(readable(scale))

    @uncompiled
    def record_gradients(self) -> None:
        """Takes the gradients again, for a loop that averages them itself after `backward()`."""
        if self._capture.due:
            self._capture.backward_ends()

    @contextlib.contextmanager
    def step(self, mode: Mode | None = None) -> Iterator[None]:
        """Makes the `with` block one step, whatever happens in it."""
        capture = self._capture
        capture.enter(
            capture.ready().enter_scope(self._engine.default_mode() if mode is None else mode)
        )
        complete = False
        try:
            yield
            complete = True
        finally:
            capture.record_weights()
            capture.enter(self._engine.end(complete))

    @uncompiled
    def record_loss(self, loss: torch.Tensor | float, name: str = "loss") -> None:
        """Saves the loss, for a loop with no loss module."""
        if not isinstance(loss, torch.Tensor):
            loss = torch.tensor(loss, dtype=torch.float64)
        for call in self._models.values():
            if name == "loss" and call.returned_loss is not None and call.returned_loss() is loss:
                return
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

    def _include_layer(
        self, collection: Collection, module: int, inputs: bool, outputs: bool
    ) -> bool:
        names = {
            key: name for model in self._capture.models for key, name in model.layer_names().items()
        }
        names.update({id(loss): call.name for loss, call in self._losses.items()})
        if module in names:
            collection._include_layer(names[module], inputs, outputs)
        return module in names

    def _detach(self) -> None:
        capture = self._capture
        capture.enter(0)
        capture.start = capture.graph = None
        capture.watched.clear()
        capture.stop_watching_backward()
        self._updates.detach()
        while capture.models:
            capture.models.pop().listen_to_layers(False)
        for listeners in (self._models, self._losses):
            while listeners:
                stop_listening(*listeners.popitem())
