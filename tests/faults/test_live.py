"""`--follow` and `--stop`, beside a run."""

import json
import subprocess
import sys
import threading
import time

import keras
import numpy as np
import pytest
import torch
from loops import Loop, Net

import tensortap.pytorch as tt
from tensortap import rules
from tensortap.keras import KerasHook


@pytest.fixture
def watch(out):
    started = []

    def start(*flags):
        command = ["trial-analyze", out, "--follow", *flags]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def nan_at_5(step, x):
    return x * torch.nan if step == 5 else x


def test_a_finding_is_printed_while_the_run_goes_on_and_nothing_stops_it(out, watch):
    follower = watch()  # Before the trial exists.
    loop = Loop(out, Net()).train(10, nan_at_5)
    assert follower.stdout.readline() == "error: exploding_tensor at TRAIN step 5 on worker_0\n"
    assert not loop.hook.should_stop()
    assert follower.poll() is None
    loop.hook.close()
    assert follower.wait(60) == 1
    assert "finished; 10 TRAIN steps" in follower.stdout.read()


def test_an_error_stops_the_loop_and_the_output_is_one_document(out, watch):
    loop = Loop(out, Net())
    follower = watch("--stop", "--format", "json")
    while not loop.hook.should_stop():
        assert loop.step < 6000
        loop.train(1, nan_at_5, after=lambda: time.sleep(0.01))
    loop.hook.close()
    assert json.loads(follower.communicate(timeout=60)[0])["findings"][0]["step"] == 5


def test_a_warning_does_not_stop_the_loop(out, watch):
    loop = Loop(out, Net(last=torch.nn.Softmax(1))).train(10)
    assert watch("--stop").stdout.readline().startswith("warning: softmax_before_loss")
    assert not loop.hook.should_stop()
    loop.hook.close()


def test_keras_stops_by_itself(out, watch):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    nans = np.full((64, 2), np.nan, np.float32)
    with KerasHook(out) as hook:
        watch("--stop")
        history = model.fit(nans, nans[:, 0], epochs=5000, callbacks=[hook], verbose=0)
    assert len(history.epoch) < 5000


def test_following_ends_when_the_run_dies(out, watch):
    script = f"""
import time, tensortap._hook as hooks
hook = hooks.BaseHook({str(out)!r})
hook.save_scalar("x", 1)
hook._engine.scope_began(hooks.Mode.TRAIN), hook._engine.scope_ended(True), hook.flush()
print(flush=True), time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        follower = watch("--rule", "stalled_training:threshold=0.2", "--rule", "exploding_tensor")
        assert follower.stdout.readline().startswith("warning: stalled_training at TRAIN step 0")
        job.kill()
    assert follower.wait(60) == 1
    assert "interrupted" in follower.stdout.read()


def test_python_follows_from_another_thread(out):
    loop = Loop(out, Net()).train(10, nan_at_5)
    seen = threading.Event()
    results = []
    follower = threading.Thread(
        target=lambda: results.append(rules.follow(out, stop=True, report=lambda _: seen.set()))
    )
    follower.start()
    assert seen.wait(60)
    assert loop.hook.should_stop()
    loop.hook.close()
    follower.join()
    assert results[0].findings[0].tensor == "Net_input_0"
    assert tt.create_trial(out).state == "finished"
