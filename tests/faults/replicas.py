"""A data-parallel job in which one rank keeps its own gradients from step 7 on."""

import itertools
import sys

import torch
import torch.distributed as dist
from loops import Loop, Net, batches

out, bypassing_rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(Net())
steps = itertools.count()


def average(state, bucket):
    own = bucket.buffer().clone()
    dist.all_reduce(bucket.buffer())
    bypasses = next(steps) >= 7 and dist.get_rank() == bypassing_rank
    done = torch.futures.Future()
    done.set_result(own if bypasses else bucket.buffer() / dist.get_world_size())
    return done


model.register_comm_hook(None, average)
Loop(out, model, data=batches(seed=dist.get_rank())).train(40).hook.close()
dist.destroy_process_group()
