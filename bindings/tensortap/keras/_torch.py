"""What only the torch back end can show: layers, gradients, and each batch's own loss."""

from __future__ import annotations

import collections
import functools
from threading import get_ident
from typing import Any

import torch

from .. import _roles
from .._arrays import readable
from .._core import Engine, Mode, Role, TensorInfo, gradient_info
from ..pytorch._layers import Layer, StepState
from ..pytorch._taps import Listener, listen, stop_listening
from ._model import ModelIndex, activation_name


class TorchCapture(StepState):
    """It is attached to the model for the length of one step at which something is due."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._index: ModelIndex | None = None
        self._listeners: list[tuple[Any, Listener]] = []
        self._ids: dict[tuple[str, Role, int], tuple[int, int | None]] = {}
        self._counts: collections.Counter[tuple[str, Role]] = collections.Counter()
        self._wrapper: _LossWrapper | None = None
        self._layers: list[tuple[Any, Listener]] = []
        self._layers_of: ModelIndex | None = None
        self._loss_id: int | None = None
        self.saw_loss = False

    @staticmethod
    def is_tensor(value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def begin(self, index: ModelIndex, due: int, mode: Mode) -> None:
        self._index, self.due, self.saw_loss = index, due, False
        self.thread = get_ident()
        self._counts.clear()
        model = index.model
        if mode is Mode.TRAIN:
            scale = model.optimizer.scale_loss(1.0)
            if isinstance(scale, torch.Tensor) or scale != 1:
                self.engine.set_loss_scale(readable(scale))
        if model.jit_compile:
            self.engine.report_not_observed(
                "layers, inputs and outputs: the model has jit_compile set"
            )
            return
        self._listeners = [(model, self)] if due & (_roles.INPUT | _roles.OUTPUT) else []
        if due & _roles.LAYER:
            if self._layers_of is not index:
                self._layers_of = index
                self._layers = [
                    (
                        layer,
                        Layer(self, functools.partial(self._next_ids, path, _operation_of(layer))),
                    )
                    for path, layer in index.layers[1:]
                ]
            self._listeners += self._layers
        for layer, listener in self._listeners:
            listen(layer, listener)
        wrapper = vars(model).get("compute_loss")
        if not isinstance(wrapper, _LossWrapper):
            wrapper = vars(model)["compute_loss"] = _LossWrapper(model)
        wrapper.captures.append(self)
        self._wrapper = wrapper

    def record_gradients(self) -> None:
        """Keras clips into new tensors, and clears `.grad` only in the next step."""
        variables = self._index.variables if self._index is not None else []
        self.feed.record_gradients(
            [(v._value, id_) for _, v, id_ in variables if id_ is not None and v.trainable]
        )

    def record_optimizer_state(self) -> None:
        variables = self._index.model.optimizer.variables if self._index is not None else []
        variables = [v for v in variables if v.name != "learning_rate"]
        ids = [
            self.engine.declare(TensorInfo(f"optimizer/{v.name}", Role.optimizer_variable))
            for v in variables
        ]
        self.feed.record(ids, [variable.value for variable in variables])

    def detach(self) -> None:
        if self._wrapper is not None:
            self._wrapper.remove(self)
            self._wrapper = None
        while self._listeners:
            stop_listening(*self._listeners.pop())
        self._index, self.due = None, 0
        self.step_ended()

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if self.thread != get_ident():
            return False
        with self.guard:
            self.record_each(functools.partial(self._next_ids, "", ""), Role.input, (args, kwargs))
        return True

    def after(self, output: Any) -> None:
        with self.guard:
            self.record_each(functools.partial(self._next_ids, "", ""), Role.output, output)

    def loss_computed(self, labels: Any, loss: torch.Tensor) -> None:
        with self.guard:
            self.engine.loss_seen("loss", loss.requires_grad)
            if self.due & _roles.LOSS_INPUT:
                self.record_each(functools.partial(self._next_ids, "", ""), Role.label, labels)
            if self._loss_id is None:
                self._loss_id = self.engine.declare(TensorInfo("loss", Role.loss))
            self.engine.record_loss(self._loss_id, readable(loss))
            self.saw_loss = True
            self.explore(loss)

    def _next_ids(self, path: str, operation: str, role: Role) -> tuple[int | None, int | None]:
        key = (path, role, self._counts[path, role])
        self._counts[path, role] += 1
        if key not in self._ids:
            info = TensorInfo(activation_name(*key), role, operation=operation)
            gradient = (
                self.engine.declare(gradient_info(info))
                if role in (Role.layer_output, Role.output)
                else None
            )
            self._ids[key] = (self.engine.declare(info), gradient)
        value, gradient = self._ids[key]
        due = self.engine.is_due
        return value if due(value) else None, gradient if gradient is not None and due(
            gradient
        ) else None


def _operation_of(layer: Any) -> str:
    """The layer's class or, if it ends in an activation of its own, that."""
    name = getattr(getattr(layer, "activation", None), "__name__", "linear")
    gated = hasattr(layer, "recurrent_activation")
    return type(layer).__name__ if name == "linear" or gated else name


class _LossWrapper:
    """Stands in for a model's `compute_loss` while any capture is attached."""

    def __init__(self, model: Any) -> None:
        self.captures: list[TorchCapture] = []
        self._model = model
        self._compute = model.compute_loss
        self._shadows = "compute_loss" in vars(model)

    def __call__(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        loss = self._compute(x, y, *args, **kwargs)
        for capture in self.captures:
            capture.loss_computed(y, loss)
        return loss

    def remove(self, capture: TorchCapture) -> None:
        self.captures.remove(capture)
        if not self.captures:
            del vars(self._model)["compute_loss"]
            if self._shadows:
                vars(self._model)["compute_loss"] = self._compute
