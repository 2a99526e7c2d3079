"""Reading a trial, finished or still being written.

A step is counted within `mode`, and the default, `modes.GLOBAL`, means global step numbers.
"""

from __future__ import annotations

import enum
import os
import time
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._core import Collection, Mode
from .exceptions import (
    Error,
    NoMoreData,
    StepNotYetAvailable,
    StepUnavailable,
    TensorUnavailableForStep,
)

_POLL_SECONDS = 0.1

Steps = str | tuple[int | None, int | None] | None
"""The steps from A up to but without B, as "A:B" or (A, B). Either end may be left out."""


class _Writer(Protocol):
    def flush(self) -> None: ...


local_writers: weakref.WeakSet[_Writer] = weakref.WeakSet()
"""This process's open hooks, whose finished steps a new reader should not have to wait for."""


class StepState(enum.Enum):
    """What `Trial.has_passed_step` answers. Only NOT_YET_AVAILABLE is false."""

    UNAVAILABLE = 0
    AVAILABLE = 1
    NOT_YET_AVAILABLE = 2

    def __bool__(self) -> bool:
        return self is not StepState.NOT_YET_AVAILABLE


class Tensor:
    """One tensor over all steps. Without a `worker`, the first that has it answers."""

    def __init__(self, trial: Trial, name: str) -> None:
        self.trial = trial
        self.name = name
        self._native = trial._current().tensor(name)

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} of {self.trial.path}>"

    def _current(self) -> _core.Tensor:
        self.trial._current()
        return self._native

    def steps(self, mode: Mode = Mode.GLOBAL, show_incomplete_steps: bool = False) -> list[int]:
        return self._current().steps(mode, show_incomplete_steps)

    def prev_steps(self, step: int, n: int | None = None, mode: Mode = Mode.GLOBAL) -> list[int]:
        """The last `n` steps up to and including `step`."""
        return self._current().prev_steps(step, n, mode)

    def workers(self, step_num: int, mode: Mode = Mode.GLOBAL) -> list[str]:
        return self._current().workers(step_num, mode)

    def value(
        self,
        step_num: int,
        mode: Mode = Mode.GLOBAL,
        worker: str | None = None,
        part: int | None = None,
    ) -> NDArray[Any]:
        """The elements. Micro-batches are stacked on a new first axis, unless `part` picks one.

        bfloat16 and float8 come back as float32, exactly.
        """
        return self._current().value(step_num, mode, worker or "", part)

    def values(
        self, mode: Mode = Mode.GLOBAL, worker: str | None = None
    ) -> dict[int, NDArray[Any]]:
        """`value` by step, for every step at which the elements were saved."""
        samples = [sample for sample in self.samples(mode, worker) if sample.step.complete]
        steps = [
            s.step.global_step if mode is Mode.GLOBAL else s.step.mode_step
            for s in samples
            if s.whole
        ]
        if samples and not steps:
            raise TensorUnavailableForStep(
                f"{self.name!r} has statistics but no elements; use series, or save it whole"
            )
        return {step: self._native.value(step, mode, worker or "", None) for step in steps}

    def shape(
        self,
        step_num: int,
        mode: Mode = Mode.GLOBAL,
        worker: str | None = None,
        part: int | None = None,
    ) -> tuple[int, ...]:
        return tuple(self._current().shape(step_num, mode, worker or "", part))

    def reduction_value(
        self,
        step_num: int,
        reduction_name: str,
        mode: Mode = Mode.GLOBAL,
        worker: str | None = None,
        abs: bool = False,
    ) -> float:
        """Any statistic, whether or not the configuration listed it, except for a product."""
        name = f"abs_{reduction_name}" if abs else reduction_name
        return self._current().reduction_value(step_num, name, mode, worker or "")

    def reduction_values(
        self, step_num: int, mode: Mode = Mode.GLOBAL, worker: str | None = None
    ) -> dict[tuple[str, bool], float]:
        """The statistics that the configuration listed, by name and whether it is the `abs` one."""
        named = self._current().reduction_values(step_num, mode, worker or "")
        return {
            (name.removeprefix("abs_"), name.startswith("abs_")): value
            for name, value in named.items()
        }

    def series(
        self, statistic: str = "mean", mode: Mode = Mode.GLOBAL, worker: str | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The steps that have a statistic, "rms" or "update_ratio", and its value at each."""
        return self._current().series(statistic, mode, worker or "")

    def samples(self, mode: Mode = Mode.GLOBAL, worker: str | None = None) -> list[_core.Sample]:
        """For each step: its numbers, the dtype and shape, and whether the elements were saved."""
        return self._current().samples(mode, worker or "")

    def timestamps(
        self, step_num: int, mode: Mode = Mode.GLOBAL, worker: str | None = None
    ) -> list[float]:
        """When each of a scalar's values at the step was saved, as Unix times."""
        return self._current().timestamps(step_num, mode, worker or "")


class Trial:
    """A trial directory. While its run goes on, each query first reads what is new."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str | None = None,
        range_steps: tuple[int | None, int | None] | None = None,
    ) -> None:
        self.path = os.path.expanduser(path)
        self.name = name or Path(self.path).absolute().name
        self.range_steps = range_steps or (None, None)
        self._native = _core.Trial(Path(self.path), *self.range_steps)
        self._state = self._native.state("")
        self.follows = True
        """Whether queries refresh a running trial."""

    def __repr__(self) -> str:
        return f"<Trial {self.path}, {self.state}>"

    def _current(self) -> _core.Trial:
        if self.follows and self._state == "running":
            self.refresh()
        return self._native

    def refresh(self) -> None:
        """Reads what is new, also if the run had ended and has been resumed."""
        self._native.refresh()
        self._state = self._native.state("")

    @property
    def state(self) -> str:
        """One of "running", "finished" and "interrupted"."""
        self._current()
        return self._state

    @property
    def loaded_all_steps(self) -> bool:
        return self.state != "running"

    def tensor_names(
        self,
        *,
        step: int | None = None,
        mode: Mode = Mode.GLOBAL,
        regex: str | Iterable[str] | None = None,
        collection: str | Collection | None = None,
    ) -> list[str]:
        """Sorted names that meet every condition given. One of several patterns is enough."""
        name = collection.name if isinstance(collection, Collection) else collection
        return self._current().tensor_names(step, mode, _listed(regex), name)

    def has_tensor(self, tname: str) -> bool:
        return self._current().has_tensor(tname)

    def tensor(self, tname: str) -> Tensor:
        return Tensor(self, tname)

    def steps(self, mode: Mode = Mode.GLOBAL, show_incomplete_steps: bool = False) -> list[int]:
        return self._current().steps(mode, show_incomplete_steps)

    def step(self, step_num: int, mode: Mode = Mode.GLOBAL) -> _core.Step:
        """A saved step's mode, numbers and times, and whether its update was skipped."""
        return self._current().step(step_num, mode)

    def modes(self) -> list[Mode]:
        return self._current().modes()

    def mode(self, global_step: int) -> Mode:
        return self.step(global_step).mode

    def mode_step(self, global_step: int) -> int:
        return self.step(global_step).mode_step

    def global_step(self, mode: Mode, mode_step: int) -> int:
        return self.step(mode_step, mode).global_step

    def workers(self) -> list[str]:
        return self._current().workers()

    def worker_state(self, worker: str) -> str:
        """Like `state`, for one worker."""
        return self._current().state(worker)

    def notes(self) -> list[_core.Note]:
        """What the hook could not save (a "gap") or could not see ("not_observed")."""
        return self._current().notes()

    def facts(self) -> list[_core.Fact]:
        """What the hook saw the program do, such as the exception that ended it."""
        return self._current().facts()

    def series(
        self, statistic: str, mode: Mode = Mode.GLOBAL, worker: str | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The steps, and the whole model's "gradient_norm" or "weight_norm" at each."""
        return self._current().series(statistic, mode, worker or "")

    def collections(self) -> dict[str, Collection]:
        return self._current().collections()

    def collection(self, coll_name: str) -> Collection:
        members = self.tensor_names(collection=coll_name)
        return self.collections().get(coll_name, Collection(coll_name, tensor_names=set(members)))

    def has_passed_step(self, step: int, mode: Mode = Mode.GLOBAL) -> StepState:
        try:
            passed = self._current().passed_by_all(step, mode)
        except StepNotYetAvailable:
            return StepState.NOT_YET_AVAILABLE
        except StepUnavailable:
            return StepState.UNAVAILABLE
        return StepState.AVAILABLE if passed else StepState.NOT_YET_AVAILABLE

    def wait_for_steps(self, required_steps: Iterable[int], mode: Mode = Mode.GLOBAL) -> None:
        """Returns once the steps can be read.

        Raises StepUnavailable for one that was passed without saving, and NoMoreData if the run
        ends or dies first.
        """
        for step in required_steps:
            while not (state := self.has_passed_step(step, mode)):
                time.sleep(_POLL_SECONDS)
            if state is StepState.AVAILABLE:
                continue
            if self.loaded_all_steps and step > max(self.steps(mode, True), default=-1):
                raise NoMoreData(f"the run is {self.state}, and never saved step {step}")
            raise StepUnavailable(f"nothing was saved at step {step}")

    def check(
        self,
        assertion: str,
        *,
        mode: Mode = Mode.GLOBAL,
        steps: Steps = None,
        worker: str | None = None,
    ) -> bool:
        """Returns True if an assertion such as "gradients:l2 < 100" holds, and raises if not.

        A value that breaks it raises AssertionError. `Error` means that it could not be judged:
        it matches nothing, a worker is missing, or the steps have a gap or are unfinished.
        """
        __tracebackhide__ = True  # pytest then points at the caller.
        result = _core.check(self._current(), assertion, _scope(mode, steps, worker))
        if result.status == "passed":
            return True
        raise (AssertionError if result.status == "fired" else Error)(result.explanation)

    def diff(
        self,
        other: Trial | str | os.PathLike[str],
        *,
        rtol: float | None = None,
        atol: float | None = None,
        common: bool = False,
        mode: Mode = Mode.GLOBAL,
        steps: Steps = None,
        worker: str | None = None,
        collection: str | None = None,
        regex: str | Iterable[str] | None = None,
    ) -> _core.Diff:
        """Where this run parts from `other`: bit for bit, unless a tolerance is given.

        `common` passes over what only one has. Raises Error if no difference is found, but the
        trials have nothing in common or one lacks data.
        """
        second = other if isinstance(other, Trial) else create_trial(other)
        scope = _scope(mode, steps, worker, collection, regex)
        return _core.diff(self._current(), second._current(), rtol, atol, common, scope)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Writes one HTML page with the diagnosis, curves, heat maps and a table of tensors."""
        _core.write_report(self._current(), Path(path))

    def export(
        self,
        path: str | os.PathLike[str],
        format: Literal["csv", "npy"] = "csv",
        *,
        statistics: str | Iterable[str] = (),
        mode: Mode = Mode.GLOBAL,
        steps: Steps = None,
        worker: str | None = None,
        collection: str | None = None,
        regex: str | Iterable[str] | None = None,
    ) -> None:
        """Writes statistics into a new CSV file, or elements into a new directory of .npy files."""
        scope = _scope(mode, steps, worker, collection, regex)
        _core.export_data(self._current(), Path(path), format, scope, _listed(statistics))


def _scope(
    mode: Mode,
    steps: Steps,
    worker: str | None,
    collection: str | None = None,
    regex: str | Iterable[str] | None = None,
) -> _core.Scope:
    if isinstance(steps, range):
        raise TypeError('steps must be "A:B" or (A, B), not a range')
    if not isinstance(steps, str):
        begin, end = steps or (None, None)
        steps = f"{begin or 0}:{'' if end is None else end}"
    return _core.Scope(mode, steps, worker or "", _listed(collection), _listed(regex))


def _listed(texts: str | Iterable[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


def create_trial(
    path: str | os.PathLike[str],
    name: str | None = None,
    range_steps: tuple[int | None, int | None] | None = None,
) -> Trial:
    """Opens a trial. `range_steps` keeps the global steps from its first up to its second."""
    for writer in list(local_writers):
        writer.flush()
    return Trial(path, name, range_steps)
