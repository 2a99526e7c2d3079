"""What the hook and its peers add to a PyTorch step. The argument is a scratch directory."""

import copy
import functools
import logging
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import native
import smdebug.pytorch as smd
import torch
from steps import CAPTURES, STATE, Loop, settings, turns_of
from timing import Figure, added, in_turns, ratios, row
from torch import nn
from torch.utils.tensorboard import SummaryWriter
from workloads import WORKLOADS

import tensortap.pytorch as tt

Tensors = list[torch.Tensor]
Visit = Callable[[Tensors], float | None]
"""Is given the weights, and later the gradients. A floor returns the seconds that count."""


class TorchLoop(Loop):
    """Loops share their parameters, so that memory treats them alike."""

    peer: Any = None
    """Another tool's hook."""

    def __init__(self, model: nn.Module, batch: torch.Tensor, visit: Visit | None = None) -> None:
        shared: dict[int, Any] = {id(parameter): parameter for parameter in model.parameters()}
        self.model = copy.deepcopy(model, shared)
        self.criterion = nn.CrossEntropyLoss()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-4)
        self._parameters: Tensors = list(self.model.parameters())
        self._batch, self._visit, self._counted = batch, visit, 0.0
        self._labels = torch.arange(len(model(batch))) % 10

    def hooked(self, directory: Path, **options: Any) -> "TorchLoop":
        self.hook = hook = tt.Hook(directory, **options)
        hook.register_module(self.model)
        hook.register_loss(self.criterion)
        hook.wrap_optimizer(self.optimizer)
        return self

    def step(self) -> None:
        self.optimizer.zero_grad()
        if self._visit:
            self._counted = self._visit(self._parameters) or 0.0
        self.criterion(self.model(self._batch), self._labels).backward()
        if self._visit:
            gradients = [p.grad for p in self._parameters if p.grad is not None]
            self._counted += self._visit(gradients) or 0.0
        self.optimizer.step()

    def floor_turn(self) -> float:
        self.turn()
        return self._counted


def read(tensors: Tensors) -> float:
    return math.fsum(native.plain_read(tensor.data_ptr(), tensor.nbytes) for tensor in tensors)


def copy_into(room: Tensors, tensors: Tensors) -> float:
    pairs = [
        (a.numpy(), b.detach().flatten().view(torch.uint8).numpy())
        for a, b in zip(room, tensors, strict=True)
    ]
    start = time.perf_counter()
    for target, source in pairs:
        target[:] = source
    return time.perf_counter() - start


def by_hand(tensors: Tensors) -> None:
    """The careful way to get the six numbers from PyTorch itself. It stores nothing."""
    for x in (tensor.detach().view(-1) for tensor in tensors):
        _ = x.aminmax(), x.mean(), x.dot(x), x.abs().sum()


def histograms(writer: Any, tensors: Tensors) -> None:
    for number, tensor in enumerate(tensors):
        writer.add_histogram(str(number), tensor)


def gzipped(path: Path, tensors: Tensors) -> None:
    with h5py.File(path, "w") as file:
        for number, tensor in enumerate(tensors):
            file.create_dataset(str(number), data=tensor.detach().numpy(), compression="gzip")


def under_smdebug(model: nn.Module, batch: torch.Tensor, directory: Path, six: bool) -> TorchLoop:
    loop = TorchLoop(copy.deepcopy(model), batch)  # It hooks the parameters themselves.
    reductions = smd.ReductionConfig(["min", "max", "mean", "std"], norms=["l1", "l2"])
    loop.peer = hook = smd.Hook(
        str(directory),
        save_config=smd.SaveConfig(save_interval=1),
        include_collections=STATE,
        reduction_config=reductions if six else None,
    )
    hook.register_module(loop.model)
    hook.register_loss(loop.criterion)
    return loop


def peers(model: nn.Module, batch: torch.Tensor, scratch: Path) -> dict[str, TorchLoop]:
    loop = functools.partial(TorchLoop, model, batch)
    return {
        "smdebug": under_smdebug(model, batch, scratch / "smdebug", True),
        "add_histogram": loop(functools.partial(histograms, SummaryWriter(str(scratch / "board")))),
        "smdebug whole": under_smdebug(model, batch, scratch / "smdebug whole", False),
        "torch.save": loop(lambda tensors: torch.save(tensors, scratch / "saved.pt")),
        "h5py gzip": loop(functools.partial(gzipped, scratch / "saved.h5")),
    }


COMPARED_WITH = {
    "six": ("a read", "by hand", "smdebug", "add_histogram"),
    "whole": ("a copy", "torch.save", "h5py gzip", "smdebug whole"),
}


def compare(label: str, model: nn.Module, batch: torch.Tensor, scratch: Path, main: bool) -> None:
    loop = functools.partial(TorchLoop, model, batch)
    idle = {"save_config": tt.SaveConfig(save_interval=10**9)}
    captures = {**CAPTURES, "nothing due": idle} if main else CAPTURES
    loops = {"plain": loop(), "by hand": loop(by_hand)}
    loops |= {name: loop().hooked(scratch / name, **options) for name, options in captures.items()}
    loops |= {"no hook": loop(), **peers(model, batch, scratch)} if main else {}
    room = [torch.zeros(p.nbytes, dtype=torch.uint8) for p in model.parameters()]
    floors = {"a read": loop(read), "a copy": loop(functools.partial(copy_into, room))}
    turns = turns_of(loops)
    samples = in_turns(
        turns | {name: each.floor_turn for name, each in floors.items()}, 45 if main else 6
    )
    for each in loops.values():
        each.close()

    figures = {name: added(samples[name], samples["plain"]) for name in loops}
    figures |= {name: Figure.of(samples[name]) for name in floors}
    step = Figure.of(samples["plain"])
    row(f"PyTorch {label}: a step", step)
    if main:
        row("  + nothing: a second plain loop", figures["no hook"])
    for name, options in captures.items():
        others = {"a step": step} | {
            o: figures[o] for o in COMPARED_WITH.get(name, ()) if o in figures
        }
        background = loop().hooked(scratch / name, **options).background_seconds()
        row(
            f"  + {name}",
            figures[name],
            *ratios(figures[name], others),
            cpu=figures[name].median + background,
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for label, name, dtype, main in settings(WORKLOADS):
        torch.manual_seed(0)
        model, batch = WORKLOADS[name]()
        kind = getattr(torch, dtype)
        compare(label, model.to(kind), batch.to(kind), Path(sys.argv[1], label), main)
