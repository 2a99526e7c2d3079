"""Finds, in one step's autograd graph, the activation or loss that takes each layer's output.

Functions such as `F.relu` are no modules, so nothing else shows them.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from .._core import Engine

_CONSUMERS = {
    "ReluBackward0": "relu",
    "SigmoidBackward0": "sigmoid",
    "TanhBackward0": "tanh",
    "LogSoftmaxBackward0": "log_softmax",
    "BinaryCrossEntropyWithLogitsBackward0": "binary_cross_entropy_with_logits",
}
_RESHAPING = ("View", "UnsafeView", "Reshape", "Squeeze", "Transpose", "Permute", "ToCopy", "Clone")
# The first step may have any number of forward passes, and a pass any number of layers.
_MOST_EXPLORATIONS = 16
_MOST_OUTPUTS = 1 << 16


class Graph:
    """It knows nodes by their numbers, and so keeps no graph alive."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._outputs: dict[tuple[int, int], list[int]] = {}
        self._explorations = 0

    def start_pass(self) -> None:
        self._outputs.clear()

    def is_done(self, step_ended: bool) -> bool:
        return self._explorations >= (1 if step_ended else _MOST_EXPLORATIONS)

    def add_output(self, id_: int, tensor: torch.Tensor) -> None:
        if tensor.grad_fn is not None and len(self._outputs) < _MOST_OUTPUTS:
            self._outputs.setdefault(_key(tensor.grad_fn, tensor.output_nr), []).append(id_)

    def explore(self, ends: Iterable[torch.Tensor]) -> None:
        """Describes the outputs that lead to `ends`."""
        waiting: list[Any] = [end.grad_fn for end in ends if end.grad_fn is not None]
        self._explorations += bool(waiting)
        seen = set()
        while waiting:
            node = waiting.pop()
            if node is None or node in seen:
                continue
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]
            if consumer := _CONSUMERS.get(node.name()):
                self._describe(node, consumer)

    def _describe(self, node: Any, consumer: str) -> None:
        if any(map(self._engine.is_activation, self._outputs.get(_key(node, 0), ()))):
            return  # The activation is a layer itself.
        before, slot = node.next_functions[0]
        while before and _key(before, slot) not in self._outputs:
            if not before.name().startswith(_RESHAPING):
                return
            before, slot = before.next_functions[0]
        # Of the modules that return one tensor, the innermost made it and the model hands it on.
        ids = self._outputs[_key(before, slot)] if before else []
        for id_ in ids[:1] + ids[-1:] * consumer.endswith(("softmax", "logits")):
            self._engine.set_consumer(id_, consumer)


def _key(node: Any, slot: int) -> tuple[int, int]:
    return node._sequence_nr(), slot
