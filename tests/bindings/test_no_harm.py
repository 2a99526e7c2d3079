"""The hook takes nothing from the program, from the next run, or from the people in its data."""

import gc
import io
import sys
import weakref

import pytest
import torch
from torch import nn

import tensortap.pytorch as tt


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.Linear])
def test_a_checkpoint_loads_with_the_globals_that_an_unhooked_one_needs(attach, kind):
    model, file = kind(2, 2), io.BytesIO()
    attach(model)
    model(torch.ones(1, 2))[0].sum().backward()
    torch.save(model, file)
    file.seek(0)
    with torch.serialization.safe_globals([kind, set]):
        assert type(torch.load(file, weights_only=True)) is kind


def test_calls_before_an_update_keep_no_graph(attach, net):
    attach(net, torch.optim.SGD(net.parameters(), 0.1), include_collections=["health"])
    x = torch.ones(3, 4)
    net(x)
    saved_for_backward = weakref.ref(x)
    del x
    gc.collect()
    assert saved_for_backward() is None


def test_a_long_step_takes_bounded_memory(run, out):
    script = f"""
import resource, torch, tensortap.pytorch as tt
model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(8)))
with tt.Hook({str(out)!r}) as hook, torch.no_grad(), hook.step(tt.modes.TRAIN):
    hook.register_module(model)
    for calls in 2_000, 20_000:
        for _ in range(calls):
            model(torch.ones(1, 2))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    early, late = map(int, run(sys.executable, "-c", script).stdout.split())
    assert late - early < 10_000  # KiB. A record for each call would take 40,000.
    assert tt.create_trial(out).tensor("7_output_0").reduction_value(0, "nan_count") == 0


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("evaluating", [True, False])
def test_generated_tokens_leave_only_shapes_and_counts(out, read, cached, evaluating):
    model = nn.Sequential(nn.Embedding(256, 8), nn.Linear(8, 256))
    hook = tt.Hook(out)
    hook.register_module(model)
    optimizer = hook.wrap_optimizer(torch.optim.SGD(model.parameters(), 0.1))
    text = torch.tensor([[10, 20, 30, 40, 50, 60]])
    model(torch.zeros(4, 16, dtype=torch.long)).sum().backward()
    optimizer.step()
    model.train(not evaluating)
    model[0].weight.data[60] = torch.nan
    with torch.no_grad():
        for end in range(3, 7):
            model(text[:, end - 1 if cached else 0 : end])
    trial = read(hook)
    last = trial.steps()[-1]
    assert trial.tensor("0_output_0").reduction_value(last, "nan_count") == 8
    tokens = trial.tensor("Sequential_input_0").series("max")[1].tolist()
    assert not {40, 50, 60} & set(tokens)
    rows = model[0].weight[[40, 50]].amax(1).tolist()
    assert not set(rows) & set(trial.tensor("0_output_0").series("max")[1].tolist()[2:])


@pytest.mark.parametrize("shared", ["criterion", "model"])
def test_a_run_that_was_not_closed_takes_nothing_from_the_next(attach, read, tmp_path, shared):
    model, criterion, hooks = nn.Linear(4, 1), nn.MSELoss(), []
    for name in "ab":
        model = model if shared == "model" else nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        hooks.append(attach(model, criterion, optimizer, directory=tmp_path / name))
        for _ in range(3):
            criterion(model(torch.ones(2, 4)), torch.zeros(2, 1)).backward()
            optimizer.step()
    first, second = map(read, hooks)
    assert first.steps(show_incomplete_steps=True) == second.steps() == [0, 1, 2]
    assert first.tensor_names() == second.tensor_names()


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with tt.Hook("~/run") as hook:
        hook.save_scalar("x", 1)
    assert hook.out_dir == str(tmp_path / "run")
    assert tt.create_trial("~/run").tensor_names() == ["scalar/x"]
