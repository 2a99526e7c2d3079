"""What the PyTorch and Keras hooks share."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from . import _core, _ending
from ._arrays import readable
from ._core import Collection, Mode, ReductionConfig, SaveConfig, SaveConfigMode
from .exceptions import ConfigError
from .trials import local_writers

if TYPE_CHECKING:
    from ._tensorboard import LiveExport

HookType = TypeVar("HookType", bound="BaseHook")
PathLike = str | os.PathLike[str]

_newest: BaseHook | None = None


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


class _Settled:
    """Stands for a collection after the first step: it reads the same, and refuses changes."""

    def __init__(self, settings: Collection | SaveConfig) -> None:
        vars(self)["_settings"] = settings

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._settings, name)
        if callable(value):
            self.__setattr__(name, None)
        return _Settled(value) if isinstance(value, SaveConfig) else value

    def __setattr__(self, name: str, value: object) -> None:
        raise ConfigError("what is saved cannot change after the first step")


class BaseHook:
    """Saves the chosen tensors into `out_dir`; with nothing chosen, `health` at every step.

    It closes on `close()`, on leaving a `with` block, and at exit. Arguments: docs/python.md.
    """

    def __init__(
        self,
        out_dir: PathLike | _core.HookConfig,
        export_tensorboard: bool = False,
        tensorboard_dir: PathLike | None = None,
        dry_run: bool = False,
        reduction_config: ReductionConfig | None = None,
        save_config: SaveConfig | dict[Mode, SaveConfigMode] | None = None,
        include_regex: str | Iterable[str] | None = None,
        include_collections: str | Iterable[str] | None = None,
        save_all: bool = False,
        include_workers: str | None = None,
        *,
        resume: bool = False,
        worker: str | None = None,
        max_buffer_bytes: int | None = None,
        max_trial_bytes: int | None = None,
        flight_recorder: str | Iterable[str] | None = None,
        flight_recorder_steps: int | None = None,
    ) -> None:
        if isinstance(out_dir, _core.HookConfig):
            config = out_dir
        else:
            config = _core.HookConfig()
            config.out_dir = out_dir
            config.export_tensorboard = export_tensorboard
            config.tensorboard_dir = tensorboard_dir or ""
            config.dry_run = dry_run
            config.reduction_config = reduction_config
            config.save_config = save_config
            config.include_regex = _listed(include_regex)
            config.include_collections = _listed(include_collections)
            config.save_all = save_all
            config.resume = resume
            if include_workers is not None:
                config.set_include_workers(include_workers)
            config.worker = worker or ""
            if max_buffer_bytes is not None:
                config.max_buffer_bytes = max(max_buffer_bytes, 0)
            if max_trial_bytes is not None:
                if max_trial_bytes < 0:
                    raise ConfigError(f"max_trial_bytes cannot be {max_trial_bytes}")
                config.max_trial_bytes = int(max_trial_bytes)
            config.flight_recorder = _listed(flight_recorder)
            if flight_recorder_steps is not None:
                config.flight_recorder_steps = flight_recorder_steps
        self._open(config)

    def _open(self, config: _core.HookConfig) -> None:
        if config.export_tensorboard:
            importlib.import_module("._tensorboard", __package__)  # It fails now if it is going to.
        self._export: LiveExport | None = None
        self._engine = _core.Engine(config)
        self._config = self._engine.configure()
        self._started = False
        self._closed = False
        self.out_dir: str = self._config.out_dir
        self.include_collections: list[str] = config.include_collections
        local_writers.add(self)
        set_hook(self)
        _ending.call_at_exit(_close_all)

    @property
    def worker(self) -> str:
        """This process's folder in the trial. The rank is certain from the first step on."""
        return self._config.likely_worker

    @classmethod
    def create_from_json_file(
        cls: type[HookType], json_file_path: PathLike | None = None
    ) -> HookType:
        """Reads smdebug's JSON configuration, by default from SMDEBUG_CONFIG_FILE_PATH."""
        return cls(_core.HookConfig.from_json_file(json_file_path or ""))

    @property
    def save_config(self) -> SaveConfig:
        return self._unless_settled(self._config.save_config)  # type: ignore[no-any-return]

    def get_collection(self, name: str) -> Collection:
        """The collection, created if need be. It is saved if `include_collections` lists it."""
        return self._unless_settled(self._config.get_collection(name))  # type: ignore[no-any-return]

    def get_collections(self) -> dict[str, Collection]:
        names = {*_core.builtin_collections(), *self._config.collection_names()}
        return {name: self.get_collection(name) for name in sorted(names)}

    def add_collection(self, collection: Collection | str) -> None:
        """Adds a copy of the collection; `get_collection` gives the hook's own."""
        config = self._engine.configure()
        if isinstance(collection, str):
            config.get_collection(collection)
        else:
            config.put_collection(collection)

    def set_mode(self, mode: Mode) -> None:
        self._engine.set_mode(mode)

    def set_step(self, step: int) -> None:
        """Numbers the first training step, and hides what earlier attempts saved from there on."""
        self._engine.set_step(step)

    def save_scalar(
        self, name: str, value: Any, sm_metric: bool = False, timestamp: float | None = None
    ) -> None:
        """Saves `scalar/<name>`, whatever the schedule. `timestamp` is a Unix time."""
        self._engine.save_scalar(name, readable(value), sm_metric, timestamp)

    def save_tensor(
        self,
        tensor_name: str,
        tensor_value: Any,
        collections_to_write: str | Iterable[str] = "default",
    ) -> None:
        """Saves a NumPy or DLPack array whole, unless its collection has settings of its own."""
        self._engine.save_tensor(tensor_name, readable(tensor_value), _listed(collections_to_write))

    def should_stop(self) -> bool:
        """Whether `trial-analyze --follow --stop` has asked this run to stop."""
        return self._engine.should_stop()

    def dump(self) -> Path:
        """Writes what the flight recorder holds as a trial of its own, and returns its path."""
        return self._engine.dump()

    def flush(self) -> None:
        """Waits until every finished step can be read."""
        self._engine.flush()

    def close(self) -> bool:
        """Finishes the trial, and lets go of the model. Returns False if a write had failed."""
        return self._finish(sys.exc_info()[1], keep_empty=True)

    def __enter__(self: HookType) -> HookType:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._finish(error, keep_empty=error is None)

    def _unless_settled(self, settings: Collection | SaveConfig) -> Any:
        return _Settled(settings) if self._started else settings

    def _settle(self) -> None:
        """Hands the engine what the user has chosen since the hook was made."""
        self._config.include_collections = self.include_collections
        for name in self._config.collection_names():
            collection = self._config.get_collection(name)
            for module, (inputs, outputs) in collection._take_modules():
                if not self._include_layer(collection, module, inputs, outputs):
                    raise ConfigError(f"collection {name!r} names a layer that is not in the model")

    def _start(self) -> bool:
        """Must come before the first step. Returns False in a forked child that is no rank."""
        self._settle()
        first_step = self._engine.start()
        if first_step is None:
            return False
        self._started = True
        _ending.call_at_exit(_close_all)  # This may be a forked rank.
        if self._config.export_tensorboard and self._config.writes:
            from ._tensorboard import LiveExport

            logdir = self._config.tensorboard_dir or Path(self.out_dir, "tensorboard")
            self._export = LiveExport(self.out_dir, os.path.expanduser(logdir), self.worker)
            self._export.start(first_step)
        return True

    def _include_layer(
        self, collection: Collection, module: int, inputs: bool, outputs: bool
    ) -> bool:
        """Adds the tensors of the layer with this `id`, and returns whether there is one."""
        raise NotImplementedError

    def _detach(self) -> None:
        """Undoes whatever was done to the user's objects."""

    def _failed_layer(self, error: BaseException) -> tuple[str, str] | None:
        """The layer that raised `error`, and the shapes of its inputs."""
        return None

    def _ran_last(self) -> bool:
        """False if another hook's run came after this one's, and so is the one that failed."""
        return True

    def _finish(self, error: BaseException | None, keep_empty: bool) -> bool:
        if self._closed:
            return self._engine.close()
        self._closed = True
        local_writers.discard(self)
        ending = _ending.ending_by(error, self._failed_layer) if error is not None else None
        try:
            if ending is not None:
                self._engine.state_ending(*ending)
            if not self._started and keep_empty:
                self._settle()
        except BaseException:
            keep_empty = False
            raise
        finally:
            self._detach()
            whole = self._engine.close(complete=ending is None, keep_empty=keep_empty)
        if self._export is not None:
            self._export.finish()
        return whole


def newest_hook(
    kind: type[HookType], json_config_path: PathLike | None, create: bool
) -> HookType | None:
    if isinstance(_newest, kind):
        return _newest
    return kind.create_from_json_file(json_config_path) if create else None


def set_hook(custom_hook: BaseHook) -> None:
    """Makes `get_hook` return this hook."""
    global _newest
    _newest = custom_hook


def del_hook() -> None:
    """Makes `get_hook` forget the newest hook."""
    global _newest
    _newest = None


def _close_all(error: BaseException | None) -> None:
    for hook in list(local_writers):
        if isinstance(hook, BaseHook):
            hook._finish(error if hook._ran_last() else None, keep_empty=False)
