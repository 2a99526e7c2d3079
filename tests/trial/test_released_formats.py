"""A trial of each released format opens whole. Those in released/ are never written again.

For a new format version, run this file with the directory to write.
"""

import os
import subprocess
import sys
from pathlib import Path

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


def write_steps(directory, rank, steps, resume=False):
    hook = tt.Hook(
        directory,
        save_all=True,
        save_config=tt.SaveConfig(save_interval=1),
        include_workers="all",
        resume=resume,
    )
    for step in steps:
        with hook.step(TRAIN):
            hook.record_loss(torch.tensor(1 / 2 ** (step + rank)))
            for dtype in DTYPES:
                tensor = torch.tensor(elements(dtype, step, rank)).to(getattr(torch, dtype))
                hook.save_tensor(dtype, tensor)
    return hook


def write_worker(directory, rank):
    """The first worker stops and resumes. The second dies, and leaves its journal."""
    if rank == 0:
        write_steps(directory, rank, [0]).close()
        write_steps(directory, rank, [1, 2], resume=True).close()
    else:
        write_steps(directory, rank, [0, 1, 2]).flush()
        os._exit(0)


@pytest.fixture(params=RELEASED, ids=lambda path: path.name)
def trial(request):
    return tt.create_trial(request.param)


def test_the_workers_and_steps_are_all_there(trial):
    assert trial.workers() == ["worker_0", "worker_1"]
    assert [trial.worker_state(name) for name in trial.workers()] == ["finished", "interrupted"]
    assert trial.steps(TRAIN) == [0, 1, 2]
    assert trial.tensor_names() == sorted([*DTYPES, "loss"])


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


if __name__ == "__main__":
    if "RANK" in os.environ:
        write_worker(sys.argv[1], int(os.environ["RANK"]))
    else:
        for rank in "01":
            environment = {**os.environ, "RANK": rank, "WORLD_SIZE": "2"}
            subprocess.run([sys.executable, *sys.argv], env=environment, check=True)
