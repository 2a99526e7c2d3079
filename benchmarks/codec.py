"""The codec on a trained model's weights and activations. The argument is a scratch directory."""

import ctypes
import functools
import subprocess
import sys
from pathlib import Path
from typing import Any

import native
import torch
from timing import Figure, in_turns, ratios, row, timed
from zipnn import ZipNN

import tensortap


def trained_tensors(directory: Path) -> dict[str, torch.Tensor]:
    flags = ["--epochs", "5", "--collections", "weights,layers,inputs", "--save-interval", "30"]
    subprocess.run(["mnist", "--out-dir", directory, *flags], check=True, capture_output=True)
    trial = tensortap.create_trial(directory)

    def last(name: str) -> torch.Tensor:
        tensor = trial.tensor(name)
        step = tensor.steps(tensortap.modes.TRAIN)[-1]
        return torch.from_numpy(tensor.value(step, tensortap.modes.TRAIN))

    torch.manual_seed(0)
    maps = torch.nn.Conv2d(1, 32, 3)(last("Net_input_0").view(-1, 1, 28, 28)).relu().detach()
    tokens = torch.multinomial(1 / torch.arange(1, 5001), 1024, replacement=True)
    return {
        "trained weights": last("Net_hidden.weight"),
        "ReLU outputs": last("relu_output_0"),
        "ReLU maps of digits": maps,
        "embeddings of Zipf tokens": torch.randn(5000, 256)[tokens],
    }


def compare(name: str, tensor: torch.Tensor) -> None:
    sizes = {call: ctypes.c_size_t() for call in ("encode", "decode", "plain_zstd")}
    arguments = (tensor.data_ptr(), tensor.nbytes, tensor.element_size())
    turns: dict[str, Any] = {
        call: functools.partial(getattr(native, call), *arguments, size)
        for call, size in sizes.items()
    }
    zipnn = ZipNN(input_format="torch", threads=1)
    packed = zipnn.compress(tensor.clone())  # It overwrites its input.
    turns["ZipNN"] = lambda: timed(functools.partial(zipnn.compress, tensor.clone()))()
    turns["ZipNN back"] = timed(lambda: zipnn.decompress(packed))
    figures = {call: Figure.of(samples) for call, samples in in_turns(turns, 2).items()}

    size = sizes["encode"].value
    for call, peers in (("encode", ("ZipNN", "plain_zstd")), ("decode", ("ZipNN back",))):
        speed = f"{tensor.nbytes / figures[call].median / 1e9:.2f} GB/s"
        remarks = [speed, *ratios(figures[call], {peer: figures[peer] for peer in peers})]
        if call == "encode":
            remarks.append(
                f"size {size / tensor.nbytes:.3f} of raw; ZipNN {len(packed) / tensor.nbytes:.3f}, "
                f"plain zstd {sizes['plain_zstd'].value / tensor.nbytes:.3f}"
            )
        row(f"{call} {name}, {str(tensor.dtype).removeprefix('torch.')}", figures[call], *remarks)


if __name__ == "__main__":
    for name, tensor in trained_tensors(Path(sys.argv[1], "codec")).items():
        for dtype in (torch.float32, torch.bfloat16):
            compare(name, tensor.to(dtype))
