"""Interleaved timing, and the rows that table.py prints."""

import os
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Turn = Callable[[], float]
"""Does a piece of work, and returns the seconds that count."""

EFFORT = float(os.environ.get("BENCH_EFFORT", 1))
_LEAST_TURNS = 3


class Figure(NamedTuple):
    """A median in seconds, and its standard error."""

    median: float
    error: float = 0.0

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Figure":
        low, middle, high = statistics.quantiles(samples)
        return cls(middle, 0.93 * (high - low) / len(samples) ** 0.5)


def timed(work: Callable[[], object]) -> Turn:
    def turn() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return turn


def in_turns(turns: Mapping[str, Turn], seconds: float) -> dict[str, list[float]]:
    """Each round runs all in a random order. One that is far slower than the first drops out."""
    samples: dict[str, list[float]] = {name: [] for name in turns}
    spent = dict.fromkeys(turns, 0.0)
    first = next(iter(turns))
    share = EFFORT * seconds / len(turns)
    for turn in turns.values():
        turn()
    while spent[first] < share or len(samples[first]) < _LEAST_TURNS:
        for name in random.sample(list(turns), len(turns)):
            if name == first or spent[name] < 2 * share or len(samples[name]) < _LEAST_TURNS:
                start = time.perf_counter()
                samples[name].append(turns[name]())
                spent[name] += time.perf_counter() - start
    return samples


def added(samples: Sequence[float], plain: Sequence[float]) -> Figure:
    """What a variant adds to the plain turn of the same round."""
    return Figure.of([own - base for own, base in zip(samples, plain, strict=False)])


def ratios(ours: Figure, others: Mapping[str, Figure]) -> list[str]:
    """Ours over each of the others. A figure within two errors of zero gives no ratio."""
    if ours.median <= 2 * ours.error:
        return ["lost in the noise"]
    return [
        f"{ours.median / theirs.median:.3g}x {name}"
        for name, theirs in others.items()
        if theirs.median > 2 * theirs.error
    ]


def row(case: str, ours: Figure, *remarks: str, cpu: float | None = None) -> None:
    print(case, *ours, "" if cpu is None else cpu, ", ".join(remarks), sep="\t", flush=True)
