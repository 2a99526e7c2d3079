"""Sets of roles as bits, to test against those in the engine's answers."""

from ._core import Role


def _of(*roles: Role) -> int:
    return sum(1 << role for role in roles)


STATE = _of(Role.weight, Role.bias, Role.buffer)
INPUT = _of(Role.input)
OUTPUT = _of(Role.output, Role.activation_gradient)
LAYER = _of(Role.layer_input, Role.layer_output, Role.activation_gradient)
LAYER_INPUT = _of(Role.layer_input)
LOSS_INPUT = _of(Role.layer_input, Role.label)
GRADIENT = _of(Role.gradient)
ACTIVATION_GRADIENT = _of(Role.activation_gradient)
LOSS = _of(Role.loss)
BEYOND_LOSS = ~_of(Role.loss, Role.metric)
LEARNING_RATE = _of(Role.learning_rate)
OPTIMIZER_VARIABLE = _of(Role.optimizer_variable)
