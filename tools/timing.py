"""Timing on a noisy machine: contenders take short turns, and are compared round by round."""

import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

ROUNDS, FEWEST_ROUNDS = 9, 3  # Slow calls get fewer.
PAUSE = 0.06  # Seconds for the last contender's threads to stop spinning.

Call = Callable[[], object]


def race(calls: Mapping[str, Call], seconds: float, pause: float = PAUSE) -> dict[str, float]:
    """The seconds that each call takes, from about `seconds` of each.

    The first contender's time is its median. Each other's is set by the median of its ratios to the first, by round.
    """
    for call in calls.values():
        call()
    rounds: list[list[float]] = []
    while len(rounds) < FEWEST_ROUNDS or (
        len(rounds) < ROUNDS and max(map(sum, zip(*rounds, strict=True))) < 3 * seconds
    ):
        rounds.append([_turn(call, seconds / ROUNDS, pause) for call in calls.values()])
    first = statistics.median(times[0] for times in rounds)
    return {name: first * statistics.median(t[index] / t[0] for t in rounds) for index, name in enumerate(calls)}


def _turn(call: Call, seconds: float, pause: float) -> float:
    time.sleep(pause)
    marks = [time.perf_counter()]
    while marks[-1] < marks[0] + seconds:
        call()
        marks.append(time.perf_counter())
    return statistics.median_low(stop - start for start, stop in pairwise(marks))


def program(command: Sequence[object], **options: object) -> Callable[[], str]:
    """A call that runs a program to its end, and gives what it printed."""
    words = list(map(str, command))
    return lambda: subprocess.run(words, check=True, capture_output=True, text=True, **options).stdout
