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
