"""To TensorBoard, and from smdebug."""

import json
import struct
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto import event_pb2, types_pb2

import tensortap.pytorch as tt
from tensortap.exceptions import Error, TensorUnavailableForStep

COMMAND = (sys.executable, "-m", "tensortap")


@pytest.mark.parametrize("live", [False, True])
def test_tensorboard_loads_scalars_and_histograms(attach, run, net, x, out, tmp_path, live):
    hook = attach(
        net,
        include_collections=["weights", "biases", "health"],
        export_tensorboard=live,
        tensorboard_dir=tmp_path / "log",
    )
    hook.get_collection("biases").save_histogram = False
    for mode in (tt.modes.EVAL, tt.modes.TRAIN, tt.modes.TRAIN):
        hook.set_mode(mode)
        hook.record_loss(net(x).sum() * 0 + 0.5)
    hook.save_tensor("odd", np.array([np.nan, 2, 2]))
    hook.close()
    if not live:
        run(*COMMAND, "tensorboard", out, tmp_path / "log")

    events = EventAccumulator(str(tmp_path / "log/worker_0/train"), {"histograms": 0}).Reload()
    assert [(event.step, event.value) for event in events.Scalars("loss")] == [(0, 0.5), (1, 0.5)]
    assert events.Scalars("fc1_output_0/l2")[0].value == pytest.approx(net.fc1(x).norm().item())
    assert sorted(events.Tags()["histograms"]) == ["Net_fc1.weight", "Net_fc2.weight", "odd"]
    histogram = events.Histograms("Net_fc1.weight")[1].histogram_value
    assert (sum(histogram.bucket), histogram.max) == (20, net.fc1.weight.max().item())


def write_smdebug_step(trial, global_step, mode, mode_step, tensors, shapes=()):
    event_file = f"events/{global_step:012}/{global_step:012}_worker_0.tfevents"
    content, payload = b"", []
    for name, values in tensors.items():
        dtype = {"f": types_pb2.DT_FLOAT, "i": types_pb2.DT_INT8}[values.dtype.kind]
        tensor = {
            "dtype": dtype,
            "tensor_shape": {"dim": [{"size": size} for size in values.shape]},
            "tensor_content": values.tobytes(),
        }
        event = event_pb2.Event(
            wall_time=1e9, summary={"value": [{"tag": name, "tensor": tensor}]}
        ).SerializeToString()
        record = struct.pack("<QI", len(event), 0) + event + bytes(4)
        payload.append({"tensorname": name, "start_idx": len(content), "length": len(record)})
        content += record
    meta = {"mode": mode, "mode_step": mode_step, "event_file_name": event_file}
    index = {
        "meta": meta,
        "tensor_payload": payload,
        "shape_payload": [{"tensorname": n, "shape": s} for n, s in shapes],
    }
    for path, data in (
        (event_file, content),
        (f"index/000000000/{global_step:012}_worker_0.json", json.dumps(index).encode()),
    ):
        (trial / path).parent.mkdir(parents=True, exist_ok=True)
        (trial / path).write_bytes(data)


@pytest.fixture
def smdebug(tmp_path):
    trial = tmp_path / "smdebug"
    write_smdebug_step(
        trial,
        0,
        "TRAIN",
        0,
        {"Net_fc.weight": np.float32([[1, 2], [3, 4]]), "Net_input_0": np.int8([-1, 1])},
    )
    write_smdebug_step(
        trial,
        7,
        "EVAL",
        2,
        {
            "smdebug/reductions/abs_max/Net_fc.weight": np.float32(9),
            "smdebug/reductions/l1/Net_fc.weight": np.float32(11),
        },
        [("Net_fc.weight", [2, 2])],
    )
    write_smdebug_step(trial, 9, "TRAIN", 6, {"Net_fc.weight": np.float32([[5, 6], [7, 8]])})
    (trial / "index/000000000/000000000010_worker_0.json.tmp").write_text("{")
    weights = {
        "name": "weights",
        "include_regex": ["^(?!gradient).*weight"],
        "tensor_names": [],
        "save_histogram": True,
        "reduction_config": {
            "save_raw_tensor": False,
            "reductions": "abs_max,l1_norm",
            "save_shape": True,
        },
        "save_config": {
            "TRAIN": {"save_interval": 6, "save_steps": [], "start_step": 0, "end_step": None}
        },
    }
    (trial / "collections/000000000").mkdir(parents=True)
    (trial / "collections/000000000/worker_0_collections.json").write_text(
        json.dumps({"collections": {"weights": weights}})
    )
    return trial


@pytest.mark.parametrize("state", ["finished", "interrupted"])
def test_an_smdebug_trial_is_converted(run, smdebug, out, state):
    if state == "finished":
        (smdebug / "training_job_end.ts").touch()
    with pytest.raises(Error, match="python -m tensortap import-smdebug"):
        tt.create_trial(smdebug)
    run(*COMMAND, "import-smdebug", smdebug, out)

    trial = tt.create_trial(out)
    assert (trial.state, trial.steps(), trial.steps(tt.modes.TRAIN)) == (state, [0, 7, 9], [0, 6])
    assert trial.tensor_names(collection="weights") == ["Net_fc.weight"]
    assert trial.tensor("Net_input_0").value(0).tolist() == [-1, 1]
    weight = trial.tensor("Net_fc.weight")
    assert weight.value(6, tt.modes.TRAIN).tolist() == [[5, 6], [7, 8]]
    assert weight.reduction_values(2, tt.modes.EVAL) == {("max", True): 9, ("l1", False): 11}
    assert (weight.shape(7), weight.series("l1")[1].tolist()) == ((2, 2), [10, 11, 26])
    with pytest.raises(TensorUnavailableForStep):
        weight.reduction_value(7, "mean")
    assert "is not empty" in run(*COMMAND, "import-smdebug", smdebug, out, expect=2).stderr


def test_a_damaged_smdebug_trial_is_named_and_leaves_nothing(run, smdebug, out):
    [events] = smdebug.glob("events/*9/*")
    events.write_bytes(events.read_bytes()[:-9])
    assert events.name in run(*COMMAND, "import-smdebug", smdebug, out, expect=2).stderr
    assert list(out.parent.iterdir()) == [smdebug]
