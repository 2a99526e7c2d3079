"""One training loop gives the same trial through every adapter that can express it."""

import contextlib
import signal

import pytest
import torch_loops

import tensortap

# Each loop's steps: T is TRAIN, E is EVAL, and a small letter is a step that was cut short.
LOOPS = {
    "plain": "TTT",
    "accumulation": "TTT",
    "two_optimizers": "TTT",
    "gan": "TTTTTT",
    "scaler": "TTT",
    "closures": "TTT",
    "evaluation": "TETETE",
    "exception": "TTTt",
    "penalty": "TTT",
}
IN_KERAS = ["plain", "scaler", "evaluation", "exception", "penalty"]


def run_in_python(module, loop, directory):
    loops = module.Loops(directory)
    failure = pytest.raises(RuntimeError) if loop == "exception" else contextlib.nullcontext()
    with failure, loops.hook:
        getattr(loops, loop)()
    return loops


def sizes(trial, step, statistic, **which):
    """Sorted, since Keras has names of its own."""
    names = trial.tensor_names(step=step, **which)
    return sorted(trial.tensor(name).reduction_value(step, statistic) for name in names)


def summary(directory, layers):
    trial = tensortap.create_trial(directory)
    assert [note.text for note in trial.notes() if note.kind == "gap"] == []
    result = {"facts": sorted(fact.kind for fact in trial.facts()), "steps": ""}
    for step in trial.steps(show_incomplete_steps=True):
        row = trial.step(step)
        result["steps"] += row.mode.name[0] if row.complete else row.mode.name[0].lower()
        if not row.complete:
            continue
        result[step, "flags"] = [row.update_skipped, row.module_training]
        result[step, "losses"] = sizes(trial, step, "mean", collection="losses")
        result[step, "rates"] = sizes(trial, step, "mean", regex="learning_rate")
        for collection in "weights", "biases", "gradients":
            result[step, collection] = sizes(trial, step, "l2", collection=collection)
        for name in trial.tensor_names(step=step, regex=r"fc\d_output") if layers else ():
            result[step, name] = trial.tensor(name).reduction_value(step, "l2")
    return result


def assert_same(directory, loop, tmp_path, layers):
    run_in_python(torch_loops, loop, tmp_path / "pytorch")
    expected = summary(tmp_path / "pytorch", layers)
    close = {key: pytest.approx(value, rel=1e-3) for key, value in expected.items()}
    assert summary(directory, layers) == close


@pytest.mark.parametrize("loop", LOOPS)
def test_pytorch_finds_the_steps_and_the_gradients_that_were_used(loop, out):
    loops = run_in_python(torch_loops, loop, out)
    saved = summary(out, layers=False)
    assert saved["steps"] == LOOPS[loop]
    training = [step for step, letter in enumerate(LOOPS[loop]) if letter == "T"]
    for step, gradients in zip(training, loops.gradients, strict=True):
        assert saved[step, "gradients"] == pytest.approx(gradients, rel=1e-4)
    facts = {"gan": ["optimizers_take_turns"], "exception": ["exception"]}
    assert saved["facts"] == facts.get(loop, [])


@pytest.mark.parametrize("loop", LOOPS)
def test_libtorch_gives_the_same_trial(loop, out, tmp_path, run):
    run("adapter_loops", loop, out, expect=-signal.SIGABRT if loop == "exception" else 0)
    assert_same(out, loop, tmp_path, layers=True)
    if loop == "exception":
        for directory in out, tmp_path / "pytorch":
            (fact,) = tensortap.create_trial(directory).facts()
            assert (fact.subject, fact.values["input_shapes"]) == ("fc1", "[8, 3]")
            assert "shapes cannot be multiplied" in fact.values["message"]


@pytest.mark.parametrize("loop", IN_KERAS)
def test_keras_gives_the_same_trial(loop, out, tmp_path):
    import keras_loops

    run_in_python(keras_loops, loop, out)
    assert_same(out, loop, tmp_path, layers=False)
