"""Trains until a NaN appears, then replays the failing step from the flight recorder."""

import argparse
from pathlib import Path

import torch
from torch import nn

import tensortap.pytorch as tt


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(8, 16)
        self.out = nn.Linear(16, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The fault: the logarithm assumes that no activation falls below -3.
        return self.out(torch.log(self.hidden(x) + 3))  # type: ignore[no-any-return]


def train(out_dir: Path) -> None:
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    criterion = nn.MSELoss()
    with tt.Hook(out_dir, flight_recorder=["inputs", "weights", "biases"]) as hook:
        hook.register_module(model)
        hook.register_loss(criterion)
        hook.wrap_optimizer(optimizer)
        for _ in range(1000):
            x = torch.randn(32, 8)
            optimizer.zero_grad()
            criterion(model(x), x[:, :1]).backward()
            optimizer.step()


def replay(recording: Path) -> None:
    trial = tt.create_trial(recording)
    step = trial.steps()[-1]

    def saved(name: str) -> torch.Tensor:
        return torch.from_numpy(trial.tensor(name).value(step))

    model = Net()
    model.load_state_dict({name: saved(f"Net_{name}") for name in model.state_dict()})
    batch = saved("Net_input_0")
    [example, *_] = model(batch).isnan().nonzero()[:, 0].tolist()
    lowest = model.hidden(batch[example]).min().item()
    print(f"Step {step} fails again: example {example} drives a hidden unit to {lowest:.2f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out-dir", type=Path, default=Path("runs/replay"))
    out_dir = parser.parse_args().out_dir
    train(out_dir)
    replay(next(out_dir.glob("flight_recorder/step_*")))
