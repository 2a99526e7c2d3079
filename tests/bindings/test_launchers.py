"""The rank is settled at the first step, whichever launcher starts or restarts the job."""

import os
import subprocess
import sys

import pytest
import torch

import tensortap.pytorch as tt
from tensortap.exceptions import Error

TRAIN = tt.modes.TRAIN


def train(hook, net, steps):
    hook.register_module(net)
    optimizer = hook.wrap_optimizer(torch.optim.SGD(net.parameters(), 0.01))
    for _ in range(steps):
        optimizer.zero_grad()
        net(torch.ones(2, 4)).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize("strategy", ["ddp", "ddp_notebook"])
def test_lightning_may_start_its_ranks_after_the_hook_is_made(run, out, tmp_path, strategy):
    (tmp_path / "job.py").write_text(f"""
import lightning, torch, tensortap.pytorch as tt
class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.criterion = torch.nn.Linear(4, 1), torch.nn.L1Loss()
    def training_step(self, x):
        return self.criterion(self.net(x), x[:, :1])
    def configure_optimizers(self):
        return hook.wrap_optimizer(torch.optim.SGD(self.parameters(), 0.01))
task = Task()
with tt.Hook({str(out)!r}) as hook:
    hook.register_module(task.net)
    hook.register_loss(task.criterion)
    lightning.Trainer(
        max_epochs=1, accelerator="cpu", devices=2, strategy={strategy!r}, barebones=True
    ).fit(task, torch.utils.data.DataLoader(torch.randn(40, 4), batch_size=4))
""")
    local = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    run(sys.executable, tmp_path / "job.py", env=os.environ | local, cwd=tmp_path, timeout=300)
    trial = tt.create_trial(out)
    assert (trial.state, trial.steps(TRAIN)) == ("finished", [*range(5)])
    assert trial.tensor("L1Loss_output_0").workers(4) == ["worker_0", "worker_1"]


def test_a_rank_that_is_set_after_the_hook_is_made_counts(out, net, monkeypatch):
    with tt.Hook(out) as hook:
        monkeypatch.setenv("RANK", "1")
        monkeypatch.setenv("WORLD_SIZE", "2")
        train(hook, net, 1)
    assert [folder.name for folder in out.iterdir()] == ["worker_1"]


@pytest.mark.parametrize("count", ["TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"])
def test_a_launchers_restart_resumes_by_itself(out, net, monkeypatch, count):
    for restarts in "0", "1":
        monkeypatch.setenv(count, restarts)
        with tt.Hook(out) as hook:
            train(hook, net, 2)
    assert tt.create_trial(out).steps(TRAIN) == [0, 1, 2, 3]
    monkeypatch.setenv(count, "0")
    with pytest.raises(Error, match="resume"):
        tt.Hook(out)


def test_a_lone_task_under_slurm_saves_all_that_it_was_asked_to(out, net, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "2")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "3")
    with tt.Hook(out, include_collections=["weights"]) as hook:
        train(hook, net, 1)
    assert tt.create_trial(out).tensor("Net_fc1.weight").value(0).shape == (5, 4)


def test_a_retry_or_an_extra_pass_on_one_rank_shifts_no_training_step(out, net, x, monkeypatch):
    start = {name: value.clone() for name, value in net.state_dict().items()}
    for rank in 0, 1:
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "2")
        net.load_state_dict(start)
        with tt.Hook(out) as hook:
            hook.register_module(net)
            optimizer = hook.wrap_optimizer(torch.optim.SGD(net.parameters(), 0.01))
            for step in range(6):
                if (rank, step) == (1, 1):
                    with pytest.raises(RuntimeError):
                        net(x[:, :2])
                if (rank, step) == (1, 2):
                    net.eval()(x)
                    net.train()
                if (rank, step) == (1, 3):
                    net(x + 1)
                optimizer.zero_grad()
                net(x).square().mean().backward()
                optimizer.step()
    weight = tt.create_trial(out).tensor("Net_fc1.weight")
    first, second = (weight.series("l2", TRAIN, f"worker_{rank}") for rank in (0, 1))
    assert first[0].tolist() == second[0].tolist() == [*range(6)]
    assert first[1].tolist() == second[1].tolist()


def test_another_process_can_open_the_trial_before_the_first_step(run, out, net):
    script = f"""
import tensortap
trial = tensortap.create_trial({str(out)!r})
print(trial.state, trial.steps(), trial.tensor_names(), flush=True)
trial.wait_for_steps([1])
"""
    with (
        tt.Hook(out) as hook,
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as reader,
    ):
        try:
            assert reader.stdout.readline() == b"running [] []\n"
            assert "running" in run("trial-analyze", "ls", out).stdout
            run("trial-analyze", out, expect=2)
        finally:
            train(hook, net, 2)
            hook.close()
    assert reader.returncode == 0
