"""Runs the built-in rules, and rules of your own, over a trial's steps."""

from __future__ import annotations

import abc
import bisect
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import _core
from ._core import Analysis, Finding
from .exceptions import (
    RuleEvaluationConditionMet,
    StepUnavailable,
    TensorUnavailable,
    TensorUnavailableForStep,
)
from .trials import Trial, create_trial

_POLL_SECONDS = 0.2


class Rule(abc.ABC):
    """Subclass it, and define `invoke_at_step`."""

    advice = ""
    """What `analyze` tells the reader to try."""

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


def _judge(rule: Rule) -> _core.RuleChoice:
    trial = rule.base_trial
    steps = trial.steps()
    fired, needs = [], "" if steps else "a saved step"
    try:
        fired = invoke_rule(rule, end_step=steps[-1] + 1) if steps else []
    except (StepUnavailable, TensorUnavailable, TensorUnavailableForStep) as error:
        needs = f"what the trial lacks: {error}"
    first = trial.step(fired[0]) if fired else None
    message = f"{rule.rule_name} fires at {len(fired)} of {len(steps)} saved steps."
    return _core.RuleChoice.judged(rule.rule_name, rule.advice, first, message, needs)


def analyze(
    trial: Trial | str | os.PathLike[str],
    rules: str | Iterable[str] = (),
    *,
    rules_file: str | os.PathLike[str] = "",
    own_rules: Iterable[Rule] = (),
) -> Analysis:
    """The diagnosis of `trial-analyze DIR`, with `rules` as `--rule` takes them, or else all.

    What `own_rules` find is ranked with the rest.
    """
    if not isinstance(trial, Trial):
        trial = create_trial(trial)
    choices = _choose(rules, rules_file) + [_judge(rule) for rule in own_rules]
    return _core.analyze(trial._current(), choices)


def follow(
    path: str | os.PathLike[str],
    rules: str | Iterable[str] = (),
    *,
    rules_file: str | os.PathLike[str] = "",
    stop: bool = False,
    report: Callable[[Finding], None] = print,
) -> Analysis:
    """Like `trial-analyze DIR --follow`: reports as the run goes, and returns when it is over."""
    return _core.follow(Path(path), _choose(rules, rules_file), stop, report)


def _choose(rules: str | Iterable[str], file: str | os.PathLike[str]) -> list[_core.RuleChoice]:
    return _core.choose_rules([rules] if isinstance(rules, str) else list(rules), os.fspath(file))
