"""What a run has changed, measured on the held-out games and on the net as its file holds it."""

import math
from typing import NamedTuple

import numpy as np
import torch

from lcnet.bulk.accuracy import Z
from lcnet.net.net import Net
from lcnet.training.dataset import Dataset
from lcnet.training.imitation import drift
from lcnet.training.learner import Learner, Score, Teacher
from lcnet.training.plan import Plan


class Verdict(NamedTuple):
    score: Score
    gain: tuple[float, float] | None  # The 95% interval of the gain in the share of moves matched.
    drift: dict[str, float]  # Each head's mean, as `imitation.drift` measures it.


@torch.no_grad()
def judge(written: Net, teacher: Teacher | None, dataset: Dataset, plan: Plan, device: str) -> Verdict:
    """Without a `teacher`, as after random weights, there is only the score."""
    examples, after = dataset.held_out, Learner(written, plan, [], device, teacher)
    if teacher is None:
        return Verdict(after.score(examples), None, {})
    before = Learner(teacher.net, plan, [], device)
    totals: dict[str, float] = {}
    for lesson in after.lessons(examples):
        old, legal = before.answer(lesson)
        for name, logits in after.answer(lesson)[0].items():
            totals[name] = totals.get(name, 0) + float(drift(name, logits, old[name], legal).sum())
    losses, hits = after.marks(examples)
    changes = hits.astype(int) - before.marks(examples)[1]
    means = {name: total / len(examples) for name, total in totals.items()}
    return Verdict(Score.of(examples, losses, hits), _gain_interval(changes, dataset.held_out_sizes), means)


def _gain_interval(changes: np.ndarray, sizes: list[int]) -> tuple[float, float] | None:
    """The moves of one game are not independent, so the variance is taken between games."""
    if len(sizes) < 2:
        return None
    gain, games = float(changes.mean()), len(sizes)
    by_game = np.add.reduceat(changes - gain, np.cumsum(sizes) - sizes)
    margin = Z * math.sqrt(by_game @ by_game * games / (games - 1)) / len(changes)
    return gain - margin, gain + margin
