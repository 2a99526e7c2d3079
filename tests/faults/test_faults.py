"""Each fault is a real run under the default capture, beside a twin that lacks only the fault."""

import itertools
from pathlib import Path

import pytest
import torch
from loops import CLASSES, FEATURES, Apply, Loop, Net, batches
from torch import nn
from torch.optim import SGD, Adam, lr_scheduler

from tensortap import rules

FAULTS = []


def expect(rule, tensor, step, *words):
    """Registers a run with the first finding that its fault must give."""

    def register(run):
        FAULTS.append(pytest.param(run, (rule, tensor, step), words, id=run.__name__))
        return run

    return register


def at_step(number, function, otherwise):
    calls = itertools.count()
    return lambda x: (function if next(calls) == number else otherwise)(x)


@expect("exploding_tensor", "middle_output_0", 17, "fc1_output_0 lay between")
def log_of_a_negative_value(out, fault):
    layer = Apply(at_step(17 if fault else -1, torch.log, lambda x: torch.log(x.abs() + 1)))
    Loop(out, Net(middle=layer)).train()


@expect("exploding_tensor", "middle_output_0", 0, "backward pass", "given a finite gradient")
def square_root_at_zero(out, fault):
    root = Apply(lambda x: torch.sqrt(x * (x > 0) + (0 if fault else 0.1)))
    Loop(out, Net(middle=root)).train()


@expect("exploding_tensor", "activation_gradient/fc1_output_0", 0, "on the way to act_output_0")
def square_root_at_zero_outside_any_layer(out, fault):
    Loop(out, Net(middle=lambda x: torch.sqrt(x * (x > 0) + (0 if fault else 0.1)))).train()


@expect("exploding_tensor", "middle_output_0", 9, "backward pass")
def overflow_in_the_discarded_branch(out, fault):
    def softplus(sharpness):
        return lambda x: torch.where(x > 0, x, torch.log1p(torch.exp(sharpness * x)) / sharpness)

    Loop(out, Net(middle=Apply(at_step(9 if fault else -1, softplus(500), softplus(1))))).train()


@expect("exploding_tensor", "Net_fc1.weight", 1, "gradient was finite")
def adam_in_float16(out, fault):
    model = Net().half()
    optimizer = Adam(model.parameters(), eps=1e-8 if fault else 1e-3)
    Loop(out, model, optimizer).train(alter=lambda step, x: x.half())


@expect("exploding_tensor", "Net_input_0", 23, "came in with the batch")
def bad_batch(out, fault):
    def spoil(step, x):
        x[3, 4] = torch.inf if fault and step == 23 else 1
        return x

    Loop(out, Net(middle=nn.BatchNorm1d(64))).train(alter=spoil)


@expect("exploding_tensor", "Net_fc2.bias", 0, "before training began")
def uninitialized_parameter(out, fault):
    model = Net()
    model.fc2.bias.data[5] = torch.nan if fault else 0
    Loop(out, model).train()


@expect("unchanged_tensor", "Net_fc3.weight", 0, "a gradient, and no optimizer")
def layer_replaced_after_the_optimizer_is_built(out, fault):
    model = Net()
    early = SGD(model.parameters(), 0.1)
    model.fc3 = nn.Linear(32, CLASSES)
    Loop(out, model, early if fault else SGD(model.parameters(), 0.1)).train()


@expect("unchanged_tensor", "Net_fc1.weight", 0, "none arrives")
def detach_cuts_the_graph(out, fault):
    Loop(out, Net(middle=torch.detach if fault else None)).train()


class Mixture(nn.Module):
    """Sends each batch to the one of four experts that `route` picks for the step."""

    def __init__(self, route):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(FEATURES, CLASSES) for _ in range(4))
        self.routes = map(route, itertools.count())

    def forward(self, x):
        return self.experts[next(self.routes)](x)


@expect("unchanged_tensor", "Mixture_experts.1.weight", 70, "experts beside it")
def router_collapses(out, fault):
    Loop(out, Mixture(lambda step: 0 if fault and step >= 20 else step % 4)).train(100)


@expect("gradients_not_cleared", "gradient/Net_fc3.bias", 1)
def no_zero_grad(out, fault):
    Loop(out, Net()).train(clear=not fault)


@expect("unchanged_tensor", "Net_middle.weight", 0, "round its updates away")
def updates_lost_to_rounding(out, fault):
    dtype = torch.bfloat16 if fault else torch.float32
    model = Net(middle=nn.LayerNorm(64)).to(dtype)
    Loop(out, model, Adam(model.parameters(), 1e-4)).train(200, lambda step, x: x.to(dtype))


def scheduled(out, fault, schedule):
    loop = Loop(out, Net())
    scheduler = schedule(loop.optimizer)
    loop.train(80, after=lambda: [scheduler.step() for _ in range(4 if fault else 1)])


@expect("learning_rate_zero", "optimizer/learning_rate", 20)
def linear_schedule_stepped_four_times(out, fault):
    scheduled(out, fault, lambda o: lr_scheduler.LambdaLR(o, lambda n: max(0, 1 - n / 80)))


@expect("learning_rate_zero", "optimizer/learning_rate", 20, "rises again")
def cosine_schedule_stepped_four_times(out, fault):
    scheduled(out, fault, lambda o: lr_scheduler.CosineAnnealingLR(o, 80))


@expect("spike", "Net_input_0", 40, "first to grow")
def one_batch_of_scaled_inputs(out, fault):
    Loop(out, Net()).train(120, lambda step, x: x * (10 if fault and step == 40 else 1))


@expect("spike", "middle_output_0", 40, "first to grow")
def one_layer_jumps(out, fault):
    layer = Apply(at_step(40 if fault else -1, lambda x: 300 * x, lambda x: 1 * x))
    Loop(out, Net(middle=layer)).train(120)


@expect("divergence", "MSELoss_output_0", 1, "norm of the weights")
def learning_rate_100_times_too_high(out, fault):
    model = Net()
    data = ((x, 2 * x[:, :CLASSES]) for x, _ in batches())
    Loop(out, model, SGD(model.parameters(), 10 if fault else 0.1), nn.MSELoss(), data).train()


@expect("divergence", "CrossEntropyLoss_output_0", 1)
def learning_rate_so_high_that_it_saturates_units_first(out, fault):
    model = Net(nn.Tanh())
    Loop(out, model, Adam(model.parameters(), 0.5 if fault else 0.005)).train()


@expect("exploding_tensor", "activation_gradient/fc1_output_0", 0, "loss scale collapses")
def every_float16_step_overflows(out, fault):
    def steep(x):
        return x + (x.float() - x.float().detach()).mul(1e30 if fault else 0).half()

    Loop(out, Net(middle=steep)).train_scaled(torch.amp.GradScaler("cpu"))


@expect("softmax_before_loss", "Net_output_0", 0, "the loss's input")
def softmax_before_cross_entropy(out, fault):
    Loop(out, Net(last=nn.Softmax(1) if fault else None)).train()


@expect("softmax_before_loss", "Net_output_0", 0, "a sigmoid")
def sigmoid_before_a_loss_on_logits(out, fault):
    data = ((x, (x[:, :CLASSES] > 0).float()) for x, _ in batches())
    model = Net(last=torch.sigmoid if fault else None)
    Loop(out, model, criterion=nn.BCEWithLogitsLoss(), data=data).train()


@expect("wrong_mode", "", 30, "updates are made in eval mode")
def training_goes_on_in_eval_mode(out, fault):
    Loop(out, Net(middle=nn.Dropout(0.2))).train(30).evaluate(switch_back=not fault).train(30)


@expect("wrong_mode", "", 0, "evaluated in train mode", "middle")
def evaluation_runs_in_train_mode(out, fault):
    Loop(out, Net(middle=nn.Dropout(0.2))).train(30).evaluate(switch=not fault).train(30)


def biased(out, fault, act):
    model = Net(act)
    nn.init.constant_(model.fc1.bias, -10 if fault else 0)
    Loop(out, model).train()


@expect("dead_relu", "act_output_0", 0, "100% of the units")
def dead_relus(out, fault):
    biased(out, fault, nn.ReLU())


@expect("dead_relu", "fc1_output_0", 0)
def dead_relus_in_a_function(out, fault):
    biased(out, fault, nn.functional.relu)


def enlarged(out, fault, act):
    model = Net(act)
    model.fc1.weight.data *= 50 if fault else 1
    Loop(out, model).train(150)


@expect("saturated_activation", "act_output_0", 0)
def saturated_sigmoids(out, fault):
    enlarged(out, fault, nn.Sigmoid())


@expect("saturated_activation", "fc1_output_0", 0)
def saturated_tanhs_in_a_function(out, fault):
    enlarged(out, fault, torch.tanh)


@expect("vanishing_gradient", "gradient/Sequential_0.weight", 0)
def thirty_sigmoid_layers(out, fault):
    layers = [(nn.Linear(FEATURES, FEATURES), nn.Sigmoid()) for _ in range(30 if fault else 1)]
    Loop(out, nn.Sequential(*itertools.chain(*layers), nn.Linear(FEATURES, CLASSES))).train(100)


@expect("poor_weight_initialization", "fc2_output_0", 0)
def unscaled_normal_weights(out, fault):
    model = Net()
    for layer in (model.fc1, model.fc2):
        nn.init.normal_(layer.weight, std=1 if fault else (2 / layer.in_features) ** 0.5)
    Loop(out, model, Adam(model.parameters(), 3e-3)).train()


@expect("loss_not_decreasing", "MSELoss_output_0", 0)
def targets_shuffled_apart_from_their_inputs(out, fault):
    model = Net()
    data = ((x, x[:, :CLASSES].roll(int(fault), 0)) for x, _ in batches(size=16))
    Loop(out, model, Adam(model.parameters(), 1e-3), nn.MSELoss(), data).train(150)


@expect("overfit", "CrossEntropyLoss_output_0", 4)
def one_batch_learnt_by_heart(out, fault):
    model = Net()
    data = itertools.repeat(next(batches())) if fault else None
    loop = Loop(out, model, Adam(model.parameters(), 1e-2), data=data)
    for _ in range(8):
        loop.train(10).evaluate()


@expect("check_input_images", "Sequential_input_0", 0)
def pixels_left_at_0_to_255(out, fault):
    model = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(FEATURES), nn.Linear(FEATURES, CLASSES))
    scale = 255 if fault else 1
    Loop(out, model).train(alter=lambda step, x: scale * x.sigmoid().view(-1, 1, 4, 5))


@pytest.mark.parametrize(("run", "first", "words"), FAULTS)
def test_the_fault_is_the_first_finding(run, first, words, out, diagnose):
    run(out, True)
    findings = diagnose()
    assert [(f.rule, f.tensor, f.step) for f in findings[:1]] == [first], findings
    assert [word for word in words if word not in findings[0].message] == [], findings[0]
    assert findings[0].advice
    assert [finding for finding in findings[1:] if not finding.consequence] == []


@pytest.mark.parametrize(("run", "first", "words"), FAULTS)
def test_the_twin_is_clean(run, first, words, out, assert_silent):
    run(out, False)
    assert_silent()


def test_a_bad_batch_is_followed_by_the_buffer_that_it_spoilt(out, diagnose):
    bad_batch(out, True)
    assert [(f.tensor, f.step) for f in diagnose()[:2]] == [
        ("Net_input_0", 23),
        ("Net_middle.running_mean", 24),
    ]


def test_the_nan_of_a_divergence_is_folded_under_it(out, diagnose):
    learning_rate_100_times_too_high(out, True)
    growth, *others = diagnose()
    [nan] = [finding for finding in others if finding.rule == "exploding_tensor"]
    assert nan.consequence
    assert nan.step > growth.step
    assert f"led to a NaN or an infinity in {nan.tensor}" in growth.message


@pytest.mark.parametrize("bypassing_rank", [0, 2, -1])
def test_a_rank_that_bypasses_the_gradient_sync_is_named(bypassing_rank, out, torchrun):
    torchrun(3, Path(__file__).with_name("replicas.py"), out, bypassing_rank)
    found = [(f.rule, f.tensor, f.step, f.worker) for f in rules.analyze(out).findings]
    expected = ("replica_drift", "Net_fc1.weight", 8, f"worker_{bypassing_rank}")
    assert found == ([expected] if bypassing_rank >= 0 else [])
