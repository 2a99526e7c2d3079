"""A trial of each released format opens whole. Those in released/ are never written again.

For a new format version, run this file with the directory to write.
"""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest
import torch

import tensortap.pytorch as tt

TRAIN = tt.modes.TRAIN
DTYPES = (
    *("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bool", "complex64", "complex128"),
)
RELEASED = sorted(Path(__file__).with_name("released").iterdir())


def elements(dtype, step, rank):
    """Small whole numbers, which every dtype holds exactly."""
    values = (np.arange(12).reshape(3, 4) + step + 2 * rank) % 7
    if dtype.startswith("complex"):
        return values + 1j * values[::-1]
    return values > 2 if dtype == "bool" else values


def repeating():
    """One row many times over, which from format 2 on is stored unshuffled."""
    return np.tile(1 / np.sqrt(np.arange(1, 21, dtype=np.float32)), (40, 1))


def write_steps(directory, rank, steps, resume=False):
    hook = tt.Hook(
        directory,
        save_all=True,
        save_config=tt.SaveConfig(save_interval=1),
        include_workers="all",
        resume=resume,
    )
    layer = torch.nn.Linear(4, 1, bias=False)
    hook.register_module(layer)
    for step in steps:
        layer.weight.data.fill_(1 + step / 4)
        with hook.step(TRAIN):
            hook.record_loss(torch.tensor(1 / 2 ** (step + rank)))
            for dtype in DTYPES:
                tensor = torch.tensor(elements(dtype, step, rank)).to(getattr(torch, dtype))
                hook.save_tensor(dtype, tensor)
            hook.save_tensor("repeating", torch.tensor(repeating()))
    return hook


def write_worker(directory, rank, resume):
    """The job stops and resumes. Then SIGTERM ends its second worker, which leaves its journal."""
    hook = write_steps(directory, rank, [1, 2] if resume else [0], resume)
    if resume and rank == 1:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
    hook.close()


@pytest.fixture(params=RELEASED, ids=lambda path: path.name)
def trial(request):
    return tt.create_trial(request.param)


def test_the_workers_and_steps_are_all_there(trial):
    assert trial.workers() == ["worker_0", "worker_1"]
    assert [trial.worker_state(name) for name in trial.workers()] == ["finished", "interrupted"]
    assert trial.steps(TRAIN) == [0, 1, 2]
    assert set(trial.tensor_names()) - {"repeating", "Linear_weight"} == {*DTYPES, "loss"}


@pytest.mark.parametrize("path", RELEASED[1:], ids=lambda path: path.name)
def test_an_unshuffled_chunk_reads_the_same_here_and_in_h5py(path):
    value = tt.create_trial(path).tensor("repeating").value(0, TRAIN, worker="worker_0")
    np.testing.assert_array_equal(value, repeating())
    with h5py.File(path / "worker_0/attempt_000000/values_000000.h5") as file:
        assert file["0/repeating"].id.get_chunk_info(0).filter_mask == 1
        np.testing.assert_array_equal(file["0/repeating"], repeating())


def test_the_present_format_has_a_trial_here(tmp_path):
    write_steps(tmp_path, 0, [0]).close()
    with h5py.File(tmp_path / "worker_0/attempt_000000/stats_000000.h5") as file:
        header = json.loads(file["catalog"][()].tobytes().splitlines()[0])
    assert RELEASED[-1].name == f"format_{header['tensortap']['version']}"


@pytest.mark.parametrize("rank", [0, 1])
def test_every_value_and_its_statistics_are_unchanged(trial, rank):
    where = {"mode": TRAIN, "worker": f"worker_{rank}"}
    for step in range(3):
        assert trial.tensor("loss").value(step, **where) == 1 / 2 ** (step + rank)
        for dtype in DTYPES:
            tensor, expected = trial.tensor(dtype), elements(dtype, step, rank)
            value = tensor.value(step, **where)
            assert value.dtype == getattr(np, dtype, np.float32)
            np.testing.assert_array_equal(value, expected)
            l2 = tensor.reduction_value(step, "l2", **where)
            assert l2 == pytest.approx(np.linalg.norm(expected), rel=1e-6)


def test_the_side_tables_of_a_journal_reach_the_rules(tmp_path):
    shutil.copytree(RELEASED[-1] / "worker_1", tmp_path / "worker_1")
    rule = "--rule=weight_update_ratio:large_threshold=0.1"
    command = ["trial-analyze", tmp_path, "--format=json", rule]
    found = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["findings"]
    messages = " ".join(each["message"] for each in found)
    assert "0.2 times" in messages  # The weight went from 1.25 to 1.5.
    assert "SIGTERM" in messages


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.name)
def test_a_restart_on_one_rank_rolls_both_workers_back(path, tmp_path):
    shutil.copytree(path, tmp_path / "trial")
    with tt.Hook(tmp_path / "trial", resume=True) as hook:
        hook.set_step(1)
        with hook.step(TRAIN):
            hook.record_loss(7.0)
    trial = tt.create_trial(tmp_path / "trial")
    assert trial.steps(TRAIN) == [0, 1]
    assert [len(trial.tensor("loss").workers(step, TRAIN)) for step in (0, 1)] == [2, 1]
    assert trial.worker_state("worker_1") == "finished"


if __name__ == "__main__":
    if "RANK" in os.environ:
        write_worker(sys.argv[1], int(os.environ["RANK"]), sys.argv[2] == "resume")
    else:
        for start, rank in itertools.product(["new", "resume"], "01"):
            environment = {**os.environ, "RANK": rank, "WORLD_SIZE": "2"}
            subprocess.run([sys.executable, *sys.argv, start], env=environment, check=False)
