"""Each of smdebug's faults, and the right behaviour in its place."""

import copy
import json
import sys

import numpy as np
import pytest
import torch
from torch import nn

import tensortap.pytorch as tt
from tensortap.exceptions import (
    ConfigError,
    DamagedTrial,
    Error,
    InvalidCollectionConfiguration,
    NoMoreData,
)


def test_a_statistic_has_one_definition_whether_or_not_the_tensor_is_whole(
    attach, read, net, x, tmp_path
):
    hooks = [
        attach(net),
        attach(
            net, directory=tmp_path / "reduced", reduction_config=tt.ReductionConfig(norms=["l1"])
        ),
    ]
    net(x)
    weight = net.fc1.weight.detach().double()
    for name, expected in [
        ("l1", weight.abs().sum()),
        ("l2", weight.norm()),
        ("std", weight.std()),
    ]:
        whole, reduced = (
            read(hook).tensor("Net_fc1.weight").reduction_value(0, name) for hook in hooks
        )
        assert whole == reduced == pytest.approx(expected.item(), rel=1e-6)


def test_bfloat16_integer_means_and_deep_copies_work(attach, read):
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 2)).bfloat16()
    hook = attach(model, reduction_config=tt.ReductionConfig(["mean"], save_raw_tensor=True))
    output = model(torch.tensor([1, 2]))
    copy.deepcopy(model)(torch.tensor([3]))
    trial = read(hook)
    assert trial.tensor("Sequential_input_0").reduction_values(0) == {("mean", False): 1.5}
    np.testing.assert_array_equal(
        trial.tensor("1_output_0").value(0), output.detach().float().numpy(), strict=True
    )


def test_two_backward_calls_give_the_total(attach, read, net, x):
    hook = attach(net)
    output = net(x)
    output.sum().backward(retain_graph=True)
    (2 * output).sum().backward()
    read(hook).check("gradient/Net_fc2.bias", torch.full((3,), 18))


def test_an_in_place_relus_input_is_its_input(attach, read, net, x):
    hook = attach(net)
    net(x)
    read(hook).check("relu_input_0", net.fc1(x))


def test_collections_go_by_role(attach, read, x):
    model = nn.Sequential()
    model.weight_net = nn.Tanh()
    model.gamma = nn.Parameter(torch.ones(2))
    hook = attach(model, include_collections=["weights"])
    model(x)
    assert read(hook).tensor_names() == ["Sequential_gamma"]


@pytest.mark.parametrize("wrapped", [False, True])
def test_every_scalar_is_kept_at_its_step(attach, read, net, x, wrapped):
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    hook = attach(net, *[optimizer] * wrapped, save_config=tt.SaveConfig(save_interval=3))
    for step in range(5):
        hook.save_scalar("before", step)
        net(x).sum().backward()
        hook.save_scalar("during", torch.tensor(step), sm_metric=True, timestamp=1e9 + step)
        optimizer.step()
        hook.save_scalar("after", np.float32(step))
    trial = read(hook)
    for name in ("before", "during", "after"):
        assert {s: v.tolist() for s, v in trial.tensor(f"scalar/{name}").values().items()} == {
            s: [s] for s in range(5)
        }
    assert trial.tensor("scalar/during").timestamps(4) == [1e9 + 4]
    assert trial.tensor_names(collection="sm_metrics") == ["scalar/during"]


def test_values_are_exact_or_an_error(attach, out):
    noise = np.random.default_rng(0).random(1000)
    with tt.Hook(out) as hook:
        hook.save_tensor("small", np.array([-1, 1], np.int8))
        hook.save_tensor("noise", noise)
    assert tt.create_trial(out).tensor("small").value(0).tolist() == [-1, 1]
    [path] = out.glob("*/*/values_*.h5")
    content = bytearray(path.read_bytes())
    content[-2000] ^= 1
    path.write_bytes(content)
    with pytest.raises(DamagedTrial, match=path.name):
        tt.create_trial(out).tensor("noise").value(0)


def test_a_misspelt_collection_or_key_is_an_error_with_the_nearest(net, x, out, tmp_path):
    hook = tt.Hook(out, include_collections=["gradeints"])
    hook.register_module(net)
    with pytest.raises(InvalidCollectionConfiguration, match="did you mean 'gradients'"):
        net(x)
    assert not out.exists()
    config = tmp_path / "hook.json"
    config.write_text(
        json.dumps({"LocalPath": str(out), "HookParameters": {"save_intervall": "1"}})
    )
    with pytest.raises(ConfigError, match="did you mean 'save_interval'"):
        tt.Hook.create_from_json_file(config)


def test_an_end_step_of_zero_and_a_dict_that_lacks_a_mode_work(attach, read, net, x):
    hook = attach(
        net,
        include_collections=["weights", "biases"],
        save_config={tt.modes.TRAIN: tt.SaveConfigMode(2)},
    )
    hook.get_collection("biases").save_config.end_step = 0
    for mode in (tt.modes.TRAIN, tt.modes.EVAL):
        hook.set_mode(mode)
        for _ in range(3):
            net(x)
    trial = read(hook)
    assert trial.tensor_names() == ["Net_fc1.weight", "Net_fc2.weight"]
    assert (trial.steps(tt.modes.TRAIN), trial.steps(tt.modes.EVAL)) == ([0, 2], [0])


@pytest.fixture
def killed(run, out):
    script = f"""
import os, torch, tensortap.pytorch as tt
hook = tt.Hook({str(out)!r})
for step in range(3):
    with hook.step(tt.modes.TRAIN):
        hook.save_scalar("attempt", 0)
hook.flush()
os.kill(os.getpid(), 9)
"""
    run(sys.executable, "-c", script, expect=-9)
    return out


def test_a_wrong_path_is_an_error_and_a_killed_run_is_interrupted(killed, tmp_path):
    with pytest.raises(Error, match="is not a trial"):
        tt.create_trial(tmp_path / "nowhere")
    trial = tt.create_trial(killed)
    assert (trial.state, trial.loaded_all_steps, trial.steps()) == ("interrupted", True, [0, 1, 2])
    with pytest.raises(NoMoreData):
        trial.wait_for_steps([3])


def test_a_killed_runs_directory_is_refused_or_resumed(killed):
    with pytest.raises(Error, match="resume=True"):
        tt.Hook(killed)
    assert tt.create_trial(killed).state == "interrupted"
    with tt.Hook(killed, resume=True) as hook:
        hook.set_step(2)
        for _ in range(2):
            with hook.step(tt.modes.TRAIN):
                hook.save_scalar("attempt", 1)
    assert tt.create_trial(killed).tensor("scalar/attempt").series()[1].tolist() == [0, 0, 1, 1]
