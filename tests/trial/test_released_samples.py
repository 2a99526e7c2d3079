"""The measurements and facts of each released format still feed the rules.

The trials in released_samples/ are never written again. For a new format version, run this file
with the directory to write.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest
import torch
from torch import nn

import tensortap.pytorch as tt

RELEASED = sorted(Path(__file__).with_name("released_samples").iterdir())
STEPS = 12


def write_trial(directory):
    """Of a ReLU's 16 units, 15 are dead. Each step adds 2**-10 to each weight of the last layer."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2, bias=False))
    with torch.no_grad():
        model[0].bias.fill_(-100)[0] = 100
        model[2].weight.fill_(1)
    with tt.Hook(directory) as hook:
        hook.register_module(model)
        for _ in range(STEPS):
            with hook.step(tt.modes.TRAIN):
                model.zero_grad()
                loss = model(torch.randn(64, 4)).square().mean()
                hook.record_loss(loss)
                loss.backward()
            model[2].weight.data += 2**-10
        raise RuntimeError("the data ran out")


def findings(path, *rules):
    command = ["trial-analyze", path, "--format", "json", *(f"--rule={rule}" for rule in rules)]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["findings"]


@pytest.fixture(params=RELEASED, ids=lambda path: path.name)
def path(request):
    return request.param


def test_the_share_of_dead_units_reaches_its_rule(path):
    (found,) = (each for each in findings(path, "dead_relu") if each["rule"] == "dead_relu")
    assert found["tensor"] == "1_output_0"
    assert "94%" in found["message"]


@pytest.mark.parametrize(("threshold", "fires"), [(0.00096, True), (0.00099, False)])
def test_the_size_of_an_update_reaches_its_rule(path, threshold, fires):
    rule = f"weight_update_ratio:large_threshold={threshold}"
    tensors = [each["tensor"] for each in findings(path, rule)]
    assert ("Sequential_2.weight" in tensors) == fires


def test_a_run_of_this_format_resumes_it(path, tmp_path):
    shutil.copytree(path, tmp_path / "trial")
    with tt.Hook(tmp_path / "trial", resume=True) as hook, hook.step(tt.modes.TRAIN):
        hook.record_loss(1.0)
    losses = tt.create_trial(tmp_path / "trial").tensor("loss")
    assert losses.steps(mode=tt.modes.TRAIN) == list(range(STEPS + 1))


def test_h5py_reads_measurements_and_facts():
    with h5py.File(RELEASED[-1] / "worker_0/attempt_000000/stats_000000.h5") as file:
        catalog = [json.loads(line) for line in file["catalog"][()].tobytes().splitlines()]
        facts = [json.loads(line) for line in file["facts"][()].tobytes().splitlines()]
        rows, payloads = file["measurements"][()], file["payloads"][()]
    numbers = {e["tensor"]["name"]: e["tensor"]["number"] for e in catalog if "tensor" in e}
    updates = rows[(rows["tensor"] == numbers["Sequential_2.weight"]) & (rows["kind"] == 0)]
    assert len(updates) > 1
    np.testing.assert_array_equal(payloads[updates["first"]], 2**-10)
    assert [(f["kind"], f["values"]["message"]) for f in facts] == [
        ("exception", "the data ran out")
    ]


def test_the_exception_that_ended_a_run_is_reported():
    assert any("the data ran out" in each["message"] for each in findings(RELEASED[-1]))


if __name__ == "__main__":
    write_trial(sys.argv[1])
