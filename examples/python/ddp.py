"""LeNet-5 across processes. Each rank is one worker of the trial.

torchrun --standalone --nproc-per-node 2 examples/python/ddp.py
"""

import argparse
import os

import torch
import torch.distributed as dist
from digits import load_digits
from torch import nn

import tensortap.pytorch as tt


class LeNet(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(1, 6, 5, padding=2),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 16, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(400, 120),
            nn.ReLU(),
            nn.Linear(120, 84),
            nn.ReLU(),
            nn.Linear(84, 10),
        )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out-dir", default="runs/ddp")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--include-workers", choices=["one", "all"])
parser.add_argument(
    "--drift-rank", type=int, help="this rank updates with its own gradients, not the average"
)
parser.add_argument("--drift-step", type=int, default=20, help="from this step on")
options = parser.parse_args()

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
if on_gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpus else "gloo")
rank = dist.get_rank()

torch.manual_seed(rank)
images, labels = (torch.from_numpy(array).to(device) for array in load_digits()[0])
model = nn.parallel.DistributedDataParallel(LeNet().to(device))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters())

with tt.Hook(options.out_dir, include_workers=options.include_workers) as hook:
    hook.register_module(model)
    hook.register_loss(criterion)
    hook.wrap_optimizer(optimizer)

    for step in range(options.steps):
        rows = torch.randint(len(labels), (64,), device=device)
        optimizer.zero_grad()
        loss = criterion(model(images[rows, None]), labels[rows])
        drifts = rank == options.drift_rank and step >= options.drift_step
        own = (
            torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
            if drifts
            else None
        )
        loss.backward()  # Every rank must take part in the averaging.
        if own is not None:
            for parameter, gradient in zip(model.parameters(), own, strict=True):
                parameter.grad = gradient
        optimizer.step()

if rank == 0:
    print(f"loss at the last step: {loss.item():.4f}")
dist.destroy_process_group()
