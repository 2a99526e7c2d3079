import pytest
import torch

import tensortap.pytorch as tt
from tensortap import rules


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def diagnose():
    """Closes the newest hook, and returns its trial's warnings and errors."""

    def warnings(*chosen):
        hook = tt.get_hook()
        assert hook.close()
        analysis = rules.analyze(hook.out_dir, chosen)
        assert not analysis.inconclusive
        return [finding for finding in analysis.findings if finding.severity != "note"]

    return warnings


@pytest.fixture
def assert_silent():
    """Closes the newest hook, and checks that its trial gets no finding, not even a note."""

    def check():
        hook = tt.get_hook()
        assert hook.close()
        analysis = rules.analyze(hook.out_dir)
        assert (analysis.findings, analysis.ok) == ([], True)

    return check
