"""Everything that reads a trial, at two sizes. The argument is a scratch directory."""

import functools
import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import smdebug.trials
import torch
from pytorch_steps import TorchLoop, under_smdebug
from steps import CAPTURES
from timing import Figure, in_turns, ratios, row, timed
from workloads import mlp

import tensortap.pytorch
from tensortap._smdebug import import_trial

NAME = "gradient/Net_fc7.weight"


class Command:
    """Runs trial-analyze, and keeps its peak memory and CPU time."""

    def __init__(self, *words: object) -> None:
        self._words = ["trial-analyze", *map(str, words)]
        self.megabytes = self.cpu = 0.0

    def __call__(self) -> float:
        start = time.perf_counter()
        with subprocess.Popen(self._words, stdout=subprocess.DEVNULL) as process:
            peak = Path(f"/proc/{process.pid}/status")
            while (ended := os.wait4(process.pid, os.WNOHANG))[0] == 0:
                # The figure from wait4 would start at this process's own.
                found = [line for line in peak.read_text().splitlines() if "VmHWM" in line]
                self.megabytes = int(found[0].split()[1]) / 1024 if found else self.megabytes
                time.sleep(0.001)
            process.returncode = 0
        assert ended[1] == 0, self._words
        self.cpu = ended[2].ru_utime + ended[2].ru_stime
        return time.perf_counter() - start


def commands(trial: Path) -> dict[str, Command]:
    return {
        "every rule": Command(trial),
        "ls": Command("ls", trial),
        "show": Command("show", trial, NAME),
        "assert": Command("assert", trial, "gradients:l2 < 100", "last(losses:mean) < 1"),
        "diff": Command("diff", trial, trial),
        "report": Command("report", trial, "-o", trial.with_suffix(".html")),
        "export of 100 tensors": Command(
            "export", trial, "--collection", "gradients", "--stat", "l2"
        ),
        "verify": Command("verify", trial),
    }


def python_calls(path: Path) -> dict[str, Callable[[], object]]:
    def in_a_loop() -> None:
        tensor = tensortap.create_trial(path).tensor(NAME)
        for step in range(100):
            tensor.reduction_value(step, "l2")

    return {
        "open, and one series": lambda: tensortap.create_trial(path).tensor(NAME).series("l2"),
        "open, and tensor_names": lambda: tensortap.create_trial(path).tensor_names(regex="fc7"),
        "open, and 100 reduction_value": in_a_loop,
    }


def follow(trial: Path) -> list[float]:
    """The CPU time of `--follow` for each further second of a long run."""
    hook = tensortap.pytorch.Hook(trial, resume=True)
    with subprocess.Popen(
        ["trial-analyze", trial, "--follow"], stdout=subprocess.DEVNULL
    ) as process:

        def cpu_for_a_second() -> float:
            clock = Path(f"/proc/{process.pid}/schedstat")
            before = int(clock.read_text().split()[0])
            for _ in range(100):
                with hook.step(tensortap.modes.PREDICT):
                    hook.save_scalar("x", 1)
                time.sleep(0.01)
            return (int(clock.read_text().split()[0]) - before) / 1e9

        seconds = [cpu_for_a_second() for _ in range(14)]
        process.kill()
    hook.close()
    return seconds[-5:]


def time_trials(scratch: Path, steps: int, workers: int) -> None:
    small, large = scratch / "small", scratch / "large"
    for trial, length in ((small, steps // 10), (large, steps)):
        subprocess.run(["bench_make_trial", trial, str(length), str(workers)], check=True)
    size = sum(file.stat().st_size for file in large.rglob("*.h5")) / (300 * steps * workers)
    print(f"{steps:,} steps, 300 tensors, {workers} worker(s): {size:.1f} bytes a record")
    for name, command in commands(large).items():
        tenth = commands(small)[name]
        samples: dict[str, list[float]] = {"all": [], "tenth": []}
        for _ in range(3):
            samples["all"].append(command())
            samples["tenth"].append(tenth())
        ours = Figure.of(samples["all"])
        memory = f"{command.megabytes:.0f} MB against {tenth.megabytes:.0f}"
        row(
            f"  trial-analyze {name}",
            ours,
            *ratios(ours, {"a tenth of the steps": Figure.of(samples["tenth"])}),
            memory,
            cpu=command.cpu,
        )
    for name, call in python_calls(large).items():
        both = in_turns({"all": timed(call), "tenth": timed(python_calls(small)[name])}, 1)
        ours = Figure.of(both["all"])
        row(
            f"  Python: {name}",
            ours,
            *ratios(ours, {"a tenth of the steps": Figure.of(both["tenth"])}),
        )
    row("  --follow: CPU for each second, once caught up", Figure.of(follow(large)))
    shutil.rmtree(small)
    shutil.rmtree(large)


def smdebug_series(path: Path) -> list[float]:
    with mock.patch("time.sleep"):  # It sleeps for a fixed time on opening.
        tensor = smdebug.trials.create_trial(str(path)).tensor("gradient/Sequential_0.weight")
        return [tensor.reduction_value(step, "l2") for step in tensor.steps()]


def values(opener: Callable[[str], Any], path: Path) -> object:
    with mock.patch("time.sleep"):
        return opener(str(path)).tensor("Sequential_0.weight").values()


def record_both(scratch: Path, capture: str, steps: int) -> tuple[Path, Path]:
    ours, theirs = scratch / str(steps) / capture, scratch / str(steps) / f"smdebug {capture}"
    loops = (
        TorchLoop(*mlp()).hooked(ours, **CAPTURES[capture]),
        under_smdebug(*mlp(), theirs, capture == "six"),
    )
    for loop in loops * steps:
        loop.step()
    assert loops[0].hook
    loops[0].hook.close()
    loops[1].peer._cleanup()
    return ours, theirs


def time_against_smdebug(scratch: Path) -> None:
    def compare(name: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
        samples = in_turns({"ours": timed(ours), "smdebug": timed(theirs)}, 2)
        figure = Figure.of(samples["ours"])
        row(name, figure, *ratios(figure, {"smdebug": Figure.of(samples["smdebug"])}))

    for steps in (200, 2000):
        ours, theirs = record_both(scratch, "six", steps)
        series = functools.partial(
            lambda path: (
                tensortap.create_trial(path).tensor("gradient/Sequential_0.weight").series("l2")
            ),
            ours,
        )
        compare(
            f"Open {steps:,} steps of the MLP, and read a series",
            series,
            functools.partial(smdebug_series, theirs),
        )
        imports = [
            timed(functools.partial(import_trial, theirs, scratch / f"{steps}-{n}"))()
            for n in range(3)
        ]
        row(f"Import smdebug's trial of those {steps:,} steps", Figure.of(imports))
    for steps in (20, 200):
        ours, theirs = record_both(scratch, "whole", steps)
        compare(
            f"Open, and read values() of 400 KB at {steps} steps",
            functools.partial(values, tensortap.create_trial, ours),
            functools.partial(values, smdebug.trials.create_trial, theirs),
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    directory = Path(sys.argv[1], "reading")
    time_against_smdebug(directory)
    time_trials(directory, 100_000, 1)
    time_trials(directory, 1_000, 64)
