"""Rules of your own, run over a trial's steps."""

from __future__ import annotations

import abc
import bisect
import logging
import time
from collections.abc import Iterable, Iterator

from .exceptions import (
    RuleEvaluationConditionMet,
    StepUnavailable,
    TensorUnavailable,
    TensorUnavailableForStep,
)
from .trials import Trial

_POLL_SECONDS = 0.2


class Rule(abc.ABC):
    """Subclass it, and define `invoke_at_step`."""

    def __init__(self, base_trial: Trial, other_trials: Iterable[Trial] | None = None) -> None:
        self.base_trial = base_trial
        self.other_trials = list(other_trials or ())
        self.trials = [base_trial, *self.other_trials]
        self.rule_name = type(self).__name__
        self.logger = logging.getLogger("tensortap")

    @abc.abstractmethod
    def invoke_at_step(self, step: int) -> bool | None:
        """Returns true if the rule fires at this global step."""


def _saved_steps(trial: Trial, start: int, end: int | None) -> Iterator[int]:
    """The saved steps in order, waiting for more until the run ends or passes `end`."""
    while True:
        ended = trial.loaded_all_steps or (end is not None and bool(trial.has_passed_step(end - 1)))
        steps = trial.steps()
        for step in steps[bisect.bisect_left(steps, start) :]:
            if end is not None and step >= end:
                return
            yield step
            start = step + 1
        if ended:
            return
        time.sleep(_POLL_SECONDS)


def invoke_rule(
    rule_obj: Rule, start_step: int = 0, end_step: int | None = None, raise_eval_cond: bool = False
) -> list[int]:
    """Runs a rule at each saved step, following a live run, and returns the steps where it fired.

    A step that lacks the rule's tensors is passed over, but if all do, that error is raised. With
    `raise_eval_cond`, the first firing raises RuleEvaluationConditionMet.
    """
    fired: list[int] = []
    evaluated = False
    lack: Exception | None = None
    for step in _saved_steps(rule_obj.base_trial, start_step, end_step):
        for other in rule_obj.other_trials:
            while not other.has_passed_step(step):
                time.sleep(_POLL_SECONDS)
        try:
            fires = rule_obj.invoke_at_step(step)
        except (StepUnavailable, TensorUnavailable, TensorUnavailableForStep) as error:
            lack = error
            continue
        evaluated = True
        if fires:
            condition = RuleEvaluationConditionMet(rule_obj.rule_name, step)
            if raise_eval_cond:
                raise condition
            rule_obj.logger.warning("%s", condition)
            fired.append(step)
    if lack is not None and not evaluated:
        raise lack
    return fired
