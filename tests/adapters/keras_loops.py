"""The loops of torch_loops.py that Keras's `fit` can express."""

import keras
import torch
from torch_loops import STEPS, Net, wave

import tensortap.keras as tt


class Dense(keras.layers.Dense):
    """It accepts any width, so that a wrong one fails inside the layer, as it does elsewhere."""

    def build(self, shape):
        super().build(shape)
        self.input_spec = None


class Penalized(keras.Sequential):
    def compute_loss(self, x, y, y_pred, sample_weight, training=True):
        if not x.requires_grad:  # Keras is tracing shapes.
            return y_pred.sum()
        (slope,) = torch.autograd.grad(y_pred.sum(), x, create_graph=True)
        return y_pred.square().mean() + slope.square().mean()

    def train_step(self, data):
        return super().train_step((data[0].requires_grad_(), data[1]))


class Loops:
    def __init__(self, directory):
        self.hook = tt.KerasHook(directory)

    def build(self, optimizer=None, kind=keras.Sequential):
        self.model = kind([Dense(5, name="fc1"), keras.layers.Activation("tanh"), Dense(2)])
        self.model.build((None, 4))
        self.model.set_weights([p.detach().t().numpy() for p in Net(4, 2).parameters()])
        self.model.compile(optimizer or keras.optimizers.SGD(0.1), "mse")

    def call(self, method, batches, width=4, **options):
        x = torch.cat([wave((8, width), batch) for batch in batches]).numpy()
        y = torch.cat([wave((8, 2), -batch) for batch in batches]).numpy()
        method(x, y, batch_size=8, callbacks=[self.hook], verbose=0, **options)

    def fit(self, batches=range(STEPS), width=4):
        self.call(self.model.fit, batches, width, shuffle=False)

    def plain(self):
        self.build()
        self.fit()

    def scaler(self):
        sgd = keras.optimizers.SGD(0.1)
        self.build(keras.optimizers.LossScaleOptimizer(sgd, initial_scale=1024))
        self.fit()

    def evaluation(self):
        self.build()
        for i in range(STEPS):
            self.fit([i])
            self.call(self.model.evaluate, [10])

    def exception(self):
        self.plain()
        self.model.input_spec = self.model._functional = None
        self.fit([0], width=3)

    def penalty(self):
        self.build(kind=Penalized)
        self.fit()
