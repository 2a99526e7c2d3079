"""Where steps begin and end, and which mode they have."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tensortap.pytorch as tt
from tensortap.exceptions import Error

TRAIN, EVAL, PREDICT, GLOBAL = tt.modes.TRAIN, tt.modes.EVAL, tt.modes.PREDICT, tt.modes.GLOBAL


@pytest.fixture
def optimizer(net):
    return torch.optim.Adam(net.parameters(), lr=0.01)


def modes_of(trial):
    return [trial.mode(step) for step in trial.steps()]


def test_without_an_optimizer_each_call_is_a_step_with_its_loss_and_gradients(attach, read, net, x):
    criterion = torch.nn.CrossEntropyLoss()
    hook = attach(net, criterion)
    labels = torch.arange(6) % 3
    for _ in range(2):
        net.zero_grad()
        loss = criterion(net(x), labels)
        loss.backward()
    hook.set_mode(PREDICT)
    net(x)
    trial = read(hook)
    assert modes_of(trial) == [GLOBAL, GLOBAL, PREDICT]
    assert trial.modes() == [PREDICT]
    assert trial.tensor_names(collection="losses") == ["CrossEntropyLoss_output_0"]
    trial.check("CrossEntropyLoss_output_0", loss, 1)
    trial.check("CrossEntropyLoss_input_1", labels, 1)
    trial.check("gradient/Net_fc2.bias", net.fc2.bias.grad, 1)


def test_with_one_a_call_without_autograd_between_updates_is_an_eval_step(
    attach, read, net, optimizer, x
):
    hook = attach(net, optimizer)
    for _ in range(2):
        prediction = net(x)
        with torch.no_grad():
            target = net(x + 1)
        (prediction - target).square().sum().backward()
        optimizer.step()
        with torch.inference_mode():
            hook.record_loss(net(x).sum())
    trial = read(hook)
    assert modes_of(trial) == [TRAIN, EVAL, TRAIN, EVAL]
    assert trial.tensor("loss").steps(EVAL) == [0, 1]
    assert trial.step(1).module_training
    assert trial.tensor("optimizer/learning_rate").series()[1].tolist() == [0.01, 0.01]
    trial.check(
        "optimizer/Net_fc1.weight/exp_avg",
        optimizer.state[net.fc1.weight]["exp_avg"],
        1,
        mode=TRAIN,
    )


def test_validation_before_an_update_stays_out_of_the_training_step(
    attach, read, net, optimizer, x
):
    hook = attach(net, optimizer)
    net(x).sum().backward()
    net.eval()
    with torch.no_grad():
        net(x * 2)
    optimizer.step()
    trial = read(hook)
    assert modes_of(trial) == [TRAIN, EVAL]
    trial.check("Net_input_0", x)


def test_a_loss_recorded_after_the_update_belongs_to_that_step(attach, read, net, optimizer, x):
    hook = attach(net, optimizer)
    for step in range(3):
        net(x).sum().backward()
        optimizer.step()
        hook.record_loss(float(step))
    steps, losses = read(hook).tensor("loss").series()
    assert steps.tolist() == losses.tolist() == [0, 1, 2]


def test_gradients_that_no_backward_made_are_taken_at_the_update(attach, read, net, optimizer, x):
    hook = attach(net, optimizer)
    [net.fc1.weight.grad] = torch.autograd.grad(net(x).sum(), [net.fc1.weight])
    optimizer.step()
    read(hook).check("gradient/Net_fc1.weight", net.fc1.weight.grad)


def test_a_scope_is_one_step_whatever_happens_in_it(attach, read, net, optimizer, x):
    hook = attach(net, optimizer)
    with hook.step():
        net.fc1.bias.data.fill_(7)
        net.forward(x).sum().backward()
        optimizer.step()
        net(x)
        with pytest.raises(Error, match="inside another"), hook.step():
            pass
    with hook.step(PREDICT):
        net(x)
    with pytest.raises(ZeroDivisionError), hook.step(EVAL):
        net(x)[1 // 0]
    trial = read(hook)
    assert modes_of(trial) == [TRAIN, PREDICT]
    assert trial.steps(EVAL, show_incomplete_steps=True) == [0]
    trial.check("Net_fc1.bias", torch.full((5,), 7))
    trial.check("gradient/Net_fc1.bias", net.fc1.bias.grad)


def test_layers_are_listened_to_only_while_something_needs_them(attach, net, x):
    attach(net, save_config=tt.SaveConfig(save_interval=3))
    listened = []
    for _ in range(4):
        net(x)
        listened.append("_compiled_call_impl" in vars(net.fc1))
    assert listened == [True, False, False, True]


def test_the_default_is_health_and_a_healthy_run_is_clean(
    read, assert_clean, net, optimizer, x, out
):
    with tt.Hook(out) as hook:
        hook.register_module(net)
        assert hook.wrap_optimizer(optimizer) is optimizer
        for _ in range(41):
            optimizer.zero_grad()
            loss = net(x).square().mean()
            hook.record_loss(loss)
            loss.backward()
            optimizer.step()
    trial = read(hook)
    assert trial.tensor_names(regex="fc1") == [
        "Net_fc1.bias",
        "Net_fc1.weight",
        "activation_gradient/fc1_output_0",
        "fc1_output_0",
        "gradient/Net_fc1.bias",
        "gradient/Net_fc1.weight",
    ]
    steps, norms = trial.tensor("gradient/Net_fc1.weight").series("l2")
    assert (steps[-1], norms[-1]) == (40, pytest.approx(net.fc1.weight.grad.norm().item()))
    assert_clean(out)


def test_rollouts_and_targets_serve_training(attach, read, net, optimizer, x):
    teacher = torch.nn.Linear(4, 3).eval()
    hook = attach(net, teacher, optimizer)
    for _ in range(2):
        with torch.no_grad():
            net(x)
            target = teacher(x)
        (net(x) - target).square().sum().backward()
        optimizer.step()
    trial = read(hook)
    assert modes_of(trial) == [TRAIN, TRAIN]
    assert [(fact.kind, fact.subject) for fact in trial.facts()] == [
        ("target_pass", "Linear"),
        ("target_pass", "Net"),
    ]


def test_another_threads_calls_are_left_out(attach, read, net, optimizer, x):
    def act():
        with torch.no_grad():
            net(x + 1)

    hook = attach(net, optimizer)
    with ThreadPoolExecutor(1) as actor:
        for _ in range(3):
            loss = net(x).sum()
            actor.submit(act).result()
            loss.backward()
            optimizer.step()
            actor.submit(act).result()
    trial = read(hook)
    assert modes_of(trial) == [TRAIN] * 3
    trial.check("Net_input_0", x, 2)


@pytest.mark.parametrize("recorded", ["mean", "share"])
@pytest.mark.parametrize("sizes", [[3, 3], [2, 4]])
def test_an_accumulated_steps_loss_is_its_whole_batchs(
    attach, read, net, optimizer, x, recorded, sizes
):
    whole = net(x).square().mean().item()
    hook = attach(net, optimizer)
    for part in x.split(sizes):
        mean = net(part).square().mean()
        share = mean * len(part) / len(x)
        hook.record_loss(mean if recorded == "mean" else share)
        share.backward()
    optimizer.step()
    assert read(hook).tensor("loss").series()[1].tolist() == [pytest.approx(whole, rel=1e-5)]


def test_a_wrapper_that_is_added_later_is_followed(attach, read, net, optimizer, x):
    hook = attach(net, optimizer)
    torch.nn.DataParallel(net)(x).sum().backward()
    optimizer.step()
    trial = read(hook)
    assert modes_of(trial) == [TRAIN]
    trial.check("Net_input_0", x)
