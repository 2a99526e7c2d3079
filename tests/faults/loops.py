"""A small training loop under the default hook, with places where a test can break it."""

import torch
from torch import nn

import tensortap.pytorch as tt

FEATURES, CLASSES = 20, 5


def batches(seed=1, size=64):
    """Endless batches, labelled by a fixed linear teacher with some noise."""
    teacher = torch.randn(FEATURES, CLASSES, generator=torch.Generator().manual_seed(0))
    random = torch.Generator().manual_seed(seed)
    while True:
        x = torch.randn(size, FEATURES, generator=random)
        yield x, (x @ teacher + torch.randn(size, CLASSES, generator=random)).argmax(1)


class Apply(nn.Module):
    """A layer that runs a function."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Net(nn.Module):
    def __init__(self, act=None, middle=None, last=None):
        super().__init__()
        self.fc1 = nn.Linear(FEATURES, 64)
        self.middle = middle or (lambda x: x)
        self.act = act or nn.ReLU()
        self.fc2 = nn.Linear(64, 32)
        self.relu = nn.ReLU()
        self.fc3 = nn.Linear(32, CLASSES)
        self.last = last or (lambda x: x)

    def forward(self, x):
        return self.last(self.fc3(self.relu(self.fc2(self.act(self.middle(self.fc1(x)))))))


class Loop:
    def __init__(self, out, model, optimizer=None, criterion=None, data=None, **options):
        self.model = model
        self.optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
        self.criterion = criterion or nn.CrossEntropyLoss()
        self.data = data or batches()
        self.hook = tt.Hook(out, **options)
        self.hook.register_module(model)
        self.hook.register_loss(self.criterion)
        self.hook.wrap_optimizer(self.optimizer)
        self.step = 0

    def train(self, steps=60, alter=lambda step, x: x, after=lambda: None, clear=True):
        for _ in range(steps):
            x, y = next(self.data)
            loss = self.criterion(self.model(alter(self.step, x)), y)
            if clear:
                self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            after()
            self.step += 1
        return self

    def train_scaled(self, scaler, steps=60):
        for x, y in (next(self.data) for _ in range(steps)):
            self.optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = self.criterion(self.model(x), y)
            scaler.scale(loss).backward()
            scaler.step(self.optimizer)
            scaler.update()
        return self

    @torch.no_grad()
    def evaluate(self, switch=True, switch_back=True, steps=4):
        self.model.train(not switch)
        held_out = batches(seed=2)
        for x, y in (next(held_out) for _ in range(steps)):
            self.criterion(self.model(x), y)
        self.model.train(switch_back)
        return self
