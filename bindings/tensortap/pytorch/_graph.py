"""Finds, in one step's autograd graph, the activation or loss that takes each layer's output.

Functions such as `F.relu` are no modules, so nothing else shows them.
"""

from __future__ import annotations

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


class Graph:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._outputs: dict[tuple[Any, int], list[int]] = {}
        self._seen: set[Any] = set()

    def finish(self) -> bool:
        """Lets go of the step's outputs, and returns whether there was a graph behind them."""
        self._outputs.clear()
        return bool(self._seen)

    def add_output(self, id_: int, tensor: torch.Tensor) -> None:
        if tensor.grad_fn is not None:
            self._outputs.setdefault((tensor.grad_fn, tensor.output_nr), []).append(id_)

    def explore(self, end: torch.Tensor) -> None:
        """Describes the outputs that lead to `end`."""
        waiting: list[Any] = [end.grad_fn]
        while waiting:
            node = waiting.pop()
            if node is None or node in self._seen:
                continue
            self._seen.add(node)
            waiting += [before for before, _ in node.next_functions]
            if consumer := _CONSUMERS.get(node.name()):
                self._describe(node, consumer)

    def _describe(self, node: Any, consumer: str) -> None:
        if any(map(self._engine.is_activation, self._outputs.get((node, 0), ()))):
            return  # The activation is a layer itself.
        edge = node.next_functions[0]
        while edge not in self._outputs and edge[0] and edge[0].name().startswith(_RESHAPING):
            edge = edge[0].next_functions[0]
        # Of the modules that return one tensor, the innermost made it and the model hands it on.
        ids = self._outputs.get(edge, [])
        for id_ in ids[:1] + ids[-1:] * consumer.endswith(("softmax", "logits")):
            self._engine.describe(id_, consumer=consumer)
