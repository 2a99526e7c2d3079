"""The PyTorch models that are timed. workloads.hpp and keras_steps.py have the same."""

import itertools
from collections.abc import Callable

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(
            *(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()),
            *(nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)),
        )
        self.skip = nn.Sequential()
        if stride > 1:
            self.skip.extend((nn.Conv2d(before, after, 1, 2, bias=False), nn.BatchNorm2d(after)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + (self.skip(x) if self.skip else x))


def mlp() -> tuple[nn.Module, torch.Tensor]:
    return nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10)), torch.rand(64, 784)


def cnn() -> tuple[nn.Module, torch.Tensor]:
    features = (nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    head = (nn.Linear(5408, 64), nn.ReLU(), nn.Linear(64, 10))
    return nn.Sequential(*features, *head), torch.rand(64, 1, 28, 28)


def transformer() -> tuple[nn.Module, torch.Tensor]:
    block = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, batch_first=True)
    model = nn.Sequential(nn.TransformerEncoder(block, 4), nn.Linear(256, 10), nn.Flatten(0, 1))
    return model, torch.randn(8, 128, 256)


def resnet18() -> tuple[nn.Module, torch.Tensor]:
    stem = (
        nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
    )
    blocks = itertools.starmap(
        Block, itertools.pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))
    )
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10))
    return nn.Sequential(*stem, *blocks, *head), torch.randn(8, 3, 64, 64)


def small_tensors() -> tuple[nn.Module, torch.Tensor]:
    return nn.Sequential(*(nn.LayerNorm(16) for _ in range(500))), torch.randn(8, 16)


WORKLOADS: dict[str, Callable[[], tuple[nn.Module, torch.Tensor]]] = {
    "MLP": mlp,
    "CNN": cnn,
    "Transformer": transformer,
    "ResNet-18": resnet18,
    "1,000 tensors": small_tensors,
}
