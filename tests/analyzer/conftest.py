import numpy as np
import pytest
import torch

import tensortap.pytorch as tt


@pytest.fixture(scope="session")
def odd_names():
    """Names that mean something in a path, a spreadsheet, a page or a terminal."""
    return [
        "dense/kernel:0",
        "dense_kernel_0",
        "DENSE/kernel:0",
        "..",
        "../../escaped",
        "=1+1",
        "'=1+1",
        'a, "b" & c',
        "</script><img src=x onerror=\"document.title='run'\"><!--<script>",
        "two\nlines \x1b[31m ]]> \uffff",
        "é" * 300,
    ]


@pytest.fixture(scope="session")
def save():
    """Writes a trial with a training step for each dictionary of arrays."""

    def write(directory, steps):
        with tt.Hook(directory) as hook:
            for tensors in steps:
                with hook.step(tt.modes.TRAIN):
                    for name, values in tensors.items():
                        given = values if torch.is_tensor(values) else np.asarray(values)
                        hook.save_tensor(name, given)
        return directory

    return write


@pytest.fixture(scope="session")
def train():
    """Trains a small model, calls `meddle(step, model, batch)` first in each step, and returns
    the losses."""

    def run(directory, steps=30, meddle=lambda *_: None, **options):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        losses = []
        with tt.Hook(directory, **options) as hook:
            hook.register_module(model)
            hook.wrap_optimizer(optimizer)
            for step in range(steps):
                batch = torch.randn(32, 4)
                with torch.no_grad():
                    meddle(step, model, batch)
                optimizer.zero_grad()
                loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
                hook.record_loss(loss)
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
        return losses

    return run
