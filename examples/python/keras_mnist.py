"""Keras's fit, evaluate and predict under the hook. Run it with KERAS_BACKEND=torch."""

import argparse

import keras
from digits import load_digits

import tensortap.keras as tt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out-dir", default="runs/keras_mnist")
parser.add_argument("--epochs", type=int, default=5)
options = parser.parse_args()

keras.utils.set_random_seed(0)
train, test = load_digits()
hidden = keras.layers.Dense(128, activation="relu")
model = keras.Sequential(
    [
        keras.Input((28, 28)),
        keras.layers.Flatten(),
        hidden,
        keras.layers.Dropout(0.2),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile("rmsprop", "sparse_categorical_crossentropy", metrics=["accuracy"])

# Statistics of everything at every step, and the hidden layer's tensors whole at every 100th.
with tt.KerasHook(options.out_dir, include_collections=["health", "relu"]) as hook:
    hook.get_collection("relu").add_keras_layer(hidden, inputs=True, outputs=True)
    hook.get_collection("relu").save_config = tt.SaveConfig(save_interval=100)

    model.fit(*train, batch_size=64, epochs=options.epochs, verbose=2, callbacks=[hook])
    model.evaluate(*test, batch_size=64, verbose=2, callbacks=[hook])
    model.predict(test[0], batch_size=64, verbose=2, callbacks=[hook])
