"""How far one model's answers are from a teacher's. With this, training holds heads and pruning mends a net."""

from collections.abc import Mapping

import torch
from torch import Tensor

_ILLEGAL_LOGIT = -1e9
_PLIES_UNIT = 100.0  # So many plies count as much as an opposite verdict.

Heads = Mapping[str, Tensor]  # Logits by a head's name, as `LeelaModel.head_logits` gives them.


def legal_only(logits: Tensor, legal: Tensor) -> Tensor:
    return logits.where(legal, _ILLEGAL_LOGIT)


def as_points(heads: Heads, legal: Tensor) -> Tensor:
    """A row for each position, in which distance means disagreement: the roots of all the heads' probabilities."""
    points = []
    for name, logits in heads.items():
        if name == "moves_left":
            points.append(logits / _PLIES_UNIT)
        else:
            points.append((_outcome_logits(name, logits, legal).log_softmax(dim=1) / 2).exp())
    return torch.cat(points, dim=1)


def disagreement(student: Heads, teacher: Heads, legal: Tensor) -> Tensor:
    """For each position, the squared distance between two models on the teacher's heads."""
    learned = as_points({name: student[name] for name in teacher}, legal)
    return (learned - as_points(teacher, legal)).square().sum(dim=1)


def drift(name: str, after: Tensor, before: Tensor, legal: Tensor) -> Tensor:
    """For each position, how far a head's answer has moved: in plies, in value, or in probability given elsewhere."""
    if name == "moves_left":
        return (after.relu() - before.relu()).abs()[:, 0]
    change = _outcome_logits(name, after, legal).softmax(dim=1) - _outcome_logits(name, before, legal).softmax(dim=1)
    return change.abs().sum(dim=1) / 2 if name.startswith("policy") else (change[:, 0] - change[:, -1]).abs()


def _outcome_logits(name: str, logits: Tensor, legal: Tensor) -> Tensor:
    if name.startswith("policy"):
        return legal_only(logits, legal)
    return logits if logits.shape[1] == 3 else torch.cat([logits, -logits], dim=1)  # tanh is a softmax of two.
