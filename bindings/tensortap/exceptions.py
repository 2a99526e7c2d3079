"""Everything that tensortap raises. `Error` is the base, and `ConfigError` is a ValueError too."""

from ._core import (
    ConfigError,
    DamagedTrial,
    Error,
    InvalidCollectionConfiguration,
    InvalidWorker,
    StepNotYetAvailable,
    StepUnavailable,
    TensorUnavailable,
    TensorUnavailableForStep,
    UnsupportedFormat,
)

__all__ = [
    "ConfigError",
    "DamagedTrial",
    "Error",
    "InvalidCollectionConfiguration",
    "InvalidWorker",
    "NoMoreData",
    "RuleEvaluationConditionMet",
    "StepNotYetAvailable",
    "StepUnavailable",
    "TensorUnavailable",
    "TensorUnavailableForStep",
    "UnsupportedFormat",
]


class NoMoreData(Error):
    """The run ended before the step that was waited for."""


class RuleEvaluationConditionMet(Error):
    """A custom rule fired."""

    def __init__(self, rule_name: str, step: int) -> None:
        super().__init__(rule_name, step)
        self.rule_name = rule_name
        self.step = step

    def __str__(self) -> str:
        return f"the rule {self.rule_name} fired at step {self.step}"
