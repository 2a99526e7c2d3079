"""The PyTorch hook on each device. Without a GPU, the cases that need one are skipped."""

import pytest
import torch
from torch import nn

import tensortap.pytorch as tt
from tensortap import _core

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
EVERYTHING = {
    "save_config": tt.SaveConfig(save_interval=1),
    "include_collections": ["all", "health"],
}


def make(directory, device, **options):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.ReLU(True), nn.Flatten(), nn.Linear(16 * 30 * 30, 12)
    )
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    hook = tt.Hook(directory, **options)
    hook.register_module(model)
    hook.wrap_optimizer(optimizer)
    return model, optimizer, hook, torch.randn(8, 3, 32, 32, device=device)


def finish(hook):
    assert hook.close()
    trial = tt.create_trial(hook.out_dir)
    assert [note.text for note in trial.notes() if note.kind == "gap"] == []
    return trial


def train_and_copy(model, optimizer, hook, x, steps=3):
    copies = []
    for _ in range(steps):
        weight = model[3].weight.detach().clone()
        hidden = nn.functional.conv2d(x, model[0].weight, model[0].bias).detach()
        optimizer.zero_grad()
        loss = model(x).square().mean()
        hook.record_loss(loss)
        loss.backward()
        gradient = model[0].weight.grad.clone()
        optimizer.step()
        hook.save_scalar("double", 2 * loss)
        copies.append(
            {
                "Sequential_3.weight": weight,
                "0_output_0": hidden,
                "gradient/Sequential_0.weight": gradient,
                "loss": loss.detach(),
                "scalar/double": 2 * loss.detach().double()[None],
            }
        )
    return copies


def check_copies(trial, copies):
    for step, tensors in enumerate(copies):
        for name, copy in tensors.items():
            assert torch.equal(torch.from_numpy(trial.tensor(name).value(step)), copy.cpu()), name
            assert trial.tensor(name).reduction_value(step, "l2") == pytest.approx(
                copy.double().norm().item(), rel=1e-5
            )


@needs_gpu
def test_the_kernels_are_in_use():
    assert _core.gpu_available()


@each_device
def test_saved_values_equal_plain_copies(tmp_path, device):
    model, optimizer, hook, x = make(tmp_path, device, **EVERYTHING, max_buffer_bytes=4 << 20)
    copies = train_and_copy(model, optimizer, hook, x)
    check_copies(finish(hook), copies)


@needs_gpu
def test_a_side_stream_is_followed(tmp_path):
    model, optimizer, hook, x = make(tmp_path, "cuda", **EVERYTHING)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        copies = train_and_copy(model, optimizer, hook, x * 2)
    torch.cuda.synchronize()
    check_copies(finish(hook), copies)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two GPUs")
def test_a_model_may_span_devices(tmp_path):
    model = nn.ParameterList(
        torch.randn(5000, device=device) for device in ("cuda:1", "cpu", "cuda:0")
    )
    with tt.Hook(tmp_path, **EVERYTHING) as hook:
        hook.register_module(model)
        with hook.step():
            pass
    assert torch.cuda.current_device() == 0
    check_copies(
        finish(hook), [{f"ParameterList_{i}": each.detach() for i, each in enumerate(model)}]
    )


@each_device
@pytest.mark.parametrize("declared", [True, False])
def test_a_scaled_step_never_waits_for_the_device(tmp_path, device, declared):
    model, optimizer, hook, x = make(tmp_path, device, **(EVERYTHING if declared else {}))
    scaler = torch.amp.GradScaler(device, init_scale=1024)
    if declared:
        hook.wrap_scaler(scaler)

    def step():
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            loss = model(x).float().square().mean()
        hook.record_loss(loss)
        hook.save_scalar("loss", loss)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        norm = model[3].weight.grad.double().norm()
        scaler.step(optimizer)
        scaler.update()
        return norm

    for _ in range(4):  # Memory is allocated, and kernels are loaded.
        step()
    hook.flush()
    if device == "cuda":
        torch.cuda._sleep(4_000_000_000)
        asleep = torch.cuda.current_stream().record_event()
        torch.cuda.set_sync_debug_mode("error")
        try:
            norm = step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert not asleep.query()  # This also catches a wait that PyTorch cannot see.
    else:
        norm = step()
    trial = finish(hook)
    assert trial.tensor("gradient/Sequential_3.weight").reduction_value(4, "l2") == pytest.approx(
        norm.item(), rel=1e-5
    )
    assert trial.tensor("optimizer/loss_scale").value(4) == 1024


@needs_gpu
def test_a_graph_capture_is_left_alone(tmp_path):
    model, _, hook, x = make(tmp_path, "cuda", **EVERYTHING)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        expected = model(x)
        with torch.cuda.graph(graph):
            output = model(x)
    with hook.step(tt.modes.PREDICT):
        graph.replay()
    torch.testing.assert_close(output, expected)
    trial = finish(hook)
    assert any("CUDA graph" in note.text for note in trial.notes())
    assert trial.tensor("Sequential_3.weight").steps(tt.modes.PREDICT) == [0]
