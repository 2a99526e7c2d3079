"""A bottleneck ResNet, and synthetic images that it can learn to tell apart."""

import torch
from torch import nn

BLOCKS_BY_DEPTH = {14: (1, 1, 1, 1), 26: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
    ]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *_convolution(inputs, width, 1),
            nn.ReLU(True),
            *_convolution(width, width, 3, stride),
            nn.ReLU(True),
            *_convolution(width, 4 * width, 1),
        )
        reshapes = stride > 1 or inputs != 4 * width
        self.shortcut = (
            nn.Sequential(*_convolution(inputs, 4 * width, 1, stride)) if reshapes else None
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.branch(x)
        y += x if self.shortcut is None else self.shortcut(x)
        return y.relu_()


class ResNet(nn.Sequential):
    def __init__(self, depth: int = 50, width: int = 64, classes: int = 1000) -> None:
        layers = [*_convolution(3, width, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
        inputs = width
        for stage, blocks in enumerate(BLOCKS_BY_DEPTH[depth]):
            for block in range(blocks):
                layers.append(Bottleneck(inputs, width << stage, 2 if stage and not block else 1))
                inputs = 4 * width << stage
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


def synthetic_batch(
    seed: int, size: int, side: int, classes: int, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Noise, tinted by a colour for each class. The same seed gives the same batch."""
    random = torch.Generator(device).manual_seed(seed)
    labels = torch.randint(classes, (size,), generator=random, device=device)
    tints = torch.sin((labels[:, None] + 1) * torch.arange(1, 4, device=device) * 1.7)
    return torch.randn(size, 3, side, side, generator=random, device=device) + tints[
        :, :, None, None
    ], labels
