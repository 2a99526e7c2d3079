import pytest


@pytest.mark.parametrize("check", ["kernels", "adapter"])
def test_the_gpu_bundles_cpp_checks_pass_here(run, out, check):
    assert f"{check} passed" in run("gpu_check", check, out).stdout
