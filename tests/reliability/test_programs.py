"""Damage as trial-analyze shows it, and the ways in which a Python program ends."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest

import tensortap

RELEASED = Path(__file__).parents[1] / "trial" / "released" / "format_1"
FILES = sorted(str(path.relative_to(RELEASED)) for path in RELEASED.glob("*/*/*"))


@pytest.fixture
def copy(out):
    return shutil.copytree(RELEASED, out)


def test_verify_passes_an_intact_trial_and_refuses_what_is_none(run, copy):
    assert "all 6 files are intact" in run("trial-analyze", "verify", copy).stdout
    assert "is not a trial" in run("trial-analyze", "verify", copy.parent, expect=2).stderr


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("harm", ["flip", "truncate", "delete"])
def test_verify_names_a_damaged_file_and_nothing_passes_over_it(run, analyze, copy, name, harm):
    path = copy / name
    content = bytearray(path.read_bytes())
    content[60] ^= 1
    if harm == "delete":
        path.unlink()
    else:
        path.write_bytes(content if harm == "flip" else path.read_bytes()[:100])

    (damage,) = analyze("verify", copy, expect=1)["damage"]
    assert path.name in damage["message"]
    assert path.name in run("trial-analyze", "verify", copy, expect=1).stdout
    if not path.name.startswith("values"):
        for command in ([copy], ["assert", copy, "loss:max < 9"], ["ls", copy]):
            result = run("trial-analyze", *command, expect=1)
            assert path.name in result.stdout + result.stderr


def test_a_folders_name_reaches_the_terminal_as_text(run, copy):
    (copy / "worker_1").rename(copy / "\x1b[2J")
    assert (
        "\x1b[2J" in json.loads(run("trial-analyze", "ls", copy, "--format=json").stdout)["workers"]
    )
    next(copy.glob("\x1b*/*/journal*")).write_text("x" * 100)
    for command in ([copy], ["verify", copy], ["ls", copy]):
        result = run("trial-analyze", *command, expect=1)
        assert "\\x1b[2J" in result.stdout + result.stderr
        assert "\x1b" not in result.stdout + result.stderr


PROGRAM = """
import os, signal, sys, time, torch, tensortap.pytorch as tt
signal.signal(signal.SIGINT, signal.default_int_handler)
hook = tt.Hook(sys.argv[1])
for step in range(50):
    with hook.step(tt.modes.TRAIN):
        hook.save_tensor("w", torch.full((1000,), float(step)))
"""


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("", 0),
        ("raise ValueError", 1),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(60)", -signal.SIGINT),
    ],
)
def test_a_program_that_never_closes_its_hook_loses_nothing(run, out, ending, code):
    run(sys.executable, "-c", PROGRAM + ending, out, expect=code)
    saved = tensortap.create_trial(out).tensor("w")
    assert [saved.value(step)[0] for step in saved.steps()] == list(range(50))
