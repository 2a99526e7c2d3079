"""Runs the built-in rules, and rules of your own, over a trial's steps."""

from __future__ import annotations

import abc
import bisect
import logging
import os
import time
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path

from . import _core
from ._core import Analysis, Finding
from .exceptions import (
    RuleEvaluationConditionMet,
    StepNotYetAvailable,
    StepUnavailable,
    TensorUnavailable,
    TensorUnavailableForStep,
)
from .trials import Trial, create_trial

_POLL_SECONDS = 0.2
_LACKS = (StepUnavailable, TensorUnavailable, TensorUnavailableForStep)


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


def _fires(rule: Rule, step: int) -> bool:
    for other in rule.other_trials:
        while not other.has_passed_step(step):
            time.sleep(_POLL_SECONDS)
    return bool(rule.invoke_at_step(step))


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
        try:
            fires = _fires(rule_obj, step)
        except _LACKS as error:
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


def _own(rule: Rule, steps: Container[int] | None = None) -> _core.RuleChoice:
    """Has the engine call `rule` at each step, or only at `steps`."""

    def invoke(step: int) -> bool | str | None:
        if steps is not None and step not in steps:
            return None
        try:
            return _fires(rule, step)
        except (*_LACKS, StepNotYetAvailable) as error:
            return str(error)

    return _core.RuleChoice.in_python(rule.rule_name, rule.advice, invoke)


def analyze(
    trial: Trial | str | os.PathLike[str],
    rules: str | Iterable[str] = (),
    *,
    rules_file: str | os.PathLike[str] = "",
    own_rules: Iterable[Rule] = (),
) -> Analysis:
    """The diagnosis of `trial-analyze DIR`, with `rules` as `--rule` takes them, or else all.

    `own_rules` run beside them, and what they find is ranked with the rest.
    """
    if not isinstance(trial, Trial):
        trial = create_trial(trial)
    # A rule refreshes a live trial as it reads, so it is held to the steps that there are now.
    own = [_own(rule, set(rule.base_trial.steps())) for rule in own_rules]
    return _core.analyze(trial._current(), _choose(rules, rules_file) + own)


def follow(
    path: str | os.PathLike[str],
    rules: str | Iterable[str] = (),
    *,
    rules_file: str | os.PathLike[str] = "",
    own_rules: Iterable[Rule] = (),
    stop: bool = False,
    report: Callable[[Finding], None] = print,
) -> Analysis:
    """Like `trial-analyze DIR --follow`: reports as the run goes, and returns when it is over."""
    choices = _choose(rules, rules_file) + [_own(rule) for rule in own_rules]
    return _core.follow(Path(path), choices, stop, report)


def _choose(rules: str | Iterable[str], file: str | os.PathLike[str]) -> list[_core.RuleChoice]:
    return _core.choose_rules([rules] if isinstance(rules, str) else list(rules), os.fspath(file))
