"""Records what goes into and comes out of one module."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from typing import Any

import torch
from torch._C import _is_fwd_grad_enabled

from .. import _roles
from .._core import Engine, Role, TorchFeed
from .._guard import Guard
from . import _tensors
from ._backward import called_by_autograd_grad
from ._graph import Graph
from ._tensors import leaves

NextIds = Callable[[Role], tuple[int | None, int | None]]
"""Gives the ids of a layer's next tensor in a role and of its gradient, each if it is due."""


_OUTPUT_ROLES = (Role.layer_output, Role.output)


class StepState:
    """What a layer needs to know about the step."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.feed = TorchFeed(engine, torch, _tensors)
        self.due = 0
        self.thread = get_ident()
        """The thread that trains. Layers that others call are passed over."""
        self.in_model = True
        """Whether a call of the whole model is under way."""
        self.guard = Guard(engine, "the model")
        self.graph: Graph | None = Graph(engine)
        """There until the end of the first step that builds an autograd graph."""

    def explore(self, value: Any) -> None:
        """Takes a model's output or a loss, behind which the graph is complete."""
        if self.graph is not None and self.due & _roles.OUTPUT:
            self.graph.explore(leaves(value))
            if self.graph.is_done(step_ended=False):
                self.graph = None

    def step_ended(self) -> None:
        if self.graph is not None:
            self.graph.start_pass()
            if self.graph.is_done(step_ended=True):
                self.graph = None

    def layer_called_alone(self, layer: Layer) -> None:
        """Called before a layer runs outside any call of its model."""

    def backward_runs(self) -> bool:
        """Called from inside each backward pass. Returns whether it is one of training."""
        return not called_by_autograd_grad(self.thread)

    def record_each(self, next_ids: NextIds, role: Role, value: Any) -> None:
        """Records the tensors in `value`, and arranges the same for outputs' gradients."""
        for tensor in (value,) if type(value) is torch.Tensor else leaves(value):
            ids = next_ids(role)
            self.feed.record_output(ids, tensor, self.backward_runs)
            if self.graph is not None and ids[0] is not None and role in _OUTPUT_ROLES:
                self.graph.add_output(ids[0], tensor)


class Layer:
    """A listener for one module."""

    __slots__ = ("called", "has_parameters", "next_ids", "state")

    def __init__(self, state: StepState, next_ids: NextIds, has_parameters: bool = False) -> None:
        self.state = state
        self.next_ids = next_ids
        self.has_parameters = has_parameters
        self.called = False

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        state = self.state
        if not state.due & _roles.LAYER or state.thread != get_ident():
            return False
        if not state.in_model:
            state.layer_called_alone(self)
        if state.due & _roles.LAYER_INPUT:
            with state.guard:
                state.record_each(self.next_ids, Role.layer_input, (args, kwargs))
        return True

    def after(self, output: Any) -> None:
        state = self.state
        self.called = True
        try:  # Cheaper than a `with` block.
            state.record_each(self.next_ids, Role.layer_output, output)
            if state.due & _roles.ACTIVATION_GRADIENT and in_custom_function():
                state.engine.report_not_observed(
                    "gradients of the layers inside a reentrant checkpoint"
                )
        except Exception as error:
            state.guard.report(error)


def in_custom_function() -> bool:
    """Whether autograd is off only because an autograd.Function's forward is running."""
    return not _is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
