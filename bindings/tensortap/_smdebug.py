"""Converts a trial that smdebug wrote."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import readable
from ._core import Collection, Mode, ReductionConfig, Role, SaveConfigMode, TensorInfo
from ._extras import tensorboard_module
from .exceptions import Error

_events = tensorboard_module("compat.proto.event_pb2")
_dtypes = tensorboard_module("compat.tensorflow_stub.dtypes")

_REDUCTION = re.compile(r"smdebug/reductions/(\w+)/(.+)", re.DOTALL)
_TFRECORD_HEAD, _TFRECORD_TAIL = 12, 4
_ROLES_BY_COLLECTION = {
    "losses": Role.loss,
    "gradients": Role.gradient,
    "optimizer_variables": Role.optimizer_variable,
    "metrics": Role.metric,
    "biases": Role.bias,
    "weights": Role.weight,
    "inputs": Role.input,
    "outputs": Role.output,
}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Error(f"cannot import {path}: {type(error).__name__}: {error}") from error


def _collection_of(entry: dict[str, Any]) -> Collection:
    collection = Collection(
        entry["name"],
        entry["include_regex"],
        entry["tensor_names"],
        save_histogram=entry["save_histogram"],
    )
    if schedules := entry["save_config"]:
        collection.save_config = {
            Mode[mode]: SaveConfigMode(**fields) for mode, fields in schedules.items() if fields
        }
    if reduction := entry["reduction_config"]:
        config = ReductionConfig.from_names(
            [name for name in reduction["reductions"].split(",") if name]
        )
        config.save_raw_tensor = reduction["save_raw_tensor"]
        config.save_shape = reduction.get("save_shape", False)
        collection.reduction_config = config
    return collection


def _describe(name: str, known: list[Collection]) -> TensorInfo:
    """smdebug's collections go by name, so a layer called `weight_net` is among the weights."""
    members = [
        c.name
        for c in known
        if name in c.tensor_names or any(re.search(p, name) for p in c.include_regex)
    ]
    role = next((role for key, role in _ROLES_BY_COLLECTION.items() if key in members), Role.custom)
    if name.startswith("scalar/"):
        role = Role.scalar
    elif role is not Role.loss and (
        layer := re.search(r"(?:_(in|out)put_\d+|/(in|out)puts)$", name)
    ):
        role = Role.layer_input if "in" in layer.groups() else Role.layer_output
    source = name.removeprefix("gradient/") if role is Role.gradient else ""
    return TensorInfo(name, role, source, collections=members)


def _read_tensor(content: bytes, entry: dict[str, Any]) -> tuple[NDArray[Any], float]:
    """The elements, and when they were saved."""
    record = content[entry["start_idx"] : entry["start_idx"] + entry["length"]]
    if struct.unpack_from("<Q", record)[0] + _TFRECORD_HEAD + _TFRECORD_TAIL != len(record):
        raise Error(f"the record of {entry['tensorname']!r} is cut short")
    event = _events.Event.FromString(record[_TFRECORD_HEAD:-_TFRECORD_TAIL])
    tensor = event.summary.value[0].tensor
    values = np.frombuffer(tensor.tensor_content, _dtypes.as_dtype(tensor.dtype).as_numpy_dtype)
    return values.reshape([dim.size for dim in tensor.tensor_shape.dim]), event.wall_time


class _WorkerImport:
    def __init__(self, source: Path, destination: Path, worker: str) -> None:
        self._source = source
        self._collections: list[Collection] = []
        self._infos: dict[str, TensorInfo] = {}
        self._has_reductions = False
        self._importer = _core.Importer(destination, re.sub(r"[^\w-]", "_", worker, flags=re.ASCII))
        files = sorted(source.glob("collections/*/*_collections.json"))
        own = [path for path in files if path.name == f"{worker}_collections.json"]
        for path in (own or files)[-1:]:
            with _reading(path):
                self._collections = [
                    _collection_of(entry)
                    for entry in json.loads(path.read_bytes())["collections"].values()
                ]
        for collection in self._collections:
            self._importer.describe(collection)

    def add_step(self, global_step: int, index_path: Path) -> None:
        with _reading(index_path):
            index = json.loads(index_path.read_bytes())
            events_path = (self._source / index["meta"]["event_file_name"]).resolve()
            if not events_path.is_relative_to(self._source):
                raise Error("its event file is outside the trial")
            self._importer.begin_step(
                Mode[index["meta"]["mode"]], index["meta"]["mode_step"], global_step
            )
            shapes = {
                entry["tensorname"]: entry["shape"] for entry in index.get("shape_payload", ())
            }
            entries = index["tensor_payload"]
        with _reading(events_path):
            self._importer.end_step(self._add_tensors(events_path.read_bytes(), entries, shapes))

    def _add_tensors(
        self, content: bytes, entries: list[dict[str, Any]], shapes: dict[str, list[int]]
    ) -> float:
        names = {entry["tensorname"] for entry in entries}
        times = []
        for entry in entries:
            values, time = _read_tensor(content, entry)
            times.append(time)
            reduction = _REDUCTION.fullmatch(entry["tensorname"])
            if reduction is None:
                self._importer.add_value(self._info(entry["tensorname"]), readable(values))
            elif reduction[2] not in names:
                self._has_reductions = True
                self._importer.add_statistic(
                    self._info(reduction[2]),
                    reduction[1],
                    float(values.item()),
                    shapes.get(reduction[2], []),
                )
        return min(times, default=0.0)

    def _info(self, name: str) -> TensorInfo:
        if name not in self._infos:
            self._infos[name] = _describe(name, self._collections)
        return self._infos[name]

    def finish(self) -> None:
        if self._has_reductions:
            self._importer.report_not_observed(
                "statistics that smdebug did not save; "
                "the rules pass over tensors that have only its reductions"
            )
        self._importer.finish((self._source / "training_job_end.ts").exists())


def import_trial(source: str | os.PathLike[str], destination: str | os.PathLike[str]) -> None:
    """The new trial appears whole or not at all, and the old one is only read."""
    source, destination = Path(source).resolve(), Path(destination).absolute()
    steps: dict[str, list[tuple[int, Path]]] = collections.defaultdict(list)
    for path in source.glob("index/*/*.json"):
        if named := re.fullmatch(r"(\d+)_(.+)", path.stem):
            steps[named[2]].append((int(named[1]), path))
    if not steps:
        raise Error(f"{source} is not a trial of smdebug's: it has no files in index/")
    if destination.exists() and any(destination.iterdir()):
        raise Error(f"{destination} is not empty; choose another directory")

    scratch = Path(tempfile.mkdtemp(".tmp", dir=next(p for p in destination.parents if p.exists())))
    try:
        for worker, indexes in steps.items():
            importer = _WorkerImport(source, scratch / "trial", worker)
            for global_step, path in sorted(indexes):
                importer.add_step(global_step, path)
            importer.finish()
        destination.parent.mkdir(parents=True, exist_ok=True)
        (scratch / "trial").rename(destination)
    finally:
        shutil.rmtree(scratch)
