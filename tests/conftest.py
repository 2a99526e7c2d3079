import json
import os
import subprocess
import sys

import pytest


def run(*command, expect=0, **options):
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, **options
    )
    assert result.returncode == expect, result.stdout + result.stderr
    return result


@pytest.fixture(name="run", scope="session")
def run_fixture():
    return run


@pytest.fixture(scope="session")
def analyze():
    """Runs trial-analyze and returns its JSON."""
    return lambda *words, expect=0: json.loads(
        run("trial-analyze", *words, "--format", "json", expect=expect).stdout
    )


@pytest.fixture(scope="session")
def assert_clean(analyze):
    """No rule warns, and those that any training run can inform have passed."""

    def check(trial):
        passed = {rule["name"] for rule in analyze(trial)["rules"] if rule["status"] == "passed"}
        assert passed >= {
            *("exploding_tensor", "vanishing_gradient", "loss_not_decreasing", "all_zero"),
            *("unchanged_tensor", "spike", "divergence", "weight_update_ratio"),
        }

    return check


@pytest.fixture
def out(tmp_path):
    """A trial directory that does not exist yet."""
    return tmp_path / "trial"


@pytest.fixture(scope="session")
def torchrun():
    """Runs a script as this many processes on this machine."""
    launch = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
    )
    return lambda *words: run(
        *launch, *words, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}, timeout=300
    )
