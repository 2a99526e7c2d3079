"""The loops with several replicas, processes or writers."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tensortap as tt

EXAMPLES = Path(__file__).parents[2] / "examples/python"
TRAIN, EVAL, PREDICT = tt.modes.TRAIN, tt.modes.EVAL, tt.modes.PREDICT
SMALL_RESNET = [
    "--depth",
    14,
    "--width",
    8,
    "--classes",
    4,
    "--image-size",
    32,
    "--batch-size",
    16,
    "--device",
    "cpu",
    "--warmup-steps",
    4,
    "--decay-every",
    30,
    "--checkpoint-every",
    20,
]


def test_mirrored_replicas_stay_identical_and_match_one_on_the_whole_batch(run, tmp_path):
    flags = [
        "--collections",
        "weights,gradients",
        "--save-interval",
        1,
        "--steps",
        6,
        "--phases",
        "train",
    ]
    run(
        "mirrored",
        "--out-dir",
        tmp_path / "three",
        "--replicas",
        3,
        "--include-workers",
        "all",
        *flags,
    )
    run("mirrored", "--out-dir", tmp_path / "one", "--replicas", 1, "--batch-size", 192, *flags)
    three, one = tt.create_trial(tmp_path / "three"), tt.create_trial(tmp_path / "one")
    assert three.workers() == ["worker_0", "worker_1", "worker_2"]
    for name in three.tensor_names(regex="Net_"):
        for step in range(6):
            first, *others = (
                three.tensor(name).value(step, worker=worker) for worker in three.workers()
            )
            assert all(np.array_equal(first, other) for other in others)
        alone = one.tensor(name).value(0)
        np.testing.assert_allclose(three.tensor(name).value(0), alone, atol=1e-5 * abs(alone).max())
    losses = np.mean(
        [three.tensor("loss").series(worker=worker)[1] for worker in three.workers()], axis=0
    )
    np.testing.assert_allclose(losses, one.tensor("loss").series()[1], rtol=1e-4)


@pytest.mark.parametrize(("flags", "workers"), [([], 2), (["--include-workers", "one"], 1)])
def test_mirrored_trains_evaluates_and_predicts(run, assert_clean, out, flags, workers):
    start = time.time()
    run("mirrored", "--out-dir", out, "--replicas", 2, "--steps", 40, *flags)
    trial = tt.create_trial(out)
    assert [len(trial.steps(mode)) for mode in (TRAIN, EVAL, PREDICT)] == [40, 8, 8]
    assert len(trial.workers()) == workers
    accuracy = trial.tensor("scalar/accuracy")
    assert accuracy.value(7, EVAL)[0] > 0.8
    assert start < accuracy.timestamps(7, EVAL)[0] < time.time()
    assert_clean(out)


def test_ddp_ranks_agree_until_one_drifts(torchrun, out):
    torchrun(
        2, EXAMPLES / "ddp.py", "--out-dir", out, "--steps", 8, "--drift-rank", 1, "--drift-step", 4
    )
    trial = tt.create_trial(out)

    def agreement(name):
        first, second = (
            trial.tensor(name).series("l1", worker=worker)[1] for worker in trial.workers()
        )
        return (first == second).tolist()

    assert agreement("LeNet_7.weight") == [True] * 5 + [False] * 3
    assert agreement("gradient/LeNet_7.weight")[:4] == [True] * 4
    assert not any(agreement("LeNet_input_0"))


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_resnet_resumes_into_its_trial_beside_an_evaluator(run, analyze, out, precision):
    train = [
        sys.executable,
        EXAMPLES / "resnet.py",
        "--out-dir",
        out,
        "--precision",
        precision,
        *SMALL_RESNET,
    ]
    evaluate = [sys.executable, EXAMPLES / "resnet_evaluator.py", "--out-dir", out]
    run(*train, "--steps", 25)
    before = tt.create_trial(out).tensor("CrossEntropyLoss_output_0").series()[1]
    (out / "checkpoints/000000025.pt").unlink()  # As if the run had died before writing it.

    with subprocess.Popen(
        [str(word) for word in (*train, "--steps", 60, "--resume")], stdout=subprocess.PIPE
    ) as trainer:
        assert b"examples a second" in trainer.stdout.readline()
        run(*evaluate)
    assert trainer.returncode == 0
    assert run(*evaluate).stdout == ""

    trial = tt.create_trial(out)
    assert (trial.state, trial.workers()) == ("finished", ["worker_0", "evaluator"])
    assert (trial.steps(TRAIN), trial.steps(EVAL)) == (list(range(60)), list(range(12)))
    np.testing.assert_allclose(
        trial.tensor("CrossEntropyLoss_output_0").series()[1][:25], before, rtol=1e-6
    )
    rates = trial.tensor("optimizer/learning_rate").series()[1]
    np.testing.assert_allclose(rates[[0, 3, 29, 30]], [0.025 / 4, 0.025, 0.025, 0.0025])
    assert trial.has_tensor("optimizer/loss_scale") == (precision == "float16")
    assert trial.tensor("scalar/checkpoint").series()[1].tolist() == [20, 40, 60]
    assert trial.tensor("scalar/accuracy").series()[1][-1] > 0.9
    assert analyze(out)["findings"] == []
