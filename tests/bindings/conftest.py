import pytest
import torch

import tensortap.pytorch as tt


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1 = torch.nn.Linear(4, 5)
        self.relu = torch.nn.ReLU(inplace=True)
        self.fc2 = torch.nn.Linear(5, 3)

    def forward(self, x):
        return self.fc2(self.relu(self.fc1(x)))


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net()


@pytest.fixture
def x():
    return torch.randn(6, 4, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def attach(out):
    """Makes a hook that saves everything whole at every step, and checks that it leaves no gap."""
    hooks = []

    def make(*things, directory=out, **options):
        options.setdefault("include_collections", ["all", "activation_gradients"])
        options.setdefault("save_config", tt.SaveConfig(save_interval=1))
        hook = tt.Hook(directory, **options)
        for thing in things:
            if isinstance(thing, torch.nn.Module):
                hook.register_module(thing)
            elif isinstance(thing, torch.optim.Optimizer):
                hook.wrap_optimizer(thing)
            else:
                hook.wrap_scaler(thing)
        hooks.append(hook)
        return hook

    yield make
    for hook in hooks:
        hook.close()
        assert [
            note.text for note in tt.create_trial(hook.out_dir).notes() if note.kind == "gap"
        ] == []


@pytest.fixture
def read():
    """Closes a hook and opens its trial, with `check(name, expected, step)` added."""

    def close_and_open(hook):
        hook.close()
        trial = tt.create_trial(hook.out_dir)

        def check(name, expected, step=0, **where):
            actual = torch.from_numpy(trial.tensor(name).value(step, **where))
            torch.testing.assert_close(
                actual, torch.as_tensor(expected).detach(), check_dtype=False
            )

        trial.check = check
        trial.unseen = "\n".join(note.text for note in trial.notes())
        return trial

    return close_and_open
