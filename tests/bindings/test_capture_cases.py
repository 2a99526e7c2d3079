"""Models and tensors that break capture tools."""

import copy
import dataclasses
import gc
import io
import os
import pickle
import sys
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensortap.pytorch as tt
from tensortap.exceptions import TensorUnavailableForStep

TRAIN, EVAL = tt.modes.TRAIN, tt.modes.EVAL


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


def train(model, optimizer, x, steps=1):
    for _ in range(steps):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()


def test_training_is_bit_identical(attach, x):
    def results(hooked):
        torch.manual_seed(3)
        model = nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(True), nn.Dropout(), nn.Linear(8, 2)
        )
        optimizer = torch.optim.Adam(model.parameters())
        if hooked:
            attach(model, optimizer)
        train(model, optimizer, x, 5)
        return [*model.state_dict().values(), torch.get_rng_state()]

    assert all(map(torch.equal, results(False), results(True)))


def test_frozen_parameters_have_gradients_once_unfrozen(attach, read, net, x):
    optimizer = sgd(net)
    hook = attach(net, optimizer)
    for trainable in (False, True):
        net.fc1.requires_grad_(trainable)
        train(net, optimizer, x)
    trial = read(hook)
    assert trial.tensor("Net_fc1.weight").steps() == [0, 1]
    assert trial.tensor("gradient/Net_fc1.weight").steps() == [1]


def test_tied_weights_have_one_gradient_and_a_module_called_twice_two_outputs(attach, read, x):
    first, second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
    second.weight = first.weight
    model = nn.Sequential(first, second, first)
    hook = attach(model)
    model(x).sum().backward()
    trial = read(hook)
    assert trial.tensor_names(collection="gradients") == ["gradient/Sequential_0.weight"]
    trial.check("gradient/Sequential_0.weight", first.weight.grad)
    trial.check("0_output_0", first(x))
    trial.check("0_output_1", model(x))


def test_every_tensor_leaf_of_inputs_and_outputs_is_named(attach, read, x):
    @dataclasses.dataclass
    class Result:
        label: str
        values: tuple

    class Odd(nn.Module):
        def forward(self, first, *, mask, note):
            return {"none": None, "result": Result(note, (first + 1, [mask * 2]))}

    model = Odd()
    hook = attach(model)
    model(x, mask=x > 0, note="text")
    trial = read(hook)
    assert trial.tensor_names() == ["Odd_input_0", "Odd_input_1", "Odd_output_0", "Odd_output_1"]
    trial.check("Odd_input_1", x > 0)
    trial.check("Odd_output_1", (x > 0) * 2)


@pytest.mark.parametrize("shape", [(6, 4), (2, 3, 4)])
def test_values_and_gradients_are_those_before_an_in_place_change(attach, read, net, shape):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, x):
            y = self.net(x)
            y += 1
            y *= 3
            return y

    model, x = Residual(), torch.randn(shape)
    hook = attach(model)
    model(x).sum().backward()
    trial = read(hook)
    hidden = net.fc1(x)
    trial.check("net.fc1_output_0", hidden)
    trial.check("net.relu_input_0", hidden)
    trial.check("net.fc2_output_0", net(x))
    trial.check("activation_gradient/net.fc2_output_0", torch.full((*shape[:-1], 3), 3))
    trial.check("activation_gradient/net.fc1_output_0", 3 * net.fc2.weight.sum(0) * (hidden > 0))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("whole_model", [False, True])
def test_recomputation_adds_no_records_and_no_steps(attach, read, net, x, reentrant, whole_model):
    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, x):
            return checkpoint(self.net, x, use_reentrant=reentrant)

    model = Checkpointed()
    optimizer = sgd(net)
    hook = attach(net if whole_model else model, optimizer)
    train(model, optimizer, x.requires_grad_(), 2)
    trial = read(hook)
    assert trial.steps() == trial.steps(TRAIN) == [0, 1]
    assert {
        sample.parts for name in trial.tensor_names() for sample in trial.tensor(name).samples()
    } == {1}
    trial.check(*trial.tensor_names(regex="^gradient/.*fc1.weight"), net.fc1.weight.grad, 1)


def test_a_hooked_model_pickles_copies_and_scripts_as_if_it_were_not(attach, read, run, tmp_path):
    model = nn.ModuleDict(
        {"rnn": nn.LSTM(4, 4), "stack": nn.Sequential(nn.Linear(4, 4), nn.Tanh())}
    )
    keys = list(model.state_dict())
    scaler = torch.amp.GradScaler("cpu")
    hook = attach(model.rnn, model.stack, scaler)
    x = torch.randn(2, 3, 4)
    model.stack(x)

    torch.save((model, scaler), tmp_path / "model.pt")
    assert b"tensortap" not in pickle.dumps((model, scaler))
    for twin in (copy.deepcopy(model), torch.load(tmp_path / "model.pt", weights_only=False)[0]):
        twin.stack(twin.rnn(x)[0])
    replica = model.stack[0]._replicate_for_data_parallel()
    replica.weight, replica.bias = torch.zeros(4, 4), torch.zeros(4)
    assert not replica(x).any()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scripted, traced = (
            torch.jit.script(model.stack),
            torch.jit.trace(model.stack, x, check_trace=False),
        )
        torch.jit.save(scripted, io.BytesIO())
    assert list(model.state_dict()) == keys
    assert read(hook).steps() == [0]
    assert torch.equal(scripted(x), model.stack(x))
    assert torch.equal(traced(x), model.stack(x))
    assert "_compiled_call_impl" not in vars(model.stack[0])


@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("order", ["hook first", "compile first", "in place"])
@pytest.mark.parametrize("sequential", [False, True])
def test_compiling_keeps_the_graphs_and_the_parameters_gradients_and_losses(
    attach, read, net, x, fullgraph, order, sequential
):
    original = nn.Sequential(net.fc1, nn.ReLU(), net.fc2) if sequential else net

    def run(hooked):
        torch.compiler.reset()
        graphs, hook = [], None
        options = {
            "backend": lambda graph, _: graphs.append(graph) or graph,
            "fullgraph": fullgraph,
        }
        model, criterion = copy.deepcopy(original), nn.MSELoss()
        optimizer = sgd(model)
        if order == "compile first":
            model = torch.compile(model, **options)
        if hooked:
            hook = attach(model, optimizer, criterion, save_config=tt.SaveConfig(save_interval=2))
        if order == "hook first":
            model = torch.compile(model, **options)
        if order == "in place":
            model.compile(**options)
        for _ in range(5):
            optimizer.zero_grad()
            loss = criterion(model(x), torch.ones(6, 3))
            loss.backward()
            first = next(model.parameters())
            expected = first.detach().clone(), first.grad.clone(), loss
            nn.utils.clip_grad_value_(model.parameters(), 1e-3)
            optimizer.step()
        return len(graphs), hook, expected

    if sequential and order == "in place" and fullgraph:
        pytest.skip("PyTorch itself finds no frame to compile")
    graphs, hook, expected = run(True)
    trial = read(hook)
    assert graphs == run(False)[0]
    assert trial.steps(TRAIN) == [0, 2, 4]
    weight = "Sequential_0.weight" if sequential else "Net_fc1.weight"
    for name, value in zip(
        (weight, f"gradient/{weight}", "MSELoss_output_0"), expected, strict=True
    ):
        trial.check(name, value, 4)
    assert graphs == 0 or "compiled" in trial.unseen


def test_a_graph_break_adds_no_graphs(attach, read, x):
    class Breaks(nn.Linear):
        def forward(self, x):
            y = super().forward(x).sin()
            torch._dynamo.graph_break()
            return y.cos()

    def count(hooked):
        torch.compiler.reset()
        graphs = []
        model = nn.Sequential(Breaks(4, 4), nn.Linear(4, 4), Breaks(4, 2))
        optimizer = sgd(model)
        if hooked:
            attach(model, optimizer)
        train(
            torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph),
            optimizer,
            x,
            3,
        )
        return len(graphs)

    assert count(True) == count(False)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_gives_real_dtypes_unscaled_gradients_and_its_skips(
    attach, read, net, x, fused, wrapped
):
    optimizer = torch.optim.Adam(net.parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=256)
    hook = attach(net, optimizer, *[scaler] * wrapped)
    for factor in (1e6, 1):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = net(x).float().mean() * factor
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        expected = net.fc1.weight.grad.clone()
        nn.utils.clip_grad_norm_(net.parameters(), 1e-3)
        scaler.step(optimizer)
        scaler.update()
    trial = read(hook)
    assert trial.tensor("fc1_output_0").value(1).dtype == np.float16
    trial.check("gradient/Net_fc1.weight", expected, 1)
    assert trial.tensor("optimizer/loss_scale").series()[1].tolist() == [256, 128]
    assert [trial.step(step).update_skipped for step in trial.steps()] == [True, False]


def test_a_scaler_is_told_apart_from_the_share_of_a_micro_batch(attach, read, net, x):
    optimizer, scaler = sgd(net), torch.amp.GradScaler("cpu")
    hook = attach(net, optimizer)
    for part in x.split(3):
        loss = net(part).mean()
        hook.record_loss(loss)
        scaler.scale(loss / 2).backward()
    scaler.step(optimizer)
    read(hook).check("gradient/Net_fc1.weight", net.fc1.weight.grad)


def test_a_scale_that_is_only_guessed_stands_beside_the_raw_gradients(attach, read, net, x):
    hook = attach(net)
    loss = net(x).mean()
    hook.record_loss(loss)
    (loss * 4096).backward()
    trial = read(hook)
    trial.check("gradient/Net_fc1.weight", net.fc1.weight.grad)
    trial.check("optimizer/guessed_loss_scale", 4096)
    assert [(fact.kind, fact.values) for fact in trial.facts()] == [
        ("guessed_loss_scale", {"scale": 4096})
    ]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_the_transformers_fast_path_is_kept_and_its_layers_are_listed(attach, read):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 5, 8), torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=padding)
        hook = attach(model)
        assert torch.equal(model(x, src_key_padding_mask=padding), expected)
    trial = read(hook)
    trial.check("layers.1_output_0", expected[1, :3], part=1)
    assert "layers.0.linear1" in trial.unseen


def test_accumulation_is_one_step_with_the_total_before_clipping(attach, read, net, x):
    optimizer = sgd(net)
    hook = attach(net, optimizer)
    weight = net.fc1.weight.detach().clone()
    for batch in x.split(3):
        net(batch).sum().backward()
    total = net.fc1.weight.grad.clone()
    nn.utils.clip_grad_norm_(net.parameters(), 1e-3)
    optimizer.step()
    trial = read(hook)
    assert trial.steps() == [0]
    trial.check("Net_fc1.weight", weight)
    trial.check("gradient/Net_fc1.weight", total)
    trial.check("Net_input_0", x.view(2, 3, 4))
    trial.check("Net_input_0", x[3:], part=1)


def test_a_closures_first_evaluation_is_the_one_recorded(attach, read, net, x):
    optimizer = torch.optim.LBFGS(net.parameters())
    hook = attach(net, optimizer)
    seen = []

    def closure():
        optimizer.zero_grad()
        loss = net(x).square().sum()
        hook.record_loss(loss)
        loss.backward()
        seen.append((loss, net.fc1.weight.grad.clone()))
        return loss

    optimizer.step(closure)
    trial = read(hook)
    assert len(seen) > 1
    assert trial.steps() == [0]
    trial.check("loss", seen[0][0])
    trial.check("gradient/Net_fc1.weight", seen[0][1])
    trial.check("Net_input_0", x)


def test_a_gan_has_distinct_names_and_each_update_its_own_gradients(attach, read, x, tmp_path):
    generator, critic = nn.Sequential(nn.Linear(4, 4)), nn.Sequential(nn.Linear(4, 1))
    generating, criticizing = sgd(generator), sgd(critic)
    hook = attach(generator, critic, generating, criticizing)
    other = attach(critic, directory=tmp_path / "other")
    fake = generator(x)
    critic(fake.detach()).sum().backward()
    criticizing.step()
    critic(fake).sum().backward()
    generating.step()
    trial = read(hook)
    assert trial.tensor_names(step=0, regex="^gradient.*weight") == [
        "gradient/Sequential2_0.weight"
    ]
    assert trial.tensor_names(step=1, regex="^gradient.*weight") == ["gradient/Sequential_0.weight"]
    trial.check("gradient/Sequential2_0.weight", fake.sum(0, keepdim=True))
    assert {"0_output_0", "Sequential2_0_output_0"} <= set(trial.tensor_names())
    assert read(other).tensor("0_output_0").steps() == [0, 1]


def test_two_optimizers_after_one_backward_both_get_unclipped_gradients(attach, read, net, x):
    first, second = sgd(net.fc1), sgd(net.fc2)
    hook = attach(net, first, second)
    net(x).sum().backward()
    expected = net.fc2.weight.grad.clone()
    nn.utils.clip_grad_value_(net.parameters(), 1e-3)
    first.step()
    second.step()
    trial = read(hook)
    assert trial.tensor("gradient/Net_fc1.weight").steps() == [0]
    assert trial.tensor("gradient/Net_fc2.weight").steps() == [0]
    trial.check("gradient/Net_fc2.weight", expected)
    assert trial.unseen == ""


def test_odd_tensors_give_their_logical_values(attach, read):
    dense, waves = torch.randn(2, 3, 4, 5), torch.randn(6, dtype=torch.complex64)
    tensors = [
        dense.transpose(1, 3),
        dense[0, 0, 0].expand(3, 5),
        dense.contiguous(memory_format=torch.channels_last),
        waves.conj(),
        waves.conj().imag,
        torch.empty(0, 2),
        torch.tensor(2.5),
        dense.relu().to_sparse(),
        dense.to(torch.bfloat16),
        dense.to(torch.float8_e4m3fn),
        dense.to(torch.float8_e5m2),
    ]
    model = nn.Identity()
    hook = attach(model)
    model([*tensors, torch.empty(3, device="meta")])
    trial = read(hook)
    for index, tensor in enumerate(tensors):
        expected = tensor.to_dense().resolve_conj().resolve_neg()
        expected = expected if expected.is_complex() else expected.float()
        np.testing.assert_array_equal(
            trial.tensor(f"Identity_input_{index}").value(0), expected.numpy(), strict=True
        )
    assert f"Identity_input_{len(tensors)}" in trial.unseen


def test_huge_and_sparse_tensors_give_statistics_without_being_made_dense(attach, read):
    model = nn.Identity()
    hook = attach(model, include_collections=["inputs"], reduction_config=tt.ReductionConfig())
    sparse = torch.sparse_coo_tensor(
        [[1, 1], [2, 2]], [1.0, 2.0], (10**6, 10**6), check_invariants=True
    )
    model((torch.full((2**16,), 0.5).expand(2**15 + 1, -1), sparse))
    trial = read(hook)
    assert trial.tensor("Identity_input_0").reduction_value(0, "sum") == 2**30 + 2**15
    assert trial.tensor("Identity_input_1").reduction_value(0, "mean") == 3e-12
    with pytest.raises(TensorUnavailableForStep):
        trial.tensor("Identity_input_1").value(0)


def test_lazy_converted_and_replaced_modules_and_varying_shapes_are_followed(attach, read):
    model = nn.Sequential(nn.LazyLinear(3), nn.Linear(3, 2))
    hook = attach(model)
    model(torch.ones(2, 5)).sum().backward()
    first = model[0].weight.detach().clone()
    model.double()
    model[1] = nn.Linear(3, 7).double()
    output = model(torch.ones(4, 5).double())
    trial = read(hook)
    trial.check("Sequential_0.weight", first)
    assert trial.tensor("gradient/Sequential_0.weight").shape(0) == (3, 5)
    assert trial.tensor("Sequential_0.weight").value(1).dtype == np.float64
    trial.check("1_output_0", output, 1)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_children_neither_hang_nor_write_nor_close(attach, read, net, x):
    optimizer = sgd(net)
    hook = attach(net, optimizer)
    for batch in torch.utils.data.DataLoader(
        x, batch_size=3, num_workers=1, multiprocessing_context="fork"
    ):
        train(net, optimizer, batch)
        child = os.fork()
        if child == 0:
            train(net, optimizer, batch * 0)
            hook.save_scalar("child", 1)
            os._exit(0 if hook.close() else 1)
        assert os.waitpid(child, 0)[1] == 0
    assert tt.create_trial(hook.out_dir).state == "running"
    trial = read(hook)
    assert trial.steps() == [0, 1]
    assert not trial.has_tensor("scalar/child")
    trial.check("Net_input_0", x[3:], 1)


def test_any_name_reads_back_and_stays_text(attach, read, run, analyze, x):
    name = 'a/../b, "c" <script>é層\x1b[2J'
    model = nn.Sequential()
    model.add_module(name.replace(".", ":"), nn.Tanh())
    hook = attach(model)
    model(x)
    hook.save_tensor(name, x)
    trial = read(hook)
    trial.check(name, x)
    trial.check(name.replace(".", ":") + "_output_0", x.tanh())
    assert name in [entry["name"] for entry in analyze("ls", hook.out_dir)["tensors"]]
    assert "\x1b" not in run("trial-analyze", "ls", hook.out_dir).stdout


@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph")
def test_no_graph_or_tensor_is_kept_alive(attach, net, x):
    optimizer = sgd(net)
    hook = attach(net, optimizer)

    def step():
        output = net(x)
        loss = output.square().sum()
        hook.record_loss(loss)
        loss.backward(create_graph=True)
        alive = [weakref.ref(tensor) for tensor in (output, loss, net.fc1.weight.grad)]
        optimizer.step()
        optimizer.zero_grad()
        return alive

    gc.disable()
    try:
        assert [reference() for reference in step()] == [None] * 3
        for _ in range(50):
            step()
        blocks = sys.getallocatedblocks()
        for _ in range(500):
            step()
        gc.collect()
        assert sys.getallocatedblocks() - blocks < 250
    finally:
        gc.enable()


@pytest.mark.parametrize("ending", ["raise KeyboardInterrupt", "model(torch.ones(1, 9))"])
def test_an_uncaught_exception_saves_the_step_as_incomplete(run, out, ending):
    script = f"""
import torch, tensortap.pytorch as tt
model = torch.nn.Linear(2, 1)
hook = tt.Hook({str(out)!r})
hook.register_module(model)
optimizer = hook.wrap_optimizer(torch.optim.SGD(model.parameters(), 0.1))
model(torch.ones(1, 2)).sum().backward()
optimizer.step()
model(torch.ones(1, 2))
{ending}
"""
    run(sys.executable, "-c", script, expect=-2 if "Interrupt" in ending else 1)
    trial = tt.create_trial(out)
    assert (trial.state, trial.steps()) == ("finished", [0])
    assert trial.tensor("Linear_output_0").steps(show_incomplete_steps=True) == [0, 1]


def test_a_functional_transform_is_listed_and_is_no_gap(attach, read, net, x):
    hook = attach(net)
    torch.func.vmap(net)(x)
    assert "fc1_output_0" in read(hook).unseen
