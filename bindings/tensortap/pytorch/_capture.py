"""Tells the engine what a PyTorch loop does, and hands over the tensors that it asks for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from threading import get_ident

import torch
from torch.optim import Optimizer

from .. import _roles
from .._core import Engine, Role, TensorInfo
from . import _scalers
from ._backward import Sentinels, at_end_of_backward
from ._layers import Layer, StepState
from ._models import Model, Parameter

Answer = tuple[int, int, int] | None
"""The step, the roles that are due, and those to record now. None if the event does not count."""

_MOST_SEARCHES = 32
"""A model that has had no gradient after so many backward passes is no longer searched for one."""


class Capture(StepState):
    def __init__(self, engine: Engine, start: Callable[[], bool]) -> None:
        super().__init__(engine)
        self.in_model = False
        self.models: list[Model] = []
        self.optimizers: list[Optimizer] = []
        self.scaler: torch.amp.GradScaler | None = None
        """One that the user has wrapped."""
        self.step = 0
        """Differs from step to step, and is 0 while nothing is due."""
        self.paused = False
        """Set while the model belongs to a later run."""
        self.returned_loss: Callable[[], torch.Tensor | None] = lambda: None
        """Gives the loss that a model itself last returned, which has been recorded."""
        self._start = start  # It also keeps the hook alive for as long as the model is.
        self._started = False
        self._listening = False
        self._awaits_state = False
        self._lazy = False
        self._forward_seen = False
        self._in_backward = False
        self._called_alone: set[Layer] = set()
        self._assigned: list[int] = []
        self._watched: dict[object, tuple[torch.Tensor, int]] = {}
        """For each model and optimizer, a parameter that shows whether gradients are cleared."""
        self._searches = 0
        self._sentinels = Sentinels(self._accumulated)

    def ready(self) -> Engine:
        """The engine, for an event that may begin the first step."""
        if not self._started:
            self._started = self._start()
        return self.engine

    def follow(self, answer: Answer) -> int:
        """Acts on the engine's answer to an event, and returns the roles that it asked for."""
        if answer is None:
            return 0
        step, self.due, take = answer
        if step != self.step:
            if self.step and self.graph is not None:
                self.step_ended()
            self.step = step
            if step:
                self._step_began()
        if take & _roles.STATE:
            self._awaits_state = True
            # Lazy modules have no parameters before their first call.
            if not (self.in_model and self._lazy):
                self.record_state()
        return take

    def _step_began(self) -> None:
        self._forward_seen = self._awaits_state = False
        self._called_alone.clear()
        if self.due & _roles.BEYOND_LOSS:
            with self.guard:
                self._lazy = False
                for model in self.models:
                    model.refresh()
                    self._lazy |= model.lazy
                self.assign_parameters()
        if self._listening or self.due & _roles.LAYER:
            self._listen_to_layers(bool(self.due & _roles.LAYER))

    def _listen_to_layers(self, wanted: bool) -> None:
        self._listening = wanted
        for model in self.models:
            model.listen_to_layers(wanted)

    def record_state(self) -> None:
        """Records the parameters and buffers, if the engine is waiting for them."""
        if self._awaits_state:
            self._awaits_state = False
            with self.guard:
                for model in self.models:
                    if model.lazy:
                        model.refresh()
                    model.record_tensors()

    def parameters(self) -> Iterator[Parameter]:
        for model in self.models:
            yield from model.parameters

    def members_changed(self) -> None:
        """Called when a model or an optimizer has been added."""
        optimized = {p for optimizer in self.optimizers for p in parameters_of(optimizer)}
        for model in self.models:
            model.trained = not optimized or not optimized.isdisjoint(model.module.parameters())
        if not any(model.trained for model in self.models):
            for model in self.models:  # The optimizer holds copies, as in mixed precision by hand.
                model.trained = True
        self._place_sentinels()
        if self.step and not self._forward_seen:
            self._step_began()

    def assign_parameters(self) -> None:
        """Tells the engine each parameter's optimizer, if anything has changed."""
        state = [model.version for model in self.models]
        state += [len(optimizer.param_groups) for optimizer in self.optimizers]
        if state == self._assigned:
            return
        self._assigned = state
        self._watched.clear()
        self._searches = 0
        known = {entry.tensor: entry for entry in self.parameters()}
        for number, optimizer in enumerate(self.optimizers):
            for index, group in enumerate(optimizer.param_groups):
                for entry in filter(None, map(known.get, group["params"])):
                    self.engine.assign(entry.id, entry.gradient_id, number, index)

    def detach(self) -> None:
        self.follow((0, 0, 0))
        self.graph = None
        self._started = True
        self._watched.clear()
        self._sentinels.remove()
        self._listen_to_layers(False)
        self.models.clear()
        self.optimizers.clear()

    # The forward pass.

    def model_called(self, model: Model, autograd: bool) -> bool:
        """Returns False for a call that is not part of training."""
        trained = model.trained
        evaluating = not trained and not any(m.trained and m.module.training for m in self.models)
        answer = self.ready().model_called(
            model.name, autograd, model.module.training, trained, evaluating
        )
        if answer is None:
            return False
        self.thread = get_ident()
        self.in_model, self._in_backward = True, False
        self.follow(answer)
        self._forward_seen = True
        if self.due & _roles.OUTPUT and self.graph is not None:
            self.graph.start_pass()
        if self._sentinels.handles and autograd and len(self.optimizers) < 2:
            self._sentinels.remove()
        if self._listening and not self.step:
            self._listen_to_layers(False)
        return True

    def layer_called_alone(self, layer: Layer) -> None:
        autograd = torch.is_grad_enabled()
        again = not autograd and layer in self._called_alone
        if again:
            self._called_alone.clear()
        if layer.has_parameters:
            self._called_alone.add(layer)
        self.follow(self.engine.layer_called(autograd, again))
        self._forward_seen = True

    def check_forward_was_seen(self) -> None:
        """Called where a forward pass must have run."""
        if self._forward_seen or not self.step or not self.models:
            return
        self._forward_seen = True
        if not self._sentinels.handles:
            self._place_sentinels()
        if self.due & _roles.LAYER:
            self.engine.report_not_observed(
                "layers: the model was compiled, or not called as model(...)"
            )

    def loss_comes(self, name: str) -> bool:
        """Returns False for a loss that is not part of training."""
        answer = self.ready().loss_seen(name, torch.is_grad_enabled())
        self.follow(answer)
        self._in_backward = False
        return answer is not None

    def record_loss(self, id_: int | None, loss: torch.Tensor) -> None:
        self.check_forward_was_seen()
        if id_ is not None:
            self.feed.record_loss(id_, loss, self.backward_runs)
        elif self.due:
            self.feed.watch(loss, self.backward_runs)
        self.explore(loss)

    def record_named_loss(self, name: str, loss: torch.Tensor) -> None:
        if self.paused or not self.loss_comes(name):
            return
        if not loss.requires_grad:
            self.follow(self.engine.loss_without_graph())
        with self.guard:
            due = self.due & _roles.LOSS
            self.record_loss(
                self.engine.declare(TensorInfo(name, Role.loss)) if due else None, loss
            )

    # The backward pass.

    def _place_sentinels(self) -> None:
        """Several optimizers always need them: a backward pass between two updates parts them."""
        groups: list[Iterator[torch.Tensor]] = [model.module.parameters() for model in self.models]
        if len(self.optimizers) > 1:
            groups += map(parameters_of, self.optimizers)
        self._sentinels.place(groups)

    def _accumulated(self, _: torch.Tensor) -> None:
        if not self._in_backward:
            self._backward_began(early=False)

    def backward_runs(self) -> bool:
        if not self._in_backward and super().backward_runs():
            self._backward_began(early=True)
        return self._in_backward

    def _backward_began(self, early: bool) -> None:
        """With `early`, the pass has not reached any parameter yet."""
        if self.paused:
            return
        self._in_backward = True
        self.follow(self.ready().backward_began())
        if self.due:
            with self.guard:
                self.feed.show_scale(_scalers.scale_of_backward(self.scaler))
                if early and self.due & _roles.GRADIENT:
                    self.feed.show_old_gradients(self._watched)
        at_end_of_backward(self.backward_ended)

    def backward_ended(self) -> None:
        self._in_backward = False
        take = self.follow(self.engine.backward_ended())
        if len(self.optimizers) < 2:  # One of several may have a step with no forward pass in it.
            self.check_forward_was_seen()
        if not take & _roles.GRADIENT:
            return
        with self.guard:
            for model in self.models:
                if model.sharded:  # FSDP has put other tensors in its parameters' places.
                    model.refresh()
                self.feed.record_gradients(model.parameters)
            if self._searches < _MOST_SEARCHES:
                self._choose_watched()

    def _choose_watched(self) -> None:
        groups: list[tuple[object, list[Parameter]]] = [(m, m.parameters) for m in self.models]
        for optimizer in self.optimizers if len(self.optimizers) > 1 else ():
            own = set(parameters_of(optimizer))
            groups.append(
                (optimizer, [entry for entry in self.parameters() if entry.tensor in own])
            )
        for owner, entries in groups:
            for tensor, gradient_id, *_ in reversed(entries):
                if type(tensor.grad) is torch.Tensor and tensor.grad.layout is torch.strided:
                    self._watched.setdefault(owner, (tensor, gradient_id))
                    break
        self._searches = _MOST_SEARCHES if len(self._watched) == len(groups) else self._searches + 1


def parameters_of(optimizer: Optimizer) -> Iterator[torch.Tensor]:
    for group in optimizer.param_groups:
        yield from group["params"]
