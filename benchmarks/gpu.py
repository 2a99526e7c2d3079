"""Times Stats and the hook on a GPU, and prints rows of: what, figure, target, verdict.

Without a GPU it runs the same code on tiny models on the CPU, where the targets do not apply.
"""

import contextlib
import copy
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from resnet_model import ResNet
from torch import nn

import tensortap.pytorch as tt

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
STATE: dict[str, Any] = {
    "save_config": tt.SaveConfig(save_interval=1),
    "reduction_config": tt.ReductionConfig(),
    "include_collections": ["weights", "biases", "gradients"],
}
Work = Callable[[], object]


class Gpt(nn.Module):
    """GPT-2 small, at the default sizes."""

    def __init__(self, words: int = 50304, width: int = 768, layers: int = 12) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.places = nn.Embedding(1024, width)
        block = nn.TransformerEncoderLayer(
            width, width // 64, 4 * width, 0, "gelu", batch_first=True, norm_first=True
        )
        self.blocks = nn.TransformerEncoder(
            block, layers, nn.LayerNorm(width), enable_nested_tensor=False
        )
        nn.init.normal_(self.words.weight, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        length = tokens.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length, tokens.device)
        x = self.blocks(self.words(tokens) + self.places.weight[:length], mask, is_causal=True)
        return nn.functional.linear(x, self.words.weight).flatten(0, 1)


def row(what: str, figure: str, target: str, met: bool) -> None:
    verdict = ("met" if met else "MISSED") if ON_GPU else "skipped (ran on the CPU)"
    print(what, figure if ON_GPU else "", target, verdict, sep="\t", flush=True)


def seconds_each(works: list[Work], calls: int = 10, rounds: int = 7) -> list[float]:
    """The median time of a call. The works take turns, and the first round warms up."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds + 1 if ON_GPU else 2):
        for work, own in zip(works, times, strict=True):
            start = time.perf_counter()
            for _ in range(calls):
                work()
            if ON_GPU:
                torch.cuda.synchronize()
            own.append((time.perf_counter() - start) / calls)
    return [statistics.median(own[1:]) for own in times]


@contextlib.contextmanager
def stats_of(tensors: list[torch.Tensor], directory: Path) -> Iterator[Work]:
    """A step that takes nothing but these tensors' statistics."""
    hook = tt.Hook(directory, **STATE)
    hook.register_module(nn.ParameterList(tensors))

    def step() -> None:
        with hook.step():
            pass

    with hook:
        yield step


def time_bandwidth(dtype: torch.dtype, scratch: Path) -> float:
    """Returns the bytes a second that a copy moves, counting those read and those written."""
    source = torch.randn(
        (1 << 31 if ON_GPU else 1 << 20) // dtype.itemsize, dtype=dtype, device=DEVICE
    )
    target = torch.empty_like(source)
    with stats_of([source], scratch / str(dtype)) as step:
        ours, copying = seconds_each([step, lambda: target.copy_(source)])
    share = copying / 2 / ours
    row(
        f"Stats of large {dtype}, of copy bandwidth",
        f"{share:.0%} ({source.nbytes / ours / 1e9:.0f} GB/s)",
        ">= 80%",
        share >= 0.8,
    )
    return 2 * source.nbytes / copying


def time_list(model: nn.Module, scratch: Path) -> None:
    tensors = [parameter.detach() for parameter in model.parameters()]

    def with_pytorch() -> None:
        # For min, max, mean, std, l1 and l2. The two norms give std, and only they have list forms.
        torch._foreach_norm(tensors, 1)
        torch._foreach_norm(tensors, 2)
        for tensor in tensors:
            tensor.aminmax()
            tensor.sum()

    with stats_of(tensors, scratch / "list") as step:
        ours, theirs = seconds_each([step, with_pytorch])
    row(
        "Stats of GPT-2's parameters, over PyTorch's speed",
        f"{theirs / ours:.1f}x",
        ">= 5x",
        theirs >= 5 * ours,
    )


def training(
    model: nn.Module, batch: torch.Tensor, labels: torch.Tensor, hook: tt.Hook | None
) -> Work:
    model = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    criterion = nn.CrossEntropyLoss()
    if hook is not None:
        hook.register_module(model)
        hook.register_loss(criterion)
        hook.wrap_optimizer(optimizer)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16):
            loss = criterion(model(batch), labels)
        loss.backward()
        optimizer.step()

    return step


def bytes_in_a_step(directory: Path) -> int:
    trial = tt.create_trial(directory, range_steps=(1, 2))
    samples = [sample for name in trial.tensor_names() for sample in trial.tensor(name).samples()]
    return sum(sample.count * int(getattr(torch, sample.dtype).itemsize) for sample in samples)


def time_training(
    name: str,
    model: nn.Module,
    batch: torch.Tensor,
    labels: torch.Tensor,
    scratch: Path,
    bandwidth: float,
) -> None:
    with (
        tt.Hook(scratch / name / "state", **STATE) as state,
        tt.Hook(scratch / name / "health") as health,
    ):
        plain, with_state, with_health = seconds_each(
            [training(model, batch, labels, hook) for hook in (None, state, health)], calls=5
        )
    share = with_state / plain - 1
    row(
        f"{name}: weight and gradient statistics add",
        f"{share:.1%} of {plain * 1e3:.1f} ms",
        "<= 1%",
        share <= 0.01,
    )
    reads = (with_health - plain) / (bytes_in_a_step(scratch / name / "health") / bandwidth)
    row(
        f"{name}: health adds",
        f"{reads:.2f} reads of its bytes, {with_health / plain - 1:.1%}",
        "<= 1.3 reads",
        reads <= 1.3,
    )


def main(scratch: Path) -> None:
    torch.manual_seed(0)
    with DEVICE:
        gpt = Gpt() if ON_GPU else Gpt(100, 64, 1)
        resnet = ResNet() if ON_GPU else ResNet(14, 4, 100)
        tokens = torch.randint(100, (16, 1024) if ON_GPU else (2, 16))
        images = torch.randn((128, 3, 224, 224) if ON_GPU else (4, 3, 32, 32))
        labels = torch.randint(100, (len(images),))
    bandwidth = max(time_bandwidth(dtype, scratch) for dtype in (torch.float32, torch.bfloat16))
    time_list(gpt, scratch)
    time_training("GPT-2 small", gpt, tokens, tokens.flatten(), scratch, bandwidth)
    time_training("ResNet-50", resnet, images, labels, scratch, bandwidth)
    last = torch.channels_last
    time_training(
        "ResNet-50, channels last",
        resnet.to(memory_format=last),
        images.to(memory_format=last),
        labels,
        scratch,
        bandwidth,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
