import sys
from pathlib import Path

import pytest

import tensortap

EXAMPLES = Path(__file__).parents[2] / "examples/python"


@pytest.mark.parametrize(
    ("script", "flags", "steps", "gradient"),
    [
        (
            "pytorch_mnist.py",
            ["--epochs", 1],
            {"TRAIN": 63, "EVAL": 1},
            "gradient/Sequential_1.weight",
        ),
        (
            "keras_mnist.py",
            ["--epochs", 1],
            {"TRAIN": 63, "EVAL": 16, "PREDICT": 16},
            "gradients/dense/kernelGrad",
        ),
        (
            "lightning_mnist.py",
            ["--epochs", 1],
            {"TRAIN": 40, "EVAL": 2 + 4},
            "gradient/Sequential_1.weight",
        ),
        (
            "huggingface_trainer.py",
            ["--steps", 40],
            {"TRAIN": 40, "EVAL": 2},
            "gradient/GPT2LMHeadModel_transformer.wte.weight",
        ),
    ],
)
def test_it_saves_every_step_and_comes_out_clean(
    run, analyze, out, script, flags, steps, gradient, assert_clean
):
    run(sys.executable, EXAMPLES / script, "--out-dir", out, *flags, cwd=out.parent)
    assert analyze("ls", out)["steps"] == steps
    assert_clean(out)
    assert len(tensortap.create_trial(out).tensor(gradient).steps()) == steps["TRAIN"]


def test_the_flight_recorder_replays_the_step_that_the_analyzer_names(out, run, analyze):
    said = run(sys.executable, EXAMPLES / "replay.py", "--out-dir", out).stdout
    assert said.startswith(f"Step {analyze(out, expect=1)['findings'][0]['step']} fails again")
    assert float(said.split()[-1].rstrip(".")) <= -3
