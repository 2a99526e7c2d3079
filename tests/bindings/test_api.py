"""smdebug's configuration, trial and rule interfaces."""

import json
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
import torch

import tensortap
import tensortap.pytorch as tt
from tensortap import exceptions
from tensortap.rules import Rule, invoke_rule
from tensortap.trials import StepState, create_trial

TRAIN, EVAL = tt.modes.TRAIN, tt.modes.EVAL


@pytest.fixture
def trial(attach, read, net, x):
    """TRAIN steps 0 to 4 and EVAL steps 0 to 2, at an interval of 2."""
    hook = attach(
        net, save_config=tt.SaveConfig(save_interval=2), include_collections=["weights", "custom"]
    )
    hook.get_collection("custom").include(["relu_output"])
    hook.get_collection("custom").add_module_tensors(net.fc2, inputs=True, outputs=False)
    hook.get_collection("custom").reduction_config = tt.ReductionConfig(["max"], abs_norms=["l1"])
    for mode, steps in ((TRAIN, 5), (EVAL, 3)):
        hook.set_mode(mode)
        for step in range(steps):
            hook.record_tensor_value("nll_loss", net(x).sum() * 0 + step)
    with pytest.raises(exceptions.ConfigError, match="after the first step"):
        hook.get_collection("weights").save_config.end_step = 0
    return read(hook)


def test_a_trial_lists_its_steps_modes_and_collections(trial):
    assert (trial.name, trial.workers(), trial.modes()) == ("trial", ["worker_0"], [TRAIN, EVAL])
    assert (trial.steps(), trial.steps(EVAL)) == ([0, 2, 4, 5, 7], [0, 2])
    assert (trial.mode(7), trial.mode_step(7), trial.global_step(EVAL, 2)) == (EVAL, 2, 7)
    assert trial.tensor_names(collection="custom") == ["fc2_input_0", "relu_output_0"]
    assert trial.tensor_names(step=2, mode=EVAL, regex=["fc1", "loss"]) == [
        "Net_fc1.weight",
        "nll_loss_output_0",
    ]
    assert trial.collection("losses").tensor_names == {"nll_loss_output_0"}
    assert trial.collections()["custom"].save_config.save_interval == 2
    assert [trial.has_passed_step(step) for step in (2, 3)] == [
        StepState.AVAILABLE,
        StepState.UNAVAILABLE,
    ]
    assert create_trial(trial.path, range_steps=(2, 5)).steps() == [2, 4]


def test_a_tensor_gives_values_reductions_and_series(trial, net, x):
    loss, relu = trial.tensor("nll_loss_output_0"), trial.tensor("relu_output_0")
    assert loss.values(EVAL) == {0: 0, 2: 2}
    assert (loss.prev_steps(4, 2), loss.workers(4), relu.shape(0)) == ([2, 4], ["worker_0"], (6, 5))
    steps, values = loss.series("max", mode=TRAIN)
    np.testing.assert_array_equal(steps, np.array([0, 2, 4]), strict=True)
    np.testing.assert_array_equal(values, np.array([0.0, 2, 4]), strict=True)
    hidden = net.fc1(x).relu()
    assert relu.reduction_values(0) == pytest.approx(
        {("max", False): hidden.max().item(), ("l1", True): hidden.sum().item()}
    )
    assert relu.reduction_value(0, "min", abs=True) == 0


def test_each_missing_thing_has_its_own_exception(trial):
    relu = trial.tensor("relu_output_0")
    for kind, ask in [
        (exceptions.TensorUnavailable, lambda: trial.tensor("relu")),
        (exceptions.TensorUnavailableForStep, lambda: relu.value(0)),
        (exceptions.TensorUnavailableForStep, relu.values),
        (exceptions.StepUnavailable, lambda: relu.reduction_value(1, "max")),
        (exceptions.StepUnavailable, lambda: trial.wait_for_steps([1])),
        (exceptions.NoMoreData, lambda: trial.wait_for_steps([9])),
        (exceptions.InvalidWorker, lambda: relu.shape(0, worker="worker_1")),
        (exceptions.InvalidCollectionConfiguration, lambda: trial.collection("mine")),
    ]:
        with pytest.raises(kind):
            ask()


class Above(Rule):
    def __init__(self, trial, name, limit):
        super().__init__(trial)
        self.name, self.limit = name, limit

    def invoke_at_step(self, step):
        return self.base_trial.tensor(self.name).value(step) > self.limit


def test_a_custom_rule_runs_over_the_saved_steps(trial):
    rule = Above(trial, "nll_loss_output_0", 1)
    assert invoke_rule(rule) == [2, 4, 7]
    assert invoke_rule(rule, start_step=3, end_step=7) == [4]
    with pytest.raises(exceptions.RuleEvaluationConditionMet, match="Above fired at step 2"):
        invoke_rule(rule, raise_eval_cond=True)
    with pytest.raises(exceptions.TensorUnavailable):
        invoke_rule(Above(trial, "misspelt", 1))


def test_a_live_trial_refreshes_as_it_is_queried(out):
    hook = tt.Hook(out)
    live = create_trial(out)
    assert (live.loaded_all_steps, live.has_passed_step(0)) == (False, StepState.NOT_YET_AVAILABLE)

    def write():
        with hook:
            for step in range(4):
                with hook.step():
                    hook.save_scalar("x", step)
                hook.flush()

    with pytest.raises(exceptions.StepNotYetAvailable):
        live.mode(0)
    thread = threading.Timer(0.1, write)
    thread.start()
    live.wait_for_steps([0])
    assert invoke_rule(Above(live, "scalar/x", 1)) == [2, 3]
    thread.join()
    assert live.state == "finished"


def test_save_tensor_takes_numpy_and_any_dlpack_array(out):
    class OnlyDlpack:
        def __dlpack__(self, **options):
            return np.arange(3).__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

    grid = np.arange(12.0).reshape(3, 4)
    fields = np.array([(1, 2.5), (3, 4.5)], dtype="u1,f4")
    cases = [
        (grid[::-1, ::2],) * 2,
        (grid.astype(">f8"), grid),
        (np.broadcast_to(grid, (2, 3, 4)),) * 2,
        (fields["f1"],) * 2,
        ([[True, False]], np.array([[True, False]])),
        (OnlyDlpack(), np.arange(3)),
        (np.array([1.5, 3], ml_dtypes.bfloat16), np.float32([1.5, 3])),
        (torch.ones(2, requires_grad=True), np.ones(2, np.float32)),
    ]
    with tt.Hook(out) as hook:
        for index, (given, _) in enumerate(cases):
            hook.save_tensor(str(index), given, ["mine", "yours"])
        with pytest.raises(exceptions.Error, match="only numbers"):
            hook.save_tensor("words", ["a"])
    trial = create_trial(out)
    assert len(trial.tensor_names(collection="yours")) == len(cases)
    for index, (_, expected) in enumerate(cases):
        np.testing.assert_array_equal(trial.tensor(str(index)).value(0), expected, strict=True)


def test_the_newest_hook_is_found_or_made_from_json(read, net, x, out, tmp_path, monkeypatch):
    weights = {"CollectionName": "weights", "CollectionParameters": {"save_steps": "1, 3"}}
    config = tmp_path / "hook.json"
    config.write_text(json.dumps({"LocalPath": str(out), "CollectionConfigurations": [weights]}))
    monkeypatch.setenv("SMDEBUG_CONFIG_FILE_PATH", str(config))
    tt.del_hook()
    assert tt.get_hook() is None
    hook = tt.get_hook(create_if_not_exists=True)
    assert tt.get_hook() is hook
    assert (hook.out_dir, hook.include_collections) == (str(out), ["weights"])

    hook.add_collection(tt.Collection("first", include_regex="fc1_output"))
    hook.include_collections.append("first")
    hook.register_hook(net)
    for _ in range(5):
        net(x)
    trial = read(hook)
    assert trial.tensor("Net_fc1.weight").steps() == [0, 1, 3]
    assert trial.tensor("fc1_output_0").steps() == [0]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda out: tt.SaveConfig(save_interval=0), "save_interval must be at least 1"),
        (lambda out: setattr(tt.SaveConfigMode(), "start_step", -1), "start_step"),
        (lambda out: tt.ReductionConfig(["median"]), "unknown reduction 'median'"),
        (lambda out: tt.Hook(out, include_regex="("), "broken"),
        (lambda out: tt.Hook(out, include_workers="some"), "include_workers"),
        (lambda out: tt.Hook("s3://bucket/run"), "URL"),
        (
            lambda out: tt.Hook(out, include_collections=["none"]).close(),
            "unknown collection 'none'",
        ),
    ],
)
def test_bad_settings_are_named_and_leave_nothing(out, make, cause):
    with pytest.raises(ValueError, match=cause):
        make(out)
    assert not out.exists()


def test_every_builtin_collection_has_a_key(out):
    keys = {value for name, value in vars(tensortap.CollectionKeys).items() if name.isupper()}
    assert keys == set(tt.Hook(out, dry_run=True).get_collections())


def test_a_cpp_trial_reads_the_same_from_python_with_numpy_alone(run, analyze, out):
    run("mnist", "--out-dir", out, "--phases", "eval", "--collections", "weights,health")
    script = f"""
import json, sys, tensortap
print(json.dumps(tensortap.create_trial({str(out)!r}).tensor("relu_output_0").series("l2")[1].tolist()))
assert not {{"torch", "keras", "tensorboard"}} & set(sys.modules)
"""
    assert json.loads(run(sys.executable, "-c", script).stdout) == [
        step["l2"] for step in analyze("show", out, "relu_output_0")["steps"]
    ]
    weight = create_trial(out).tensor("Net_hidden.weight")
    assert np.linalg.norm(weight.value(0).astype(float)) == pytest.approx(
        weight.reduction_value(0, "l2")
    )


def test_an_old_pytorch_is_refused_in_a_sentence(run):
    script = """
import torch
torch.__version__ = torch.torch_version.TorchVersion("2.4.1")
import tensortap.pytorch
"""
    last_line = run(sys.executable, "-c", script, expect=1).stderr.splitlines()[-1]
    assert last_line == "ImportError: tensortap needs PyTorch 2.5 or later, and this is 2.4.1"
