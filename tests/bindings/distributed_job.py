"""Run by test_distributed.py under torchrun. Rank 0 also saves what the trials should hold."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import tensortap.pytorch as tt

root = Path(sys.argv[1])
dist.init_process_group("gloo")
rank = dist.get_rank()
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
every_step = tt.SaveConfig(save_interval=1)
expected = {}


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


def make():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 2))


def train(name, model, **options):
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    with tt.Hook(root / name, save_config=every_step, **options) as hook:
        hook.register_module(model)
        hook.wrap_optimizer(optimizer)
        for step in range(2):
            optimizer.zero_grad()
            weights = [whole(parameter) for parameter in model.parameters()]
            model(torch.full((3, 4), rank + step + 1.0)).square().sum().backward()
            gradients = [whole(parameter.grad) for parameter in model.parameters()]
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
            optimizer.step()
            expected[name, step] = weights, gradients
            with torch.no_grad():
                model(torch.ones(3, 4))
            if hasattr(model, "reshard") and name == "fsdp one":
                model.reshard()


def sharded():
    model = make()
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


state = ["weights", "biases", "gradients"]
train("ddp", nn.parallel.DistributedDataParallel(make()), include_collections=[*state, "health"])
train(
    "ddp all",
    nn.parallel.DistributedDataParallel(make(), gradient_as_bucket_view=True),
    include_collections=state,
    include_workers="all",
)
train("fsdp", sharded())
train(
    "fsdp one",
    sharded(),
    include_collections=[*state, "optimizer_variables"],
    include_workers="one",
)

grid = torch.arange(20.0).view(4, 5)
model = nn.Identity()
with tt.Hook(root / "dtensor", include_collections=["inputs"]) as hook:
    hook.register_module(model)
    placed = [distribute_tensor(grid, mesh, [placement]) for placement in (Shard(1), Replicate())]
    model([*placed, DTensor.from_local(grid, mesh, [Partial()])])

if rank == 0:
    torch.save(expected, root / "expected.pt")
dist.destroy_process_group()
