"""Writes a trial's scalars and histograms as TensorBoard event files."""

from __future__ import annotations

import collections
import os
import socket
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._extras import tensorboard_module
from .exceptions import Error
from .trials import Tensor, Trial

_events = tensorboard_module("compat.proto.event_pb2")
_records = tensorboard_module("summary.writer.record_writer")

_BUCKETS = 30
_LIVE_SECONDS = 5.0
_STEPS_AT_ONCE = 2000


def _add_histogram(summary: Any, tag: str, values: NDArray[Any]) -> None:
    histogram, counts = _core.histogram(values, _BUCKETS)
    if not counts:
        return
    low, high = histogram["min"], histogram["max"]
    share = np.linspace(0, 1, len(counts) + 1)
    edges = np.maximum.accumulate(np.clip(low * (1 - share) + high * share, low, high))
    summary.value.add(tag=tag, histo={**histogram, "bucket_limit": edges[1:], "bucket": counts})


def _add_tensor(events: dict[int, Any], tensor: Tensor, worker: str, histograms: bool) -> None:
    """A single number is a scalar. Others give their listed reductions, or else their l2 norm.

    A tensor whose statistics were withheld gives its counts of NaNs and infinities.
    """
    for sample in tensor.samples(worker=worker):
        step = sample.step.global_step
        summary = events[step].summary
        if sample.counts_only:
            for name in ("nan_count", "inf_count"):
                count = tensor.reduction_value(step, name, worker=worker)
                summary.value.add(tag=f"{tensor.name}/{name}", simple_value=count)
            continue
        if sample.count == sample.parts:
            summary.value.add(
                tag=tensor.name, simple_value=tensor.reduction_value(step, "mean", worker=worker)
            )
            continue
        listed = tensor.reduction_values(step, worker=worker)
        for (name, absolute), value in (
            listed or {("l2", False): tensor.reduction_value(step, "l2", worker=worker)}
        ).items():
            summary.value.add(tag=f"{tensor.name}/{'abs_' * absolute}{name}", simple_value=value)
        if sample.whole and histograms:
            parts = [
                tensor.value(step, worker=worker, part=part).ravel() for part in range(sample.parts)
            ]
            _add_histogram(summary, tensor.name, np.concatenate(parts))


class Exporter:
    """Exports one worker's steps, each once, into `<logdir>/<worker>/<mode>`."""

    def __init__(
        self, trial_dir: str | os.PathLike[str], logdir: str | os.PathLike[str], worker: str
    ) -> None:
        self._trial_dir = Path(os.path.expanduser(trial_dir)).absolute()
        self._logdir = Path(os.path.expanduser(logdir)).absolute() / worker
        self._worker = worker
        self._file_name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        self.next_step = 0

    def export(self, hold_back_last: bool = False) -> None:
        """Exports what is new. A live run's last step may still gain scalars."""
        steps = Trial(self._trial_dir, range_steps=(self.next_step, None)).steps(
            show_incomplete_steps=True
        )
        steps = steps[:-1] if hold_back_last else steps
        for first in range(0, len(steps), _STEPS_AT_ONCE):
            end = steps[first : first + _STEPS_AT_ONCE][-1] + 1
            self._export_range(Trial(self._trial_dir, range_steps=(self.next_step, end)))
            self.next_step = end

    def _export_range(self, trial: Trial) -> None:
        trial.follows = False
        unwanted = {
            name
            for c in trial.collections().values()
            if not c.save_histogram
            for name in c.tensor_names
        }
        events: dict[int, Any] = collections.defaultdict(_events.Event)
        steps: dict[int, _core.Step] = {}
        for name in trial.tensor_names():
            tensor = trial.tensor(name)
            steps.update(
                (sample.step.global_step, sample.step)
                for sample in tensor.samples(worker=self._worker)
            )
            _add_tensor(events, tensor, self._worker, name not in unwanted)
        for mode in {step.mode for step in steps.values()}:
            path = self._logdir / mode.name.lower() / self._file_name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                writer = _records.RecordWriter(file)
                if file.tell() == 0:
                    writer.write(_events.Event(file_version="brain.Event:2").SerializeToString())
                for number, step in sorted(steps.items()):
                    if step.mode is mode:
                        events[number].step, events[number].wall_time = (
                            step.mode_step,
                            step.start_time,
                        )
                        writer.write(events[number].SerializeToString())


class LiveExport:
    """Keeps an Exporter up to date from a thread of its own. A failure warns, and ends it."""

    def __init__(self, trial_dir: str, logdir: str | os.PathLike[str], worker: str) -> None:
        self._exporter = Exporter(trial_dir, logdir, worker)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tensortap-tensorboard", daemon=True)

    def start(self, first_step: int) -> None:
        self._exporter.next_step = first_step
        self._thread.start()

    def finish(self) -> None:
        """Exports the rest. In a forked child the thread is not alive, and nothing happens."""
        if self._thread.is_alive():
            self._stop.set()
            self._thread.join()

    def _run(self) -> None:
        try:
            while not self._stop.wait(_LIVE_SECONDS):
                self._exporter.export(hold_back_last=True)
            self._exporter.export()
        except (Error, OSError) as error:
            _core.warn(f"the export to TensorBoard has stopped: {error}")


def export_trial(trial_dir: str | os.PathLike[str], logdir: str | os.PathLike[str]) -> None:
    for worker in Trial(trial_dir).workers():
        Exporter(trial_dir, logdir, worker).export()
