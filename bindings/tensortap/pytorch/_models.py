"""The parameters, buffers and layers of a registered model, under their names in the trial."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn.modules.loss import _Loss
from torch.nn.parameter import is_lazy

from .. import _core
from ._layers import Layer, StepState
from ._taps import listen, stop_listening

_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
_CONTAINERS = (
    torch.nn.ModuleList,
    torch.nn.ModuleDict,
    torch.nn.ParameterList,
    torch.nn.ParameterDict,
)
_WRAPPED_NAMES = ("_orig_mod", "_checkpoint_wrapped_module")


def _wrapped_by(module: torch.nn.Module) -> torch.nn.Module | None:
    names = ("module",) if isinstance(module, _WRAPPERS) else _WRAPPED_NAMES
    return next((module._modules[name] for name in names if name in module._modules), None)


def with_wrapped(module: torch.nn.Module) -> list[torch.nn.Module]:
    """The module and, if it only wraps another, that one and so on. The last is the user's own."""
    inner = _wrapped_by(module)
    return [module] if inner is None else [module, *with_wrapped(inner)]


def class_name(module: torch.nn.Module) -> str:
    """The name of the class that the user wrote, under any that FSDP or TorchScript made."""
    kind = type(module)
    if kind.__name__ == f"FSDP{kind.__bases__[-1].__name__}":
        kind = kind.__bases__[-1]
    return module.original_name if isinstance(module, torch.jit.ScriptModule) else kind.__name__


def _walk(
    module: torch.nn.Module, path: str, seen: set[int]
) -> Iterator[tuple[str, torch.nn.Module]]:
    """Like named_modules, but wrappers add nothing to a path."""
    if id(module) in seen:
        return
    seen.add(id(module))
    yield path, module
    inner = _wrapped_by(module)
    for name, child in module._modules.items():
        if child is not None:
            yield from _walk(child, path if child is inner else _joined(path, name), seen)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class Parameter(NamedTuple):
    tensor: torch.Tensor
    gradient_id: int
    id: int
    name: str


class Model:
    def __init__(
        self,
        state: StepState,
        module: torch.nn.Module,
        found_loss: Callable[[torch.nn.Module], None],
    ) -> None:
        self.module = module
        self.identity = id(with_wrapped(module)[-1])
        self.name = state.engine.add_model(class_name(with_wrapped(module)[-1]))
        self.lazy = False
        self.sharded = False
        self.parameters: list[Parameter] = []
        self.trained = True
        """Whether a wrapped optimizer has any of its parameters, or there is none."""
        self.version = 0
        """Changes whenever `parameters` does."""
        self._state = state
        self._found_loss = found_loss
        self._ids: list[int] = []
        self._tensors: list[torch.Tensor] = []
        self._layers: list[tuple[str, torch.nn.Module, Layer]] = []
        self._listening = False
        self._tables: list[Any] = []
        self._members: list[object] = [self]
        """What the tables held at the last rebuild. Before the first, something else."""
        self._reported: set[int] = set()

    def layer_names(self) -> dict[int, str]:
        """By the module's `id`."""
        engine = self._state.engine
        return {
            id(module): engine.layer_name(self.name, path) if path else self.name
            for path, module in _walk(self.module, "", set())
        }

    def refresh(self) -> None:
        """Catches up with whatever was added or replaced. Call it inside a step."""
        if self.lazy or not _core.still_hold(self._tables, self._members):
            self._rebuild()

    def _rebuild(self) -> None:
        listening = self._listening
        self.listen_to_layers(False)
        modules = list(_walk(self.module, "", set()))
        tables = [t for _, m in modules for t in (m._modules, m._parameters, m._buffers)]
        self._tables = [table for table in tables if isinstance(table, dict)]  # Scripts' are fixed.
        self._members = [member for table in self._tables for member in table.values()]
        self.sharded = any(type(module).__name__.startswith("FSDP") for _, module in modules)
        self._index_tensors(modules)
        self._index_layers(modules)
        self.listen_to_layers(listening)

    def _index_tensors(self, modules: list[tuple[str, torch.nn.Module]]) -> None:
        engine = self._state.engine
        infos: dict[torch.Tensor, _core.TensorInfo] = {}
        for path, module in modules:
            for table, describe in (
                (module._parameters, _core.parameter_info),
                (module._buffers, _core.buffer_info),
            ):
                for name, tensor in table.items():
                    if tensor is not None:
                        infos.setdefault(tensor, describe(self.name, _joined(path, name)))
        self.lazy = any(map(is_lazy, infos))
        self._tensors = [tensor for tensor in infos if not is_lazy(tensor)]
        self._ids = [engine.declare(infos[tensor]) for tensor in self._tensors]
        self.parameters = [
            Parameter(tensor, engine.declare(_core.gradient_info(info)), id_, info.name)
            for tensor, id_ in zip(self._tensors, self._ids, strict=True)
            if (info := infos[tensor]).role is not _core.Role.buffer
        ]
        self.version += 1

    def _index_layers(self, modules: list[tuple[str, torch.nn.Module]]) -> None:
        engine = self._state.engine
        self._layers = []
        for path, module in modules:
            if isinstance(module, _Loss):
                self._found_loss(module)
            elif path and _wrapped_by(module) is None and not isinstance(module, _CONTAINERS):
                name = engine.layer_name(self.name, path)
                next_ids = functools.partial(engine.next_in_layer, name, class_name(module))
                self._layers.append(
                    (name, module, Layer(self._state, next_ids, bool(module._parameters)))
                )

    def record_tensors(self) -> None:
        """Records the parameters and buffers."""
        self._state.feed.record(self._ids, self._tensors)

    def listen_to_layers(self, wanted: bool) -> None:
        if wanted != self._listening:
            self._listening = wanted
            for _, module, layer in self._layers:
                (listen if wanted else stop_listening)(module, layer)

    def report_unseen_layers(self) -> None:
        """After a call of the model, lists the layers that took no visible part in it."""
        unseen = [name for name, _, layer in self._layers if not layer.called]
        for _, _, layer in self._layers:
            layer.called = False
        if unseen and len(unseen) not in self._reported:
            self._reported.add(len(unseen))
            self._state.engine.report_not_observed(
                f"layers that were unused, or ran in compiled or fused code: {', '.join(unseen)}"
            )
