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
def test_it_saves_every_step_and_comes_out_clean(run, analyze, out, script, flags, steps, gradient):
    run(sys.executable, EXAMPLES / script, "--out-dir", out, *flags, cwd=out.parent)
    assert analyze("ls", out)["steps"] == steps
    assert [rule["status"] for rule in analyze(out)["rules"]] == ["passed"] * 5
    assert len(tensortap.create_trial(out).tensor(gradient).steps()) == steps["TRAIN"]
