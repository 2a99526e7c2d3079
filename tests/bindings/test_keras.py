import os
import sys

import keras
import numpy as np
import pytest
import torch

import tensortap.keras as tt

TRAIN, EVAL, PREDICT = tt.modes.TRAIN, tt.modes.EVAL, tt.modes.PREDICT
RANDOM = np.random.default_rng(0)
IMAGES, LABELS = RANDOM.random((80, 6, 6), np.float32), RANDOM.integers(10, size=80)
BATCHES = {"batch_size": 8, "verbose": 0}


def make_model(optimizer="rmsprop"):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((6, 6)),
            layers.Flatten(name="flatten"),
            layers.Dense(128, "relu", name="dense"),
            layers.Dropout(0.2, name="dropout"),
            layers.Dense(10, "softmax", name="dense_1"),
        ]
    )
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def finish(hook):
    hook.close()
    trial = tt.create_trial(hook.out_dir)
    assert [note.text for note in trial.notes()] == []
    return trial


def test_fit_evaluate_predict_and_fit_again(out):
    model = make_model()
    hook = tt.KerasHook(
        out,
        save_config=tt.SaveConfig(save_interval=3),
        include_collections=["weights", "biases", "gradients", "optimizer_variables", "relu"],
    )
    hook.get_collection("relu").add_keras_layer(model.layers[1], inputs=True, outputs=True)
    history = keras.callbacks.History()
    model.fit(IMAGES, LABELS, callbacks=[hook, history], **BATCHES)
    model.evaluate(IMAGES, LABELS, callbacks=[hook], **BATCHES)
    model.predict(IMAGES[:32], callbacks=[hook], **BATCHES)
    model.fit(IMAGES, LABELS, callbacks=[keras.callbacks.TerminateOnNaN(), hook], **BATCHES)

    trial = finish(hook)
    assert len(history.history["loss"]) == 1
    assert trial.steps(TRAIN) == [0, 3, 6, 9, 12, 15, 18]
    assert (trial.steps(EVAL), trial.steps(PREDICT)) == ([0, 3, 6, 9], [0, 3])
    assert trial.tensor_names(collection="weights") == [
        "dense/weights/kernel",
        "dense_1/weights/kernel",
    ]
    assert trial.tensor_names(collection="biases") == ["dense/weights/bias", "dense_1/weights/bias"]
    assert trial.tensor_names(collection="gradients") == [
        f"gradients/{layer}/{name}Grad"
        for layer in ("dense", "dense_1")
        for name in ("bias", "kernel")
    ]
    assert trial.tensor_names(collection="relu") == ["dense/inputs", "dense/outputs"]
    assert trial.tensor_names(collection="metrics") == ["accuracy"]
    assert len(trial.tensor_names(collection="optimizer_variables", regex="velocity")) == 4
    assert (
        trial.tensor("gradients/dense/kernelGrad").steps(EVAL)
        == trial.tensor("loss").steps(PREDICT)
        == []
    )
    assert trial.tensor("dense/outputs").steps(PREDICT) == [0, 3]


@pytest.mark.parametrize("scaled", [False, True])
def test_values_are_the_batchs_own_and_training_is_unchanged(out, scaled):
    def fit(callbacks):
        optimizer = keras.optimizers.SGD(0.5, clipnorm=1e-3)
        model = make_model(keras.optimizers.LossScaleOptimizer(optimizer) if scaled else optimizer)
        model.fit(IMAGES, LABELS, shuffle=False, callbacks=callbacks, **BATCHES)
        return model

    hook = tt.KerasHook(out, save_all=True, save_config=tt.SaveConfig(save_interval=1))
    model = fit([hook])
    assert all(map(np.array_equal, model.get_weights(), fit([]).get_weights()))
    assert "compute_loss" not in vars(model)

    trial = finish(hook)

    def at(name):
        return trial.tensor(name).value(4)

    np.testing.assert_array_equal(at("inputs"), IMAGES[32:40])
    np.testing.assert_array_equal(at("labels"), LABELS[32:40])
    hidden = np.maximum(
        at("dense/inputs") @ at("dense/weights/kernel") + at("dense/weights/bias"), 0
    )
    np.testing.assert_allclose(at("dense/outputs"), hidden, atol=1e-5)
    assert at("loss") == pytest.approx(-np.log(at("predictions")[range(8), LABELS[32:40]]).mean())
    error = (at("predictions") - np.eye(10)[LABELS[32:40]]) / 8
    np.testing.assert_allclose(
        at("gradients/dense_1/kernelGrad"), at("dropout/outputs").T @ error, atol=1e-5
    )


def test_health_with_validation_a_frozen_layer_and_a_checkpoint_is_clean(
    out, assert_clean, tmp_path
):
    model = keras.Sequential(
        [keras.Input((6, 6)), keras.layers.BatchNormalization(name="norm"), make_model()]
    )
    model.layers[1].layers[1].trainable = False
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    hook = tt.KerasHook(out)
    saving = keras.callbacks.ModelCheckpoint(tmp_path / "model.keras", save_freq=25)
    model.fit(
        IMAGES,
        LABELS,
        epochs=8,
        validation_data=(IMAGES, LABELS),
        callbacks=[saving, hook],
        **BATCHES,
    )
    trial = finish(hook)
    assert (len(trial.steps(TRAIN)), len(trial.steps(EVAL))) == (80, 80)
    assert trial.tensor_names(collection="buffers") == [
        "norm/weights/moving_mean",
        "norm/weights/moving_variance",
    ]
    assert_clean(out)
    assert torch.is_tensor(keras.saving.load_model(tmp_path / "model.keras")(IMAGES))


def test_another_back_end_saves_weights_losses_and_metrics_and_says_so(run, out):
    script = f"""
import keras, numpy as np, tensortap.keras as tt
dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", name="dense")
model = keras.Sequential([keras.Input((1,)), dense])
model.compile(keras.optimizers.SGD(0.25), "mse", metrics=["mae"])
hook = tt.KerasHook({str(out)!r}, save_all=True, save_config=tt.SaveConfig(save_interval=1))
model.fit(np.ones((3, 1)), np.zeros((3, 1)), batch_size=1, epochs=2, verbose=0, callbacks=[hook])
"""
    result = run(sys.executable, "-c", script, env={**os.environ, "KERAS_BACKEND": "jax"})
    assert "need Keras's torch back end" in result.stderr
    trial = tt.create_trial(out)
    assert trial.tensor_names() == [
        "dense/weights/kernel",
        "loss",
        "mae",
        "optimizer/learning_rate",
    ]
    assert trial.tensor("dense/weights/kernel").series()[1].tolist() == [
        0.5**step for step in range(6)
    ]
    assert trial.tensor("loss").series()[1].tolist() == [0.25**step for step in range(6)]
