"""Listeners for the calls that shape a step: those of a registered model, and of a loss."""

from __future__ import annotations

import functools
import weakref
from threading import get_ident
from typing import Any, ClassVar

import torch

from .. import _roles
from .._core import Role
from ._capture import Capture
from ._layers import in_custom_function
from ._models import Model
from ._taps import FAILED
from ._tensors import leaves


class ModelCall:
    latest: ClassVar[int] = 0
    """The `id` of the module that any hook last saw called or registered."""

    def __init__(self, capture: Capture, model: Model) -> None:
        self._capture = capture
        self._model = model
        self._next_ids = functools.partial(capture.engine.next_in_layer, model.name, "")
        self._depth = 0  # A wrapper and the model inside it are both listened to.
        self._outermost = False
        ModelCall.latest = model.identity

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        capture = self._capture
        if capture.in_model:
            if capture.thread != get_ident():
                return False
            if self._depth == 0:
                self._outermost = False
        elif not capture.paused and capture.model_called(
            self._model, torch.is_grad_enabled() or in_custom_function()
        ):
            self._outermost = True
            ModelCall.latest = self._model.identity
        else:
            return False
        self._depth += 1
        if capture.due & _roles.INPUT and self._depth == 1:
            with capture.guard:
                capture.record_each(self._next_ids, Role.input, (args, kwargs))
        return True

    def after(self, output: Any) -> None:
        capture = self._capture
        self._depth -= 1
        if self._depth:
            return
        capture.in_model = not self._outermost
        if output is FAILED:
            capture.engine.call_failed()
        elif capture.due:
            with capture.guard:
                self._record(output)

    def _record(self, output: Any) -> None:
        capture = self._capture
        capture.record_state()
        if capture.due & _roles.OUTPUT:
            capture.record_each(self._next_ids, Role.output, output)
            capture.explore(output)
        if capture.due & _roles.LAYER:
            self._model.report_unseen_layers()
        if capture.due & _roles.GRADIENT:
            for tensor in leaves(output):
                capture.feed.watch(tensor, capture.backward_runs)
        loss = output.get("loss") if isinstance(output, dict) else None
        if isinstance(loss, torch.Tensor):
            capture.returned_loss = weakref.ref(loss)
            capture.record_named_loss("loss", loss)


class LossCall:
    """It holds its hook weakly, since one loss module may serve every run of a sweep."""

    def __init__(self, capture: Capture, name: str) -> None:
        self.name = name
        self.shared = False
        """Whether another hook listens to the same module. The loss is then of the latest model."""
        self._capture = weakref.ref(capture)

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        capture = self._capture()
        if capture is None or capture.paused or (self.shared and not ran_last(capture)):
            return False
        if not capture.loss_comes(self.name):
            return False
        if capture.due & _roles.LOSS_INPUT:
            with capture.guard:
                next_ids = functools.partial(capture.engine.next_in_layer, self.name, "")
                for index, tensor in enumerate(leaves((args, kwargs))):
                    capture.record_each(next_ids, Role.label if index else Role.layer_input, tensor)
        return True

    def after(self, output: Any) -> None:
        capture = self._capture()
        if capture is None or output is FAILED:
            return
        losses = [output] if type(output) is torch.Tensor else leaves(output)
        for loss in losses:
            if loss.requires_grad:
                break
        else:
            capture.follow(capture.engine.loss_without_graph())
        for loss in losses if capture.due else ():
            with capture.guard:
                capture.record_loss(capture.engine.next_in_layer(self.name, "", Role.loss)[0], loss)


def ran_last(capture: Capture) -> bool:
    """Whether the model that ran last, under any hook, is one of this capture's."""
    return not capture.models or any(m.identity == ModelCall.latest for m in capture.models)
