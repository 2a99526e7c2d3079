from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

import keras
import numpy as np

from .. import _core, _roles
from .._arrays import readable
from .._core import Collection, Mode, Role, TensorInfo
from .._guard import Guard
from .._hook import BaseHook
from ..exceptions import ConfigError
from ._model import ModelIndex, include_layer

if TYPE_CHECKING:
    from ._torch import TorchCapture

OptimizerType = TypeVar("OptimizerType")
Logs = dict[str, Any] | None

_IDLE = (0, 0, 0)
_NEEDS_TORCH = (
    "gradients",
    "layers",
    "inputs",
    "outputs",
    "activation_gradients",
    "optimizer_variables",
)


class KerasHook(BaseHook, keras.callbacks.Callback):  # type: ignore[misc]
    """A Keras callback. Each batch of `fit`, `evaluate` and `predict` is a step in that mode."""

    def _open(self, config: _core.HookConfig) -> None:
        keras.callbacks.Callback.__init__(self)
        super()._open(config)
        self._guard = Guard(self._engine, "the model")
        self._index: ModelIndex | None = None
        self._torch: TorchCapture | None = None
        if keras.backend.backend() == "torch":
            from ._torch import TorchCapture

            self._torch = TorchCapture(self._engine)
        self._ids: dict[tuple[str, Role], int] = {}
        self._due = 0
        self._loss_before = (0.0, 0.0)

    def wrap_optimizer(self, optimizer: OptimizerType) -> OptimizerType:
        """Returns the optimizer. The callback finds it through the model."""
        return optimizer

    def on_train_begin(self, logs: Logs = None) -> None:
        self._begin_phase()

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._begin_step(Mode.TRAIN)

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._begin_step(Mode.EVAL)

    def on_predict_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._begin_step(Mode.PREDICT)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._end_step(logs, trained=True)
        if self.should_stop():
            self.model.stop_training = True

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._end_step(logs)

    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._end_step(None)

    on_test_begin = on_predict_begin = on_train_begin

    def _begin_phase(self) -> None:
        if not self._started and not self._closed:
            self._start()
            self._say_what_is_missing()
        self._index = None  # Layers may have been frozen, built or replaced since the last phase.

    def _say_what_is_missing(self) -> None:
        if self._torch is not None:
            return
        text = (
            "gradients, layers, inputs, outputs and optimizer variables need "
            f"Keras's torch back end, not {keras.backend.backend()}"
        )
        self._engine.report_not_observed(text)
        builtin = _core.builtin_collections()
        asked = [
            name for name in self.include_collections if name in _NEEDS_TORCH or name not in builtin
        ]
        if asked or self._config.save_all or self._config.include_regex:
            _core.warn(f"{text}; only weights, losses and metrics are saved")

    def _begin_step(self, mode: Mode) -> None:
        self._detach()
        self._engine.scope_ended(False)  # One is open only if the last batch raised.
        self._engine.scope_began(mode)
        training = mode is Mode.TRAIN
        _, self._due, take = self._engine.model_called("", training, training, True, False) or _IDLE
        if not self._due:
            return
        with self._guard:
            model = self.model
            if self._index is None or self._index.model is not model:
                self._index = ModelIndex(self._engine, model)
            if take & _roles.STATE:
                self._record_weights(self._index)
            self._loss_before = _loss_totals(model) if not self._sees_loss() else (0.0, 0.0)
            if self._due & _roles.LEARNING_RATE:
                self._record_named("", Role.learning_rate, model.optimizer.learning_rate)
            if self._torch is not None:
                self._torch.begin(self._index, self._due, mode)

    def _sees_loss(self) -> bool:
        return self._torch is not None and not self.model.jit_compile

    def _record_weights(self, index: ModelIndex) -> None:
        frozen = index.frozen()
        if self._torch is not None and not frozen:
            self._torch.feed.record(index.ids, [v._value for _, v, _ in index.variables])
            return
        due = [(id_, variable) for id_, variable, _ in index.variables if self._engine.is_due(id_)]
        arrays = [_array_of(variable) for _, variable in due]
        self._engine.record([id_ for id_, _ in due], arrays, frozen)

    def _record_named(self, name: str, role: Role, value: Any) -> None:
        if (name, role) not in self._ids:
            rate = role is Role.learning_rate
            info = _core.learning_rate_info(0, 0) if rate else TensorInfo(name, role)
            self._ids[name, role] = self._engine.declare(info)
        id_ = self._ids[name, role]
        if role is Role.loss:
            self._engine.loss_seen(name, False)
            self._engine.record_loss(id_, _array_of(value))
        elif self._torch is not None and self._torch.is_tensor(value):
            self._torch.feed.record_one(id_, value)
        elif self._engine.is_due(id_):
            self._engine.record([id_], [_array_of(value)], set())

    def _end_step(self, logs: Logs, trained: bool = False) -> None:
        if self._due:
            with self._guard:
                if logs is not None:
                    self._record_logs(logs, self._torch is not None and self._torch.saw_loss)
                if trained:
                    self._record_update()
        self._detach()
        self._due = 0
        self._engine.scope_ended(True)

    def _record_update(self) -> None:
        """A callback hears of the backward pass and the update only when both are over."""
        self._engine.backward_began()
        take = (self._engine.backward_ended() or _IDLE)[2]
        if self._torch is not None and take & _roles.GRADIENT:
            self._torch.record_gradients()
        self._engine.update_began(0)
        take = (self._engine.update_ended(0, True) or _IDLE)[2]
        if self._torch is not None and take & _roles.OPTIMIZER_VARIABLE:
            self._torch.record_optimizer_state()

    def _record_logs(self, logs: dict[str, Any], saw_loss: bool) -> None:
        if not saw_loss and not self._sees_loss():
            # The loss in the logs is the epoch's running mean, which would hide a spike.
            total, count = (
                now - then
                for now, then in zip(_loss_totals(self.model), self._loss_before, strict=True)
            )
            if count:
                self._record_named("loss", Role.loss, np.float64(total / count))
                saw_loss = True
        for key, value in logs.items():
            if key != "loss" or not saw_loss:
                self._record_named(key, Role.loss if key == "loss" else Role.metric, value)

    def _include_layer(
        self, collection: Collection, module: int, inputs: bool, outputs: bool
    ) -> bool:
        if self.model is None:
            raise ConfigError("a collection names a layer, but the hook was never given to a model")
        return include_layer(self.model, collection, module, inputs, outputs)

    def _detach(self) -> None:
        if self._torch is not None:
            self._torch.detach()


def _array_of(value: Any) -> Any:
    if isinstance(value, keras.Variable):
        value = value.value
    return readable(
        value if keras.backend.backend() == "torch" else keras.ops.convert_to_numpy(value)
    )


def _loss_totals(model: Any) -> tuple[float, float]:
    """The sum and the weight of the losses so far in this epoch."""
    tracker = getattr(model, "_loss_tracker", None)
    if tracker is None:
        return 0.0, 0.0
    return float(tracker.total.numpy()), float(tracker.count.numpy())
