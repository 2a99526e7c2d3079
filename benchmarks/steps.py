"""What the PyTorch and Keras step benchmarks share: the captures, and how a loop is timed."""

import abc
import functools
import itertools
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from timing import EFFORT, Turn

import tensortap
from tensortap._hook import BaseHook

STATE = ["weights", "biases", "gradients"]
_EVERY_STEP = tensortap.SaveConfig(save_interval=1)
_SIX = tensortap.ReductionConfig(["min", "max", "mean", "std"], norms=["l1", "l2"])
CAPTURES: dict[str, dict[str, Any]] = {
    "six": {"save_config": _EVERY_STEP, "include_collections": STATE, "reduction_config": _SIX},
    "health": {},
    "whole": {"save_config": _EVERY_STEP, "include_collections": STATE},
}


def turns_of(loops: Mapping[str, "Loop"]) -> dict[str, Turn]:
    turns: dict[str, Turn] = {name: loop.turn for name, loop in loops.items()}
    return turns | {"whole": functools.partial(loops["whole"].drained_turn, loops["plain"])}


def settings(models: Iterable[str]) -> Iterator[tuple[str, str, str, bool]]:
    """Sets the threads, and gives a label, a model, a dtype, and whether it is the main setting."""
    cores = len(os.sched_getaffinity(0))
    for model, dtype, threads in itertools.product(models, ("float32", "bfloat16"), {1, cores}):
        torch.set_num_threads(threads)
        label = f"{model}, {dtype}, {threads} thread{'s' * (threads > 1)}"
        if os.environ.get("BENCH_ONLY", "") in label:
            yield label, model, dtype, (dtype, threads) == ("float32", 1)


class Loop(abc.ABC):
    hook: BaseHook | None = None

    @abc.abstractmethod
    def step(self) -> None: ...

    def turn(self) -> float:
        """Times the last of a few steps, by when the caches are as in a real run."""
        began = time.perf_counter()
        for _ in range(4):
            start = time.perf_counter()
            self.step()
            seconds = time.perf_counter() - start
            if time.perf_counter() - began > 0.015:
                break
        return seconds

    def drained_turn(self, plain: "Loop") -> float:
        """Leaves the buffer empty. The step after such a wait is slow, and is not timed."""
        assert self.hook
        seconds = self.turn()
        self.hook.flush()
        plain.step()
        return seconds

    def close(self) -> None:
        if self.hook:
            self.hook.close()
            shutil.rmtree(Path(self.hook.out_dir))

    def background_seconds(self) -> float:
        """The CPU time for each step that other threads take, with that of `close()`."""
        assert self.hook
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        time.sleep(0.25)  # Until the threads of PyTorch's pool stop spinning.
        steps, end = 0, time.perf_counter() + 0.3 * EFFORT
        before = time.process_time() - time.thread_time()
        while steps < 3 or time.perf_counter() < end:
            self.step()
            steps += 1
        training = time.thread_time()
        self.hook.close()
        seconds = time.process_time() - training - before
        self.close()
        torch.set_num_threads(threads)
        return seconds / steps
