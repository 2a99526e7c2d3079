"""What KerasHook adds to a step on the torch back end. The argument is a scratch directory."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import torch
from keras import layers
from steps import CAPTURES, Loop, settings, turns_of
from timing import Figure, added, in_turns, ratios, row

from tensortap.keras import KerasHook


def chain(x: Any, *stack: Any) -> Any:
    for layer in stack:
        x = layer(x)
    return x


def mlp(x: Any) -> Any:
    return layers.Dense(128, "relu")(x)


def cnn(x: Any) -> Any:
    features = (layers.Conv2D(32, 3, activation="relu"), layers.MaxPool2D(), layers.Flatten())
    return chain(x, *features, layers.Dense(64, "relu"))


def transformer(x: Any) -> Any:
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        x = layers.LayerNormalization()(x + chain(x, layers.Dense(1024, "relu"), layers.Dense(256)))
    return x


def resnet18(x: Any) -> Any:
    def normed(x: Any, width: int, size: int, stride: int) -> Any:
        convolution = layers.Conv2D(width, size, stride, "same", use_bias=False)
        return chain(x, convolution, layers.BatchNormalization())

    x = chain(normed(x, 64, 7, 2), layers.ReLU(), layers.MaxPool2D(3, 2, "same"))
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // x.shape[-1]
        body = normed(layers.ReLU()(normed(x, width, 3, stride)), width, 3, 1)
        x = layers.ReLU()(body + (normed(x, width, 1, 2) if stride > 1 else x))
    return layers.GlobalAveragePooling2D()(x)


def small_tensors(x: Any) -> Any:
    return chain(x, *(layers.LayerNormalization() for _ in range(500)))


WORKLOADS: dict[str, tuple[Callable[[Any], Any], tuple[int, ...]]] = {
    "MLP": (mlp, (64, 784)),
    "CNN": (cnn, (64, 28, 28, 1)),
    "Transformer": (transformer, (8, 128, 256)),
    "ResNet-18": (resnet18, (8, 64, 64, 3)),
    "1,000 tensors": (small_tensors, (8, 16)),
}


class KerasLoop(Loop):
    """The calls that `fit` makes for a batch. Loops share their model."""

    def __init__(self, model: Any, batch: torch.Tensor, directory: Path | None = None) -> None:
        self._model = model
        self._data = (batch, torch.zeros(len(batch), *model.output_shape[1:-1], dtype=torch.long))
        self._callback = None
        if directory:
            self.hook = self._callback = KerasHook(directory, **CAPTURES[directory.name])
            self._callback.set_model(model)
            self._callback.on_train_begin()

    def step(self) -> None:
        if self._callback:
            self._callback.on_train_batch_begin(0)
        logs = self._model.train_step(self._data)
        if self._callback:
            self._callback.on_train_batch_end(0, logs)


if __name__ == "__main__":
    sys.setrecursionlimit(10_000)  # Keras walks its graph by recursion.
    for label, name, dtype, main in settings(WORKLOADS):
        keras.config.set_dtype_policy(dtype)
        body, shape = WORKLOADS[name]
        inputs = keras.Input(shape[1:], dtype=dtype)
        model = keras.Model(inputs, layers.Dense(10)(body(inputs)))
        model.compile(keras.optimizers.SGD(1e-4), keras.losses.SparseCategoricalCrossentropy(True))
        batch, scratch = torch.rand(shape, dtype=getattr(torch, dtype)), Path(sys.argv[1], "keras")
        loops = {"plain": KerasLoop(model, batch)}
        loops |= {capture: KerasLoop(model, batch, scratch / capture) for capture in CAPTURES}
        samples = in_turns(turns_of(loops), 10 if main else 2)
        for loop in loops.values():
            loop.close()
        step = Figure.of(samples["plain"])
        row(f"Keras {label}: a step", step)
        for capture in CAPTURES:
            delay = added(samples[capture], samples["plain"])
            background = KerasLoop(model, batch, scratch / capture).background_seconds()
            row(
                f"  + {capture}",
                delay,
                *ratios(delay, {"a step": step}),
                cpu=delay.median + background,
            )
