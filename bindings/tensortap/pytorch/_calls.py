"""Listeners for the calls that shape a step: those of a registered model, and of a loss."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch

from .. import _roles
from .._core import Role, layer_info
from ._capture import Capture
from ._layers import in_custom_function
from ._models import Model
from ._taps import FAILED
from ._tensors import leaves, on_gradient


class ModelCall:
    def __init__(self, capture: Capture, model: Model, number: int) -> None:
        self._capture = capture
        self._model = model
        self._number = number
        self._next_ids = functools.partial(capture.engine.next_in_layer, model.name, "")
        self._depth = 0  # A wrapper and the model inside it are both listened to.
        self.returned_loss: weakref.ref[torch.Tensor] | None = None
        """The loss that the model itself last returned, which has been recorded."""

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        capture = self._capture
        capture.depth += 1
        self._depth += 1
        if capture.depth == 1 and not capture.muted:
            autograd = torch.is_grad_enabled() or in_custom_function()
            serial = capture.ready().model_called(
                self._number, autograd, self._model.module.training
            )
            capture.model_called(serial, autograd)
        if capture.due & _roles.INPUT and self._depth == 1:
            with capture.guard:
                capture.record_each(self._next_ids, Role.input, (args, kwargs))

    def after(self, output: Any) -> None:
        capture = self._capture
        capture.depth -= 1
        self._depth -= 1
        if output is FAILED:
            if capture.depth == 0 and not capture.engine.in_scope():
                capture.enter(capture.engine.end(False))
        elif capture.due and self._depth == 0:
            with capture.guard:
                self._record(output)

    def _record(self, output: Any) -> None:
        capture = self._capture
        if capture.awaits_forward:
            capture.record_weights()  # Lazy modules have none before their first call.
        if capture.due & _roles.OUTPUT:
            capture.record_each(self._next_ids, Role.output, output)
            capture.explore(output)
        if capture.due & _roles.LAYER:
            self._model.report_unseen_layers()
        if capture.due & _roles.GRADIENT:
            for tensor in leaves(output):
                on_gradient(tensor, capture.backward_runs)
        loss = output.get("loss") if isinstance(output, dict) else None
        if isinstance(loss, torch.Tensor):
            self.returned_loss = weakref.ref(loss)
            capture.record_named_loss("loss", loss)


class LossCall:
    def __init__(self, capture: Capture, name: str) -> None:
        self.name = name
        self._capture = capture
        self._next_ids = functools.partial(capture.engine.next_in_layer, name, "")
        self._in_step = True

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        capture = self._capture
        if capture.muted:
            return
        self._in_step = capture.loss_comes(self.name)
        if capture.due & _roles.LOSS_INPUT:
            with capture.guard:
                for index, tensor in enumerate(leaves((args, kwargs))):
                    capture.record_each(
                        self._next_ids, Role.label if index else Role.layer_input, tensor
                    )

    def after(self, output: Any) -> None:
        capture = self._capture
        if capture.muted or (self._in_step and not capture.due):
            return
        with capture.guard:
            for index, loss in enumerate(leaves(output)):
                if self._in_step:
                    capture.record_loss(self._next_ids(Role.loss)[0], loss, True)
                else:
                    late = capture.engine.declare(layer_info(self.name, Role.loss, index, ""))
                    capture.record_loss(late, loss, False)
