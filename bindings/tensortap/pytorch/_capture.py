"""Follows one step after another, and records each tensor at the moment that defines it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import torch
from torch.utils.hooks import RemovableHandle

from .. import _roles
from .._arrays import readable
from .._core import Engine, Role, TensorInfo
from ._layers import StepState
from ._models import Model
from ._tensors import export, on_gradient

_queue_callback = torch.autograd.Variable._execution_engine.queue_callback


class Capture(StepState):
    def __init__(self, engine: Engine, start: Callable[[], None]) -> None:
        super().__init__(engine)
        self.models: list[Model] = []
        self.start: Callable[[], None] | None = start
        self.scaler: torch.amp.GradScaler | None = None
        self.serial = 0
        """The step's number if something is due in it, and otherwise 0."""
        self.depth = 0
        """How many calls of registered models are under way."""
        self.muted = False
        """Set during a closure's later evaluations."""
        self.has_gradients = False
        self.updated: set[torch.Tensor] = set()
        """The parameters whose update has come in this step."""
        self.watched: dict[object, tuple[torch.Tensor, int]] = {}
        """For each model and optimizer, a parameter that shows whether gradients are cleared."""
        self._listening = False
        self._lazy = False
        self._model_seen = False
        self._has_weights = False
        self._awaited_pass = -1
        self._sentinels: list[RemovableHandle] = []

    def ready(self) -> Engine:
        """The engine, for an event that may begin a step."""
        if self.start is not None:
            self.start()
            self.start = None
        return self.engine

    def enter(self, serial: int) -> None:
        """Takes the engine's answer to an event."""
        if serial == self.serial:
            return
        self.serial = serial
        self.step_ended()
        self.due = self.engine.due_roles()
        if not serial:
            return
        self._model_seen = self._has_weights = self.has_gradients = False
        self.awaits_forward = True
        self.updated.clear()
        self.engine.start_pass()
        with self.guard:
            if self.scaler is not None and self.scaler.is_enabled():
                # get_scale() would wait for the device, once the scale is there.
                scale = self.scaler._scale
                self.engine.set_loss_scale(
                    readable(self.scaler.get_scale() if scale is None else scale)
                )
            self._lazy = False
            for model in self.models:
                model.refresh()
                self._lazy |= model.lazy
            if self._listening or self.due & _roles.LAYER:
                self._listen_to_layers(bool(self.due & _roles.LAYER))

    def model_called(self, serial: int, autograd: bool) -> None:
        self.enter(serial)
        if autograd and self._sentinels:
            self.stop_watching_backward()
        if serial:
            self.engine.start_pass()
            self.forward_runs()
        elif self._listening:
            self._listen_to_layers(False)

    def _listen_to_layers(self, wanted: bool) -> None:
        self._listening = wanted
        for model in self.models:
            model.listen_to_layers(wanted)

    def forward_runs(self) -> None:
        self._model_seen = True
        if not self._has_weights and not self._lazy:
            self.record_weights()
        self.awaits_forward = not self._has_weights

    def record_weights(self) -> None:
        """Does so once a step. Until the update, they are those that the forward pass used."""
        if self._has_weights or not self.serial:
            return
        self._has_weights = True
        with self.guard:
            for model in self.models:
                if model.lazy:
                    model.refresh()
                if self.due & _roles.STATE:
                    model.record_tensors()

    def forward_is_over(self) -> None:
        """Called where a forward pass must have run, whether or not it was seen."""
        if not self.awaits_forward:
            return
        self.record_weights()
        if self.serial and self.models and not self._model_seen:
            if not self._sentinels:
                self.watch_backward()
            if self.due & _roles.LAYER:
                self.engine.report_not_observed(
                    "layers: the model was compiled, or not called as model(...)"
                )

    def loss_comes(self, name: str) -> bool:
        """Returns False if the loss belongs to a step that has ended."""
        in_step = self.ready().loss_seen(name, torch.is_grad_enabled())
        self.enter(self.engine.serial())
        return in_step

    def record_loss(self, id_: int | None, loss: torch.Tensor, in_step: bool) -> None:
        if not in_step:
            if id_ is not None:
                self.engine.record_late(id_, export(loss))
            return
        self.forward_is_over()
        if id_ is not None:
            self.feed.record_one(id_, loss)
        self.explore(loss)
        if self.due & _roles.BACKWARD:
            shows_scale = self.scaler is None and loss.numel() == 1
            on_gradient(loss, self._loss_gradient_arrives if shows_scale else self.backward_runs)

    def record_named_loss(self, name: str, loss: torch.Tensor) -> None:
        if self.muted:
            return
        in_step = self.loss_comes(name)
        if self.serial or not in_step:
            with self.guard:
                self.record_loss(self.engine.declare(TensorInfo(name, Role.loss)), loss, in_step)

    def _loss_gradient_arrives(self, gradient: torch.Tensor) -> None:
        self.feed.show_loss_gradient(gradient)
        self.backward_runs(gradient)

    def backward_runs(self, gradient: torch.Tensor | None = None) -> None:
        """From inside a backward pass, has the gradients recorded when it ends.

        `gradient` is that of a loss or an output, which comes before any parameter's.
        """
        running = torch._C._current_graph_task_id()
        if self.due & _roles.GRADIENT and running != self._awaited_pass:
            self._awaited_pass = running
            if gradient is not None:
                self.feed.show_old_gradients(self.watched)
            # Queued twice, so as to run after the callback in which DDP finishes averaging.
            _queue_callback(lambda: _queue_callback(self.backward_ends))

    def watch(self, owner: object, parameters: Iterable[tuple[torch.Tensor, str, int]]) -> None:
        for parameter, _, id_ in parameters:
            if type(parameter.grad) is torch.Tensor and parameter.grad.layout is torch.strided:
                self.watched[owner] = (parameter, id_)

    def backward_ends(self) -> None:
        self.forward_is_over()
        with self.guard:
            for model in self.models:
                if model.sharded:  # FSDP has put other tensors in its parameters' places.
                    model.refresh()
                elif model not in self.watched:
                    self.watch(model, model.parameters)
                parameters = model.parameters
                if self.updated:
                    parameters = [entry for entry in parameters if entry[0] not in self.updated]
                self.has_gradients |= self.feed.record_gradients(parameters)

    def parameters(self) -> Iterator[tuple[torch.Tensor, str, int]]:
        for model in self.models:
            yield from model.parameters

    def watch_backward(self) -> None:
        """Where the model's call cannot be seen, one of its parameters tells of backward passes."""
        self.stop_watching_backward()
        for model in self.models:
            usable = [
                p
                for p in model.module.parameters()
                if p.requires_grad and not torch.nn.parameter.is_lazy(p)
            ]
            self._sentinels += [
                p.register_post_accumulate_grad_hook(self._accumulated) for p in usable[-1:]
            ]

    def stop_watching_backward(self) -> None:
        while self._sentinels:
            self._sentinels.pop().remove()

    def _accumulated(self, _: torch.Tensor) -> None:
        if not self.muted:
            self.enter(self.ready().backward_seen())
            self.backward_runs()
