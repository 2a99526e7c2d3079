"""DDP, FSDP and DTensor, with three real processes on Gloo."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import tensortap as tt
from tensortap.exceptions import TensorUnavailableForStep

NAMES = [f"Sequential_{layer}.{kind}" for layer in (0, 2) for kind in ("weight", "bias")]
WORKERS = ["worker_0", "worker_1", "worker_2"]
TRAIN = tt.modes.TRAIN


@pytest.fixture(scope="module")
def root(torchrun, tmp_path_factory):
    root = tmp_path_factory.mktemp("distributed")
    torchrun(3, Path(__file__).with_name("distributed_job.py"), root)
    return root


def expected(root, job):
    """Each tensor's name, step and whole value."""
    for step in range(2):
        weights, gradients = torch.load(root / "expected.pt")[job, step]
        for name, weight, gradient in zip(NAMES, weights, gradients, strict=True):
            yield name, step, weight.numpy()
            yield f"gradient/{name}", step, gradient.numpy()


@pytest.mark.parametrize("job", ["ddp", "ddp all", "fsdp", "fsdp one"])
def test_statistics_are_those_of_the_whole_averaged_tensors(root, job):
    trial = tt.create_trial(root / job)
    assert (trial.workers(), trial.steps(TRAIN), trial.notes()) == (WORKERS, [0, 1], [])
    for name, step, value in expected(root, job):
        tensor = trial.tensor(name)
        assert tensor.shape(step, TRAIN) == value.shape
        assert tensor.series("std", TRAIN)[1][step] == pytest.approx(value.std(ddof=1), rel=1e-5), (
            name
        )
        if job != "fsdp":
            np.testing.assert_array_equal(tensor.value(step, TRAIN), value)


def test_other_ranks_write_health_alone_unless_all_are_included(root):
    some, every = (
        tt.create_trial(root / job).tensor(f"gradient/{NAMES[0]}") for job in ("ddp", "ddp all")
    )
    assert some.workers(0) == WORKERS
    with pytest.raises(TensorUnavailableForStep):
        some.value(0, worker="worker_2")
    np.testing.assert_array_equal(every.value(0, worker="worker_2"), every.value(0))


def test_each_rank_saves_its_own_shard_and_a_missing_one_is_an_error(root, tmp_path):
    trial = tt.create_trial(root / "fsdp one")
    assert [trial.tensor(NAMES[0]).shape(0, worker=worker) for worker in WORKERS] == [
        (3, 4),
        (3, 4),
        (1, 4),
    ]
    assert trial.tensor(f"optimizer/{NAMES[0]}/exp_avg").value(0).shape == (7, 4)
    partial = shutil.copytree(
        root / "fsdp one", tmp_path / "copy", ignore=shutil.ignore_patterns("worker_1")
    )
    with pytest.raises(TensorUnavailableForStep, match="lacks a shard"):
        tt.create_trial(partial).tensor(NAMES[0]).reduction_value(0, "l2")


def test_a_dtensor_reads_back_whole_unless_it_is_yet_to_be_summed(root):
    trial = tt.create_trial(root / "dtensor")
    for name in ("Identity_input_0", "Identity_input_1"):
        np.testing.assert_array_equal(trial.tensor(name).value(0), np.arange(20).reshape(4, 5))
    assert trial.tensor("Identity_input_1").workers(0) == ["worker_0"]
    assert "Identity_input_2" in trial.notes()[0].text


def test_fsdp_restarts_on_as_many_and_on_fewer_ranks_hide_what_was_rolled_back(
    torchrun, analyze, out
):
    job = Path(__file__).with_name("restarted_job.py")
    torchrun(3, "--max-restarts", 1, job, out, 0, 12, "--crash")
    torchrun(2, job, out, 10, 14)
    trial = tt.create_trial(out)
    weight = trial.tensor("Linear_weight")
    assert (trial.state, trial.steps(), trial.steps(TRAIN)) == ("finished", *[[*range(14)]] * 2)
    assert (weight.workers(9), weight.workers(10)) == (WORKERS, WORKERS[:2])
    assert weight.series("count")[1].tolist() == [28] * 14
    assert analyze(out)["findings"] == []
