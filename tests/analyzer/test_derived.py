"""rms, update_ratio, gradient_norm and weight_norm, against what PyTorch makes of the same run."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import tensortap
import tensortap.pytorch as tt
from tensortap.exceptions import ConfigError, Error, TensorUnavailableForStep

TRAIN = tt.modes.TRAIN
STEPS = 24
WEIGHT = "Sequential_0.weight"


def norm_of(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).double().norm().item()


def rms_of(tensor):
    return tensor.double().square().mean().sqrt().item()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A trial with evaluations between its steps, and the expected values by training step.

    The weight has fewer elements than the hook samples, so its update is measured exactly.
    """
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("derived") / "trial"
    model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    expected = {name: {} for name in ("rms", "update_ratio", "gradient_norm", "weight_norm")}
    with tt.Hook(path) as hook:
        hook.register_module(model)
        hook.wrap_optimizer(optimizer)
        for step in range(STEPS):
            before = model[0].weight.detach().clone()
            expected["rms"][step] = rms_of(before)
            expected["weight_norm"][step] = norm_of(model.parameters())
            batch = torch.randn(32, 4)
            optimizer.zero_grad()
            loss = (model.train()(batch) - batch.sum(1, keepdim=True)).square().mean()
            hook.record_loss(loss)
            loss.backward()
            expected["gradient_norm"][step] = norm_of(p.grad for p in model.parameters())
            optimizer.step()
            expected["update_ratio"][step + 1] = rms_of(model[0].weight - before) / rms_of(before)
            with torch.no_grad():
                model.eval()(batch)
    return path, expected


def assert_matches(found, expected, name):
    """Update ratios are measured at some steps, and the rest at all."""
    assert len(found) >= 4 if name == "update_ratio" else len(found) == STEPS
    assert found == pytest.approx({step: expected[name][step] for step in found}, rel=1e-5)


@pytest.mark.parametrize("name", ["rms", "update_ratio", "gradient_norm", "weight_norm"])
def test_series_show_export_and_assert_agree_with_pytorch(recorded, run, analyze, name):
    path, expected = recorded
    trial = tensortap.create_trial(path)
    of_model = name.endswith("_norm")
    steps, values = (trial if of_model else trial.tensor(WEIGHT)).series(name, TRAIN)
    assert_matches(dict(zip(steps, values, strict=True)), expected, name)

    shown = analyze(
        "show", path, *([name] if of_model else [WEIGHT, "--stat", name]), "--mode=train"
    )
    assert_matches({row["step"]: row[name] for row in shown["steps"]}, expected, name)

    printed = run("trial-analyze", "export", path, "--stat", name, "--mode", "train").stdout
    rows = csv.DictReader(io.StringIO(printed))
    ours = [row for row in rows if row["tensor"] == ("model" if of_model else WEIGHT)]
    assert_matches({int(row["step"]): float(row[name]) for row in ours}, expected, name)

    subject = name if of_model else f"{WEIGHT}:{name}"
    most = max(expected[name][step] for step in steps)
    assert trial.check(f"{subject} < {most * 1.0001}", mode=TRAIN)
    with pytest.raises(AssertionError, match=f"{subject} is "):
        trial.check(f"max({subject}) < {most * 0.9999}", mode=TRAIN)


def test_one_steps_value_can_be_asked_for(recorded):
    path, expected = recorded
    weight = tensortap.create_trial(path).tensor(WEIGHT)
    for name in ("rms", "update_ratio"):
        assert weight.reduction_value(1, name, TRAIN) == pytest.approx(expected[name][1], rel=1e-5)
    with pytest.raises(TensorUnavailableForStep, match="not measured"):
        weight.reduction_value(0, "update_ratio", TRAIN)


def test_a_table_leaves_empty_what_a_row_does_not_have(recorded, run, analyze):
    path, _ = recorded
    first = analyze("show", path, WEIGHT, "--stat", "rms,update_ratio")["steps"][0]
    assert first["rms"] > 0
    assert first["update_ratio"] is None
    text = run("trial-analyze", "show", path, "--stat", "gradient_norm,weight_norm").stdout
    assert "mode step gradient_norm weight_norm" in " ".join(text.split())
    flags = ["--stat", "l2,gradient_norm", "--collection", "losses", "--steps", "0"]
    _, loss, model = csv.reader(io.StringIO(run("trial-analyze", "export", path, *flags).stdout))
    assert (loss[0], loss[-1], model[0], model[-2]) == ("loss", "", "model", "")


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["show", "loss", "--stat", "update_ratio"], "only trainable weights have one"),
        (["show", "loss", "--stat", "gradient_norm"], "is of the whole model"),
        (["show", "--stat", "rms"], "is of one tensor"),
        (["show"], "name a TENSOR"),
        (["show", "gradient_norm", "--mode", "eval"], "were not saved"),
        (["export", "--stat", "update_ration"], "did you mean 'update_ratio'"),
        (["assert", "biases:update_ratio < 1"], "was not measured"),
    ],
)
def test_a_quantity_in_the_wrong_place_is_explained(recorded, run, words, text):
    assert text in run("trial-analyze", words[0], recorded[0], *words[1:], expect=2).stderr


def test_a_series_of_the_wrong_thing_is_explained(recorded):
    trial = tensortap.create_trial(recorded[0])
    with pytest.raises(ConfigError, match="is of one tensor"):
        trial.series("rms")
    with pytest.raises(Error, match="is of the whole model"):
        trial.tensor(WEIGHT).series("weight_norm")


def test_a_trial_of_format_2_has_them_too():
    trial = tensortap.create_trial(Path(__file__).parents[1] / "trial/released/format_2")
    tensor = trial.tensor("float32")
    steps, values = tensor.series("rms")
    assert len(steps) > 0
    assert values == pytest.approx([np.sqrt(np.mean(tensor.value(step) ** 2)) for step in steps])


def test_every_path_may_begin_with_a_tilde(recorded, run, tmp_path, monkeypatch):
    home = tmp_path / "home"
    shutil.copytree(recorded[0], home / "a")
    (home / "checks.txt").write_text("gradient_norm > 0")
    (home / "rules.json").write_text('{"spike": {}}')
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    run("trial-analyze", "assert", "~/a", "--file=~/checks.txt")
    run("trial-analyze", "~/a", "--rules=~/rules.json", "--rule", "exploding_tensor")
    run("trial-analyze", "export", "~/a", "-o", "~/table.csv")
    trial = tensortap.create_trial("~/a")
    assert not trial.diff("~/a")
    trial.report("~/report.html")
    assert {"table.csv", "report.html"} <= {path.name for path in home.iterdir()}
    assert list(tmp_path.iterdir()) == [home]
