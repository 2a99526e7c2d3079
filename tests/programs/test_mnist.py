"""The MNIST example and trial-analyze, driven as a user would."""

import gzip
import json
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def healthy(run, tmp_path_factory):
    trial = tmp_path_factory.mktemp("healthy") / "trial"
    return trial, run("mnist", "--out-dir", trial).stdout


@pytest.fixture
def idx(tmp_path):
    """128 training and 64 test images, half of the files gzipped."""
    folder = tmp_path / "idx"
    folder.mkdir()
    random = np.random.default_rng(0)
    for name, count in [("train", 128), ("t10k", 64)]:
        images = struct.pack(">4I", 0x803, count, 28, 28) + random.bytes(count * 784)
        labels = struct.pack(">2I", 0x801, count) + bytes(i % 10 for i in range(count))
        (folder / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{name}-labels-idx1-ubyte").write_bytes(labels)
    return folder


@pytest.fixture
def tensors(run, analyze, idx, tmp_path):
    """Runs the example for 10 TRAIN, 1 EVAL and 1 PREDICT steps, and lists the trial."""

    def listing(*flags):
        run("mnist", "--data", idx, "--out-dir", tmp_path / "trial", *flags)
        return {entry["name"]: entry for entry in analyze("ls", tmp_path / "trial")["tensors"]}

    return listing


def test_it_reaches_ninety_percent_and_comes_out_clean(healthy, analyze, assert_clean):
    trial, output = healthy
    assert float(re.search(r"1000 held-out digits: ([\d.]+)%", output)[1]) >= 90
    result = analyze(trial)
    assert result["findings"] == []
    assert_clean(trial)


def test_ls_and_show_report_what_health_saved(healthy, run, analyze):
    trial, _ = healthy
    listing = analyze("ls", trial, "--collection", "gradients", "--regex", "hidden.w")
    assert listing["state"] == "finished"
    assert listing["steps"] == {"TRAIN": 315, "EVAL": 16, "PREDICT": 16}
    [gradient] = listing["tensors"]
    assert (gradient["shape"], gradient["steps"], gradient["whole_steps"]) == ([128, 784], 315, 0)
    assert re.search(
        r"relu_output_0 +layer_output +float32 +\[64,128\] +347 +0",
        run("trial-analyze", "ls", trial).stdout,
    )

    steps = analyze("show", trial, "Net_input_0", "--mode", "eval", "--stat", "max,count")["steps"]
    assert steps[-1] == {
        "mode": "EVAL",
        "step": 15,
        "global_step": 330,
        "max": 1,
        "count": 40 * 784,
    }
    assert re.search("mean  █[▁-█]{63} ", run("trial-analyze", "show", trial, "loss").stdout)


@pytest.mark.parametrize(
    ("fault", "rule", "tensor"),
    [("bad-pixel", "exploding_tensor", "Net_input_0"), ("dead-relu", "all_zero", "relu_output_0")],
)
def test_a_fault_is_named_with_its_step(run, analyze, tmp_path, fault, rule, tensor):
    run("mnist", "--out-dir", tmp_path, "--fault", fault, "--phases", "eval,train", "--epochs", 2)
    first = analyze(tmp_path, expect=1)["findings"][0]
    assert (first["rule"], first["tensor"], first["mode"], first["step"], first["worker"]) == (
        rule,
        tensor,
        "TRAIN",
        100,
        "worker_0",
    )
    assert f"{rule} at TRAIN step 100" in run("trial-analyze", tmp_path, expect=1).stdout


def test_phases_run_in_any_order(tensors, analyze, tmp_path):
    tensors("--phases", "predict,train,eval,train", "--epochs", 1)
    steps = analyze("show", tmp_path / "trial", "Net_output_0")["steps"]
    assert [f"{step['mode'][0]}{step['step']}" for step in steps] == [
        "P0",
        "T0",
        "T1",
        "E0",
        "T2",
        "T3",
    ]


def test_the_relu_collection_has_the_hidden_layer_alone(tensors):
    saved = tensors("--collections", "relu", "--save-interval", 3)
    assert set(saved) == {
        "hidden_input_0",
        "hidden_output_0",
        "relu_output_0",
        "loss",
        "scalar/accuracy",
    }
    assert saved["relu_output_0"]["whole_steps"] == 4 + 1 + 1


def test_save_all_with_reductions_saves_no_elements_but_the_losses(tensors):
    saved = tensors("--save-all", "--reductions", "mean,abs_max,l2_norm")
    assert {"optimizer/Net_hidden.weight/square_avg", "dropout_input_0"} <= set(saved)
    assert {name for name in saved if saved[name]["whole_steps"]} == {
        "loss",
        "optimizer/learning_rate",
        "scalar/accuracy",
    }


def test_a_json_configuration_is_followed(tensors, tmp_path):
    parameters = {"train.save_interval": "5", "eval.end_step": "0"}
    config = {
        "CollectionConfigurations": [
            {"CollectionName": "biases", "CollectionParameters": parameters}
        ]
    }
    (tmp_path / "hook.json").write_text(json.dumps(config))
    saved = tensors("--config", tmp_path / "hook.json")
    assert saved["Net_hidden.bias"]["whole_steps"] == 2 + 0 + 1
    assert "Net_hidden.weight" not in saved


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--save-interval", "0"], "save_interval must be at least 1"),
        (["--collections", "wieghts"], "did you mean 'weights'"),
        (["--reductions", "median"], "unknown reduction 'median'"),
        (["--config", "idx/train-labels-idx1-ubyte"], "not valid JSON"),
        (["--config", "absent.json"], "absent.json: No such file"),
        (["--device", "gpu"], "device 'gpu'"),
        (["--phases", "test"], "--phases"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(run, idx, tmp_path, flags, cause):
    assert cause in run("mnist", "--data", idx, *flags, expect=2, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == [idx]


@pytest.mark.parametrize("name", ["train-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte"])
def test_a_truncated_data_file_is_named(run, idx, tmp_path, name):
    (idx / name).write_bytes((idx / name).read_bytes()[:-9])
    assert name in run("mnist", "--data", idx, expect=2, cwd=tmp_path).stderr


def test_a_used_directory_is_refused(run, healthy):
    assert "already holds a trial" in run("mnist", "--out-dir", healthy[0], expect=2).stderr


def test_exit_code_2_means_the_job_could_not_be_done(run, healthy, tmp_path):
    trial, _ = healthy
    for words, cause in [
        ([tmp_path], "is not a trial"),
        (["ls", trial / "worker_0"], "the directory above"),
        (["show", trial, "relu_output"], "did you mean 'relu_output_0'"),
        (["show", trial, "loss", "--mode", "predict"], "not saved at any PREDICT step"),
        (["ls", trial, "--worker", "worker_1"], "unknown worker"),
        ([trial, "--rule", "all_zero:tensor_regex=nothing"], "could not be evaluated"),
        ([trial, "--format", "yaml"], "--format"),
        ([], "no trial directory"),
    ]:
        assert cause in run("trial-analyze", *words, expect=2).stderr


def test_damage_gives_exit_code_1_and_names_the_file(run, healthy, tmp_path):
    trial = shutil.copytree(healthy[0], tmp_path / "copy \x1b[2J")
    [stats] = trial.glob("*/*/stats_*.h5")
    stats.write_bytes(stats.read_bytes()[:-100])
    message = run("trial-analyze", trial, expect=1).stderr
    assert "stats_000000.h5 is damaged" in message
    assert "\x1b" not in message


def test_the_demo_can_be_run_again(run, tmp_path):
    for _ in range(2):
        output = run("bash", ROOT / "scripts/demo.sh", tmp_path).stdout
        assert "Nothing went wrong." in output
        assert "error: exploding_tensor at TRAIN step 100" in output
