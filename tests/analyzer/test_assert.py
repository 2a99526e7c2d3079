from pathlib import Path
from xml.etree import ElementTree

import pytest

import tensortap
from tensortap.exceptions import ConfigError, Error

EXAMPLE = Path(__file__).parents[2] / "examples/ci"


@pytest.fixture
def losses(train, out):
    return train(out)


@pytest.mark.usefixtures("losses")
@pytest.mark.parametrize(
    ("words", "code", "text"),
    [
        (["gradients:l2 < 100", "last(losses:mean) < 1"], 0, "120 of 120 values hold"),
        (["losses:mean > 0", "--mode", "train", "--steps", "5:8"], 0, "3 of 3 values hold"),
        (["losses:mean < 0"], 1, "at TRAIN step 0 on worker_0"),
        (["losses:mean < 0", "/absent/:l2 < 1"], 1, "matches no saved tensor"),
        (["losses:mean > 0", "gradeints:l2 < 1"], 2, "did you mean 'gradients'"),
        (["losses:mean > 0", "--steps", "30:"], 2, "was not saved at these steps"),
        (["losses:mean > 0", "--worker", "worker_1"], 2, "unknown worker"),
        (["losses:mean"], 2, "expected a comparison"),
        ([], 2, "no assertion was given"),
    ],
)
def test_exit_codes(run, out, words, code, text):
    result = run("trial-analyze", "assert", out, *words, expect=code)
    assert text in result.stdout + result.stderr


def test_json_holds_the_place_and_the_value(analyze, out, losses, tmp_path):
    file = tmp_path / "checks.txt"
    file.write_text("# Saved on Windows\r\nmin(losses:mean) > 9\r\n", encoding="utf-8-sig")
    result = analyze("assert", out, "weights:nan_count == 0", "--file", file, expect=1)
    assert [(rule["name"], rule["status"]) for rule in result["rules"]] == [
        ("weights:nan_count == 0", "passed"),
        ("min(losses:mean) > 9", "fired"),
    ]
    (finding,) = result["findings"]
    assert (finding["tensor"], finding["mode"], finding["worker"]) == ("loss", "TRAIN", "worker_0")
    assert (finding["step"], finding["value"]) == (losses.index(min(losses)), min(losses))


def test_odd_names_stay_text_in_xml_and_on_terminals(run, save, out, odd_names):
    save(out, [{name: [1.0] for name in odd_names}])
    command = ["trial-analyze", "assert", out, "\udcff:l2 < 1"]
    command += [f"{name}:max {sign} 1" for name in odd_names for sign in ("==", "<")]
    suite = ElementTree.fromstring(
        run(*command, "--format", "junit", expect=1, errors="replace").stdout
    )[0]
    count = len(odd_names)
    assert [int(suite.get(key)) for key in ("tests", "failures", "errors")] == [
        2 * count + 1,
        count,
        1,
    ]
    failed = [case.get("name") for case in suite if case.find("failure") is not None]
    assert failed[:9] == [f"{name}:max < 1" for name in odd_names[:9]]
    assert "\x1b" not in run(*command, expect=1, errors="replace").stdout


def test_check_raises_unless_the_assertion_holds(out, losses):
    trial = tensortap.create_trial(out)
    assert trial.check(f"last(losses:mean) == {losses[4]}", steps=(None, 5), worker="worker_0")
    with pytest.raises(AssertionError, match="at TRAIN step 3 on worker_0"):
        trial.check("losses:mean < 0", mode=tensortap.modes.TRAIN, steps="3:")
    with pytest.raises(Error, match="matches no saved tensor"):
        trial.check("buffers:l2 < 1")
    with pytest.raises(ConfigError, match="did you mean 'l2'"):
        trial.check("gradients:L2 < 1")


def test_the_example_job_passes(run, tmp_path):
    run("bash", EXAMPLE / "check_training.sh", tmp_path)
    suite = ElementTree.parse(tmp_path / "assertions.xml").getroot()[0]
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("5", "0", "0")
