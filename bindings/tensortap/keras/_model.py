"""A Keras model's layers and variables, under smdebug's names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from .._core import Collection, Engine, Role, TensorInfo, parameter_role


def _walk(layer: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Every layer once, with a path such as `attention/query`. The model's own is empty."""
    if id(layer) not in seen:
        seen.add(id(layer))
        yield path, layer
        for inner in layer._layers:
            yield from _walk(inner, f"{path}/{inner.name}" if path else inner.name, seen)


def activation_name(path: str, role: Role, index: int) -> str:
    """`dense/outputs`, then `dense/outputs_1`; for the model, `inputs`, `labels`, `predictions`."""
    if path:
        name = f"{path}/{'inputs' if role is Role.layer_input else 'outputs'}"
    else:
        name = {Role.input: "inputs", Role.label: "labels", Role.output: "predictions"}[role]
    return f"{name}_{index}" if index else name


def include_layer(
    model: Any, collection: Collection, layer_id: int, inputs: bool, outputs: bool
) -> bool:
    for path, layer in _walk(model, "", set()):
        if id(layer) == layer_id:
            roles = (Role.layer_input, Role.layer_output) if path else (Role.input, Role.output)
            for role, wanted in zip(roles, (inputs, outputs), strict=True):
                if wanted:
                    collection.include(rf"^{re.escape(activation_name(path, role, 0))}(_\d+)?$")
            return True
    return False


class ModelIndex:
    """Make it inside a step."""

    def __init__(self, engine: Engine, model: Any) -> None:
        self.model = model
        self.layers = list(_walk(model, "", set()))
        self.variables: list[tuple[int, Any, int | None]] = []
        """Each between its own id and its gradient's."""
        seen = set()
        for path, layer in self.layers:
            owner = path or model.name
            # Freezing a layer leaves its weights in the first list; the second has its statistics.
            for variables, learnt in (
                (layer._trainable_variables, True),
                (layer._non_trainable_variables, False),
            ):
                for variable in variables:
                    if id(variable) in seen:
                        continue
                    seen.add(id(variable))
                    name = f"{owner}/weights/{variable.name}"
                    gradient = TensorInfo(
                        f"gradients/{owner}/{variable.name}Grad", Role.gradient, name
                    )
                    id_ = engine.declare(
                        TensorInfo(name, parameter_role(name) if learnt else Role.buffer)
                    )
                    self.variables.append(
                        (id_, variable, engine.declare(gradient) if learnt else None)
                    )
        self.ids = [id_ for id_, _, _ in self.variables]

    def frozen(self) -> set[int]:
        """The ids of the weights that are not being trained just now."""
        return {id_ for id_, v, learnt in self.variables if learnt is not None and not v.trainable}
