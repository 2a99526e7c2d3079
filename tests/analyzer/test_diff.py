import numpy as np
import pytest

import tensortap
import tensortap.pytorch as tt
from tensortap.exceptions import Error


@pytest.fixture(scope="module")
def runs(train, tmp_path_factory):
    """Two equal runs, and one in which a weight is nudged before step 12."""

    def nudge(step, model, _batch):
        if step == 12:
            model[2].weight[0, 3] += 1e-4

    root = tmp_path_factory.mktemp("runs")
    for name, options in {"a": {}, "b": {}, "nudged": {"meddle": nudge}}.items():
        every_step = tt.SaveConfig(save_interval=1)
        collections = ["health", "weights"]
        train(root / name, include_collections=collections, save_config=every_step, **options)
    return root


def test_the_first_difference_is_the_first_finding(analyze, runs):
    result = analyze("diff", runs / "a", runs / "nudged", expect=1)
    first = result["findings"][0]
    assert (first["tensor"], first["mode"], first["step"]) == ("Sequential_2.weight", "TRAIN", 12)
    assert "element 3" in first["message"]
    assert [row["step"] for row in result["growth"]] == [12, 13, 14, 16, 20, 28, 29]
    assert result["rules"] == [{"name": "diff", "status": "fired"}]


@pytest.mark.parametrize(
    ("other", "flags", "code", "text"),
    [
        ("b", [], 0, "No difference."),
        ("nudged", [], 1, "The runs part at TRAIN step 12 on worker_0."),
        ("nudged", ["--steps", ":12"], 0, "No difference."),
        ("nudged", ["--atol", "1e-5"], 1, "going by its elements"),
        ("nudged", ["--atol", "1e-2"], 0, "by statistics"),
        ("b", ["--mode", "eval"], 2, "no tensor at the same step"),
        ("b", ["--rtol", "nan"], 2, "must be 0 or more"),
        ("absent", [], 2, "is not a trial"),
    ],
)
def test_exit_codes(run, runs, other, flags, code, text):
    result = run("trial-analyze", "diff", runs / "a", runs / other, *flags, expect=code)
    assert text in result.stdout + result.stderr


@pytest.mark.parametrize("rtol", [1e-6, 1e-4, 1e-3, 1e-1])
def test_a_tolerance_means_what_it_does_in_numpy(runs, rtol):
    name = "Sequential_0.weight"
    a, b = (tensortap.create_trial(runs / each) for each in ("a", "nudged"))
    ours, theirs = a.tensor(name).values(), b.tensor(name).values()
    apart = [step for step in ours if not np.allclose(ours[step], theirs[step], rtol, atol=0)]
    found = a.diff(b, rtol=rtol, regex=f"^{name}$")
    assert [difference.step for difference in found.differences] == apart[:1]


def test_python_gets_false_for_no_difference_and_an_error_for_nothing(runs):
    trial = tensortap.create_trial(runs / "a")
    assert not trial.diff(runs / "b")
    assert trial.diff(runs / "nudged").differences[0].basis == "checksum"
    with pytest.raises(Error, match="no tensor at the same step"):
        trial.diff(runs / "b", steps=(30, None))
