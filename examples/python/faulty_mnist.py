"""A run that goes wrong, and its report: the learning rate warms up to far too high a peak."""

import argparse
from collections import OrderedDict

import torch
from digits import load_digits
from torch import nn

import tensortap.pytorch as tt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out-dir", default="runs/faulty_mnist")
parser.add_argument("--report", default="runs/faulty_mnist.html")
options = parser.parse_args()

torch.manual_seed(0)
images, labels = (torch.from_numpy(array) for array in load_digits()[0])
model = nn.Sequential(
    OrderedDict(
        fc1=nn.Linear(784, 128),
        relu1=nn.ReLU(),
        fc2=nn.Linear(128, 64),
        relu2=nn.ReLU(),
        fc3=nn.Linear(64, 10),
    )
)
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=1.5, momentum=0.9)
schedule = torch.optim.lr_scheduler.LambdaLR(
    optimizer, lambda step: min(0.02 + (step / 500) ** 4, 1)
)

with tt.Hook(options.out_dir) as hook:
    hook.register_module(model)
    hook.register_loss(criterion)
    hook.wrap_optimizer(optimizer)
    for _ in range(600):
        rows = torch.randint(len(labels), (64,))
        optimizer.zero_grad()
        criterion(model(images[rows].flatten(1)), labels[rows]).backward()
        optimizer.step()
        schedule.step()

tt.create_trial(options.out_dir).report(options.report)
