"""Records what goes into and comes out of one module."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import _roles
from .._core import Engine, Role
from .._guard import Guard
from ._graph import Graph
from ._tensors import leaves, on_gradient, record

NextIds = Callable[[Role], tuple[int | None, int | None]]
"""Gives the ids of a layer's next tensor in a role and of its gradient, each if it is due."""


class StepState:
    """What a layer needs to know about the step."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.due = 0
        self.guard = Guard(engine, "the model")
        self.graph: Graph | None = Graph(engine)
        """There until the end of the first step that builds an autograd graph."""

    def explore(self, value: Any) -> None:
        """Takes a model's output or a loss, behind which the graph is complete."""
        if self.graph is not None and self.due & _roles.OUTPUT:
            for tensor in leaves(value):
                self.graph.explore(tensor)

    def step_ended(self) -> None:
        if self.graph is not None:
            self.graph = None if self.graph.explored else Graph(self.engine)

    def forward_runs(self) -> None:
        """Called before any layer's tensor is recorded."""

    def record_each(self, next_ids: NextIds, role: Role, value: Any) -> None:
        """Records the tensors in `value`, and arranges the same for outputs' gradients."""
        for tensor in leaves(value):
            id_, gradient = next_ids(role)
            if id_ is not None:
                record(self.engine, (id_,), (tensor,))
                if self.graph is not None and role in (Role.layer_output, Role.output):
                    self.graph.add_output(id_, tensor)
            if gradient is not None:
                on_gradient(tensor, functools.partial(self._record_gradient, gradient))

    def _record_gradient(self, id_: int, gradient: torch.Tensor) -> None:
        record(self.engine, (id_,), (gradient,))


class Layer:
    """A listener for one module."""

    __slots__ = ("called", "next_ids", "state")

    def __init__(self, state: StepState, next_ids: NextIds) -> None:
        self.state = state
        self.next_ids = next_ids
        self.called = False

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        state = self.state
        if state.due & _roles.LAYER:
            state.forward_runs()
        if state.due & _roles.LAYER_INPUT:
            with state.guard:
                state.record_each(self.next_ids, Role.layer_input, (args, kwargs))

    def after(self, output: Any) -> None:
        state = self.state
        if not state.due & _roles.LAYER:
            return
        self.called = True
        with state.guard:
            state.record_each(self.next_ids, Role.layer_output, output)
            if state.due & _roles.ACTIVATION_GRADIENT and in_custom_function():
                state.engine.report_not_observed(
                    "gradients of the layers inside a reentrant checkpoint"
                )


def in_custom_function() -> bool:
    """Whether autograd is off only because an autograd.Function's forward is running."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
