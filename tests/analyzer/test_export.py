import csv
import io
import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tensortap
import tensortap.pytorch as tt
from tensortap.exceptions import Error


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def arrays_in(directory):
    """By name, without the apostrophe that guards a spreadsheet."""
    return {
        row["tensor"].removeprefix("'"): np.load(directory / row["file"])
        for row in rows_of(directory / "index.csv")
    }


def test_csv_is_printed_and_holds_exact_numbers(run, train, out):
    losses = train(out)
    flags = ["--collection", "losses", "--steps", "3:6", "--stat", "mean,count,prod"]
    printed = run("trial-analyze", "export", out, *flags).stdout
    header, *rows = csv.reader(io.StringIO(printed))
    assert header == ["tensor", "worker", "mode", "step", "global_step", "mean", "count", "prod"]
    assert rows == [
        ["loss", "worker_0", "TRAIN", str(step), str(step), repr(losses[step]), "1", ""]
        for step in (3, 4, 5)
    ]


def test_names_stay_distinct_text_in_csv(save, out, odd_names, tmp_path):
    save(out, [{name: [np.nan, 1] for name in odd_names}])
    tensortap.create_trial(out).export(tmp_path / "table.csv")
    rows = rows_of(tmp_path / "table.csv")
    assert [row["tensor"].removeprefix("'") for row in rows] == odd_names
    assert not any(row["tensor"].startswith("=") for row in rows)
    assert {(row["mean"], row["nan_count"]) for row in rows} == {("nan", "1")}


def test_a_terminal_is_sent_no_control_characters(save, out):
    save(out, [{"\x1b[31mred": [1.0]}])
    screen, terminal = os.openpty()
    subprocess.run(["trial-analyze", "export", out], stdout=terminal, check=True)
    os.close(terminal)
    with open(screen) as lines:
        assert lines.readline().startswith("tensor,")
        assert lines.readline().startswith(r"\x1b[31mred,worker_0,")


def test_each_name_gets_its_own_file_inside_the_destination(run, save, out, odd_names, tmp_path):
    save(out, [{name: [number, 0] for number, name in enumerate(odd_names)}])
    destination = tmp_path / "a" / "b"
    run("trial-analyze", "export", out, "--format", "npy", "-o", f"{destination}/")
    files = list(tmp_path.rglob("*.npy"))
    assert all(file.is_relative_to(destination) for file in files)
    assert len({str(file).lower() for file in files}) == len(odd_names)
    arrays = arrays_in(destination)
    assert [arrays[name][0] for name in odd_names] == list(range(len(odd_names)))


def test_numpy_reads_every_dtype_and_shape(save, out, tmp_path):
    grid = np.arange(6).reshape(2, 3)
    expected = {code: grid.astype(code) for code in "?bBhHiIlLefdFD"}
    expected |= {"single": np.array(2.5), "empty": np.zeros((0, 3)), "strided": grid.T}
    narrow = {str(t): torch.tensor(grid).to(t) for t in (torch.bfloat16, torch.float8_e4m3fn)}
    save(out, [expected | narrow])
    expected |= dict.fromkeys(narrow, grid.astype(np.float32))
    (tmp_path / "empty").mkdir()
    tensortap.create_trial(out).export(tmp_path / "empty", "npy")
    arrays = arrays_in(tmp_path / "empty")
    for name, array in expected.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)


def test_each_part_gets_a_file(out, tmp_path):
    with tt.Hook(out) as hook, hook.step():
        for size in (2, 3):
            hook.save_tensor("x", np.ones(size))
    tensortap.create_trial(out).export(tmp_path / "arrays", "npy")
    rows = rows_of(tmp_path / "arrays/index.csv")
    sizes = {row["part"]: np.load(tmp_path / "arrays" / row["file"]).size for row in rows}
    assert sizes == {"0": 2, "1": 3}


@pytest.mark.parametrize("form", ["csv", "npy"])
def test_it_never_replaces_data_or_leaves_part_of_its_work(run, save, out, tmp_path, form):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    save(out, [{"x": np.ones(1000)}] * 100)
    mine = tmp_path / "mine"
    mine.write_text("precious")
    command = ["trial-analyze", "export", out, "--format", form, "-o"]
    for taken in (mine, out):
        assert "already exists" in run(*command, taken, expect=2).stderr
    run(*command, tmp_path / "new", "--regex", "absent", expect=2)
    full = run(*command, tmp_path / "new", expect=2, preexec_fn=small_disk)
    assert "File too large" in full.stderr
    assert sorted(tmp_path.iterdir()) == [mine, out]
    assert mine.read_text() == "precious"


def test_npy_of_statistics_alone_points_to_csv(train, out, tmp_path):
    train(out, steps=2)
    with pytest.raises(Error, match="as CSV"):
        tensortap.create_trial(out).export(tmp_path / "arrays", "npy", collection="gradients")


def test_withheld_statistics_leave_only_counts_in_csv_and_tensorboard(run, out, tmp_path):
    model = torch.nn.Sequential(torch.nn.Embedding(256, 4), torch.nn.Linear(4, 256))
    with tt.Hook(out) as hook:
        hook.register_module(model)
        optimizer = hook.wrap_optimizer(torch.optim.SGD(model.parameters(), 0.1))
        model(torch.randint(256, (8, 32))).square().mean().backward()
        optimizer.step()
        with torch.no_grad():
            for token in b"text":
                model.eval()(torch.tensor([[token]]))
    flags = ["--mode", "eval", "--regex", "^0_output_0$", "--stat", "max,nan_count"]
    result = run("trial-analyze", "export", out, *flags)
    rows = csv.DictReader(io.StringIO(result.stdout))
    assert {(row["max"], row["nan_count"]) for row in rows} == {("", "0")}
    assert "were withheld" in result.stderr

    run(sys.executable, "-m", "tensortap", "tensorboard", out, tmp_path / "logs")
    events = EventAccumulator(str(tmp_path / "logs/worker_0/eval")).Reload()
    tags = {tag for tag in events.Tags()["scalars"] if tag.startswith("0_output_0")}
    assert tags == {"0_output_0/nan_count", "0_output_0/inf_count"}
