"""What the PyTorch and Keras step benchmarks share: the captures, and how a loop is timed."""

import abc
import itertools
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from timing import EFFORT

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
    drains = False
    """Whether to wait for the disk between turns, so that the buffer has room."""

    @abc.abstractmethod
    def step(self) -> None: ...

    def turn(self) -> float:
        """Times the last of a few steps, by when the caches are as in a real run."""
        began = time.perf_counter()
        for _ in range(4):
            start = time.perf_counter()
            self.step()
            seconds = time.perf_counter() - start
            if self.hook and self.drains:
                self.hook.flush()
            if time.perf_counter() - began > 0.015:
                break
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
