"""A model with its losses and its optimiser: one training step, and the score on held-out positions."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lcnet.backends.torch.device import find_device
from lcnet.backends.torch.layers import BatchNorm
from lcnet.backends.torch.model import LeelaModel
from lcnet.errors import LcnetError
from lcnet.net.net import Net
from lcnet.training.examples import CLOCK_PLANE, Examples, unpack_planes, unpack_policy
from lcnet.training.initialise import clock_scale, freeze, stem_weight
from lcnet.training.optimiser import Optimiser
from lcnet.training.plan import Plan

OPENING_PLIES = 10  # Maia's authors leave these out when they measure move matching.

_ILLEGAL_LOGIT = -1e9
_PLIES_UNIT, _MOVES_LEFT_WEIGHT = 20.0, 0.1  # The weight is relative to the value's.


class Score(NamedTuple):
    """How often the top move is the target's, in all positions and in those after the opening, and the mean loss."""

    positions: int
    correct: int
    later_positions: int
    later_correct: int
    loss: float

    @property
    def accuracy(self) -> float:
        return self.correct / self.positions

    def beats(self, other: "Score") -> bool:
        return (self.correct, -self.loss) > (other.correct, -other.loss)

    def __str__(self) -> str:
        text = f"{self.accuracy:.2%} of {self.positions:,} held-out moves matched"
        if self.later_positions:
            text += f" ({self.later_correct / self.later_positions:.2%} without the first {OPENING_PLIES} plies)"
        return f"{text}, loss {self.loss:.4f}"


class Lesson(NamedTuple):
    """A batch of examples, unpacked."""

    planes: Tensor  # [n, 112, 8, 8]
    legal: Tensor  # [n, 1858]
    policy: Tensor  # [n, 1858]
    wdl: Tensor  # [n, 3], or NaN.
    plies_left: Tensor  # [n], or NaN.


class Learner:
    """Trains a copy of a net. Only the batch norms named in `new_norms` follow the data; others keep their statistics.

    The model sees the 50-move clock scaled down, and its weights for it are scaled up, so that they learn at the pace
    of the rest. `to_net` undoes that exactly.
    """

    def __init__(self, net: Net, plan: Plan, new_norms: Collection[str], device: str = "cpu") -> None:
        self._plan, self._device, self._clock_scale = plan, find_device(device), clock_scale(net.architecture)
        self._is_cuda = self._device.type == "cuda"
        self._model = model = LeelaModel.from_net(net, train=True, device=device)
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        model.state_dict()[stem_weight(net.architecture)][:, CLOCK_PLANE] *= self._clock_scale
        frozen = freeze(model, plan.freeze)
        norms = {name: module for name, module in model.named_modules() if isinstance(module, BatchNorm)}
        self._live_norms = [
            norm
            for name, norm in norms.items()
            if name in new_norms and f"{name}.running_mean" not in frozen and f"{name}.running_var" not in frozen
        ]
        # A bias in front of a batch norm does nothing that the norm's own cannot.
        freeze(model, [f"{name.removesuffix('.norm')}.conv.bias" for name in norms])
        self.optimiser = Optimiser({name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad})

    def unpack(self, examples: Examples) -> Lesson:
        """The host's share of a step, which another thread may do. A GPU can fetch the result without waiting."""
        planes = unpack_planes(examples)
        planes[:, CLOCK_PLANE] /= self._clock_scale
        arrays = planes, *unpack_policy(examples), examples["wdl"], examples["plies_left"]
        tensors = (torch.from_numpy(np.require(array, requirements=["C", "O"])) for array in arrays)
        return Lesson._make(tensor.pin_memory() if self._is_cuda else tensor for tensor in tensors)

    def step(self, lesson: Lesson, number: int, rate: float) -> Tensor:
        """Learn from one batch. Its loss stays on the device, so the host need not wait for the step to end."""
        self._model.eval()
        for norm in self._live_norms:
            norm.train()
        loss = self._judge(lesson)[0].mean()
        if not loss.requires_grad:
            raise LcnetError("--freeze leaves nothing to train")
        loss.backward()
        self.optimiser.step(number, rate)
        return loss.detach()

    @torch.no_grad()
    def score(self, examples: Examples) -> Score:
        self._model.eval()
        size = self._plan.batch_size
        parts = [self._judge(self.unpack(examples[start : start + size])) for start in range(0, len(examples), size)]
        losses, hits = (torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True))
        later_hits = hits[examples["ply"] >= OPENING_PLIES]
        return Score(len(hits), int(hits.sum()), len(later_hits), int(later_hits.sum()), float(losses.mean()))

    def to_net(self) -> Net:
        net = self._model.to_net()
        net.tensors[stem_weight(net.architecture)][:, CLOCK_PLANE] /= self._clock_scale
        return net

    def _judge(self, lesson: Lesson) -> tuple[Tensor, Tensor]:
        """Each example's loss, and whether the model's top move is one that the target puts first."""
        planes, legal, policy, wdl, plies = (part.to(self._device, non_blocking=self._is_cuda) for part in lesson)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._plan.half):
            logits = self._model.logits(planes.contiguous(memory_format=torch.channels_last))

        moves = logits.policy.where(legal, _ILLEGAL_LOGIT)
        losses = functional.cross_entropy(moves, policy, reduction="none")
        hits = policy.gather(1, moves.argmax(dim=1, keepdim=True))[:, 0] == policy.amax(dim=1)

        is_known, wdl = wdl[:, 0].isfinite(), wdl.nan_to_num()
        if self._model.architecture.value.wdl:
            value_losses = functional.cross_entropy(logits.value, wdl, reduction="none")
        else:
            value_losses = is_known * (logits.value[:, 0].tanh() - (wdl[:, 0] - wdl[:, 2])).square()
        if logits.moves_left is not None:
            error = (logits.moves_left[:, 0] - plies.nan_to_num(0, 0, 0)) / _PLIES_UNIT
            huber = functional.huber_loss(error, torch.zeros_like(error), reduction="none")
            value_losses = value_losses + _MOVES_LEFT_WEIGHT * plies.isfinite() * huber
        return losses + self._plan.value_weight * value_losses, hits
