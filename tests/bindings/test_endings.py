"""However a program ends, the trial keeps its finished steps and says what happened."""

import signal
import subprocess
import sys
import textwrap
import time

import pytest

import tensortap as tt

PRELUDE = """
import multiprocessing, os, signal, sys, time
import torch, tensortap.pytorch as tt
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
def train(steps, at_loss=lambda step, loss: None, data=lambda step: torch.randn(8, 4)):
    global hook
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Linear(3, 1))
    hook = tt.Hook(sys.argv[1])
    hook.register_module(model)
    optimizer = hook.wrap_optimizer(torch.optim.SGD(model.parameters(), 0.01))
    for step in range(steps):
        loss = model(data(step)).square().mean()
        hook.record_loss(loss)
        at_loss(step, loss)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""


@pytest.fixture
def command(tmp_path, out):
    def write(body):
        (tmp_path / "job.py").write_text(PRELUDE + textwrap.dedent(body))
        return [sys.executable, tmp_path / "job.py", out]

    return write


def first_finding(analyze, out):
    return analyze(out, expect=1)["findings"][0]


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_an_exception_is_an_error_with_its_layer_and_the_users_line(
    command, run, analyze, out, start
):
    body = f"""
        def main():
            train(9, data=lambda step: torch.randn(8, 4 + (step == 5)))
        if __name__ == "__main__":
            if not {start!r}:
                main()
            child = multiprocessing.get_context({start!r}).Process(target=main)
            child.start(), child.join(), sys.exit(child.exitcode)
    """
    run(*command(body), expect=1)
    trial = tt.create_trial(out)
    (fact,) = trial.facts()
    assert (trial.state, trial.steps()) == ("finished", [0, 1, 2, 3, 4])
    assert (fact.kind, fact.step, fact.subject) == ("exception", 5, "0")
    assert (fact.values["type"], fact.values["input_shapes"]) == ("RuntimeError", "[8, 5]")
    assert fact.location.endswith("job.py:12")
    assert fact.source_line == "loss = model(data(step)).square().mean()"
    finding = first_finding(analyze, out)
    assert (finding["severity"], finding["step"]) == ("error", 5)
    assert "shapes cannot be multiplied" in finding["message"]


@pytest.mark.parametrize(
    ("ending", "status"), [("sys.exit(0)", 0), ("os.kill(os.getpid(), signal.SIGINT)", -2)]
)
def test_ctrl_c_and_a_clean_exit_are_no_error(command, run, analyze, out, ending, status):
    run(*command(f"train(9, lambda step, loss: step == 5 and {ending})"), expect=status)
    assert tt.create_trial(out).steps()[:5] == [0, 1, 2, 3, 4]
    assert analyze(out)["findings"] == []


def test_the_first_nan_loss_is_on_disk_when_the_program_sees_it(command, run, analyze, out):
    body = """
        train(99, lambda step, loss: loss.isnan() and os.kill(os.getpid(), signal.SIGKILL),
              lambda step: torch.full((8, 4), float("nan") if step == 50 else 1.0))
    """
    run(*command(body), expect=-signal.SIGKILL)
    finding = first_finding(analyze, out)
    assert (finding["rule"], finding["step"]) == ("exploding_tensor", 50)
    assert len(tt.create_trial(out).steps()) == 50


def test_a_step_that_hangs_is_saved_as_far_as_it_has_got(command, out):
    body = "train(9, lambda step, loss: step == 3 and (print(flush=True), time.sleep(600)))"
    with subprocess.Popen(command(body), stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            trial, deadline = tt.create_trial(out), time.monotonic() + 60
            while 3 not in trial.steps(show_incomplete_steps=True) and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            job.kill()
    trial = tt.create_trial(out)
    assert trial.steps() == [0, 1, 2]
    assert trial.tensor("loss").steps(show_incomplete_steps=True) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("before", "status", "state"),
    [
        ("", -signal.SIGTERM, "interrupted"),
        ("signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))", 7, "finished"),
    ],
)
def test_sigterm_loses_no_step_and_the_program_keeps_its_handler_and_status(
    command, run, out, before, status, state
):
    body = f"""
        {before}
        train(200)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
    """
    run(*command(body), expect=status)
    trial = tt.create_trial(out)
    assert (trial.state, len(trial.steps())) == (state, 200)


def test_a_killed_run_is_a_warning(command, run, analyze, out):
    run(*command("train(9); hook.flush(); os.kill(os.getpid(), 9)"), expect=-signal.SIGKILL)
    assert first_finding(analyze, out)["severity"] == "warning"
