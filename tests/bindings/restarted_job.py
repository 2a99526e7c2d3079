"""Run by test_distributed.py under torchrun: trains with FSDP2 from one step to another.

With `--crash`, the first attempt goes bad at step 6 and dies, and the launcher's restart goes back
to step 4.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import tensortap.pytorch as tt

directory, first, end = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
# The launcher's store still has the last attempt's addresses, so each attempt takes its own keys.
store, rank, size = next(dist.rendezvous("env://"))
dist.init_process_group(
    "gloo", store=dist.PrefixStore(str(attempt), store), rank=rank, world_size=size
)
crashes = "--crash" in sys.argv and attempt == 0

torch.manual_seed(0)
model = fully_shard(torch.nn.Linear(4, 7), mesh=init_device_mesh("cpu", (size,)))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
with tt.Hook(directory, resume=first > 0) as hook:
    hook.register_module(model)
    hook.wrap_optimizer(optimizer)
    first = 4 if attempt else first
    hook.set_step(first)
    for step in range(first, end):
        loss = model(torch.full((2, 4), torch.nan if crashes and step == 6 else 1.0)).square().sum()
        hook.record_loss(loss)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if crashes and step == 7 and rank == 1:
            os._exit(1)
dist.destroy_process_group()
