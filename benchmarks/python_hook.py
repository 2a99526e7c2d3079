"""Times the PyTorch hook on one thread. The arguments are a scratch directory and libplain_read."""

import copy
import ctypes
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

import tensortap.pytorch as tt

SIX = tt.ReductionConfig(["min", "max", "mean", "std"], norms=["l1", "l2"])
STATE = ["weights", "biases", "gradients"]
Visit = Callable[[list[torch.Tensor]], object]


def models() -> dict[str, tuple[nn.Module, torch.Tensor, int, int]]:
    """Each with a batch, the number of turns, and the steps in each."""
    block = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, batch_first=True)
    return {
        "MLP": (
            nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10)),
            torch.rand(64, 784),
            1000,
            4,
        ),
        "CNN": (
            nn.Sequential(
                nn.Conv2d(1, 32, 3),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Flatten(),
                nn.Linear(5408, 64),
                nn.ReLU(),
                nn.Linear(64, 10),
            ),
            torch.rand(64, 1, 28, 28),
            300,
            2,
        ),
        "Transformer": (
            nn.Sequential(nn.TransformerEncoder(block, 4), nn.Linear(256, 10), nn.Flatten(0, 1)),
            torch.randn(8, 128, 256),
            40,
            1,
        ),
    }


def by_hand(tensors: list[torch.Tensor]) -> list[object]:
    """The careful way to get the same six numbers from PyTorch itself."""
    flat = [tensor.detach().view(-1) for tensor in tensors]
    return [(x.aminmax(), x.mean(), x.dot(x), x.abs().sum()) for x in flat]


class PlainRead:
    """Reads each tensor once, and counts only the time inside the reading itself."""

    def __init__(self, library: str) -> None:
        self.seconds = 0.0
        self._read = ctypes.CDLL(library).timed_plain_read
        self._read.argtypes, self._read.restype = (
            (ctypes.c_void_p, ctypes.c_size_t),
            ctypes.c_double,
        )

    def __call__(self, tensors: list[torch.Tensor]) -> None:
        self.seconds += sum(self._read(tensor.data_ptr(), tensor.nbytes) for tensor in tensors)


class Loop:
    """Training steps. All loops share their parameters, so that memory treats them alike."""

    def __init__(self, model: nn.Module, batch: torch.Tensor, visit: Visit | None = None) -> None:
        shared: dict[int, Any] = {id(parameter): parameter for parameter in model.parameters()}
        self.model = copy.deepcopy(model, shared)
        self.criterion = nn.CrossEntropyLoss()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-4)
        self.seconds: list[float] = []
        self._parameters: list[torch.Tensor] = list(self.model.parameters())
        self._batch, self._visit = batch, visit
        self._labels = torch.arange(len(model(batch))) % 10

    def hooked(self, directory: Path, **options: Any) -> "Loop":
        self.hook = tt.Hook(directory, **options)
        self.hook.register_module(self.model)
        self.hook.register_loss(self.criterion)
        self.hook.wrap_optimizer(self.optimizer)
        return self

    def turn(self, steps: int) -> None:
        """Notes the time of the last of a few steps, by when the caches are as in a real run."""
        for _ in range(steps):
            seconds = self.step()
        self.seconds.append(seconds)

    def step(self) -> float:
        start = time.perf_counter()
        self.optimizer.zero_grad()
        if self._visit:
            self._visit(self._parameters)
        self.criterion(self.model(self._batch), self._labels).backward()
        if self._visit:
            self._visit([p.grad for p in self._parameters if p.grad is not None])
        self.optimizer.step()
        return time.perf_counter() - start


def compare(
    name: str,
    model: nn.Module,
    batch: torch.Tensor,
    turns: int,
    steps_in_turn: int,
    scratch: Path,
    read: PlainRead,
) -> None:
    every_step = tt.SaveConfig(save_interval=1)
    loops = {
        "plain": Loop(model, batch),
        "control": Loop(model, batch),
        "read": Loop(model, batch, read),
        "by hand": Loop(model, batch, by_hand),
        "six": Loop(model, batch).hooked(
            scratch / "six", save_config=every_step, include_collections=STATE, reduction_config=SIX
        ),
        "health": Loop(model, batch).hooked(scratch / "health"),
        "idle": Loop(model, batch).hooked(
            scratch / "idle", save_config=tt.SaveConfig(save_interval=10**9)
        ),
    }
    read.seconds = 0.0
    for _ in range(turns):
        for loop in random.sample(list(loops.values()), len(loops)):
            loop.turn(steps_in_turn)

    plain = loops["plain"].seconds
    row = f"{name:<13}{1e6 * statistics.median(plain):>9.0f}"
    row += f"{1e6 * read.seconds / turns / steps_in_turn:>8.0f}"
    for key in ("six", "by hand", "health", "idle", "control"):
        added = [1e6 * (own - base) for own, base in zip(loops[key].seconds, plain, strict=True)]
        low, middle, high = statistics.quantiles(added)
        error = 0.93 * (high - low) / len(added) ** 0.5  # The median's standard error.
        row += f"{f'{middle:.0f} ± {error:.0f}':>15}"
    print(row)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(
        f"\n{'PyTorch, us':<13}{'step':>9}{'a read':>8}{'six reductions':>15}"
        f"{'by hand':>15}{'health':>15}{'nothing due':>15}{'no hook':>15}"
    )
    for name, (model, batch, turns, steps) in models().items():
        compare(
            name,
            model,
            batch,
            turns,
            steps,
            Path(sys.argv[1], "python", name),
            PlainRead(sys.argv[2]),
        )


if __name__ == "__main__":
    main()
