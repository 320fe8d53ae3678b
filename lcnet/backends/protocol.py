"""What every backend offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from lcnet.board.planes import PackedPlanes
from lcnet.board.policy import MoveLists, legal_places
from lcnet.files import StrPath
from lcnet.net.architecture import Architecture, Tower
from lcnet.net.net import Floats

Array = TypeVar("Array")


class Output(NamedTuple, Generic[Array]):
    """A net's answers for a batch, all for the side to move."""

    policy_logits: Array  # [n, 1858]
    value: Array  # [n], in [-1, 1]
    wdl: Array | None  # [n, 3]: the probabilities of a win, a draw and a loss.
    moves_left: Array | None  # [n], in plies.


@dataclass(frozen=True)
class Settings:
    """How to run a net. `threads` None means all the cores that the process may use."""

    device: str = "cpu"
    half: bool = False
    threads: int | None = None
    tensorflow_python: StrPath | None = None  # The interpreter for the TensorFlow process, if not this one.


class Backend(ABC):
    """Built as `Backend(net, settings)`, and safe to call from several threads.

    A batch is never empty. Results are new float32 arrays. An overflow inside the net must reach them as
    NaN or infinity, which the evaluator turns into an error.
    """

    best_batch = 64  # About the smallest batch that runs at the full rate.
    largest_batch = 256  # For `forward_legal`.
    batches_out = 1  # How many calls at once it takes to keep the device busy.

    @abstractmethod
    def forward(self, planes: Floats) -> Output[Floats]:
        """`planes` is C-contiguous [n, 112, 8, 8]."""

    def forward_legal(self, planes: PackedPlanes, moves: MoveLists) -> Output[Floats]:
        """As `forward`, but the policy is flat, with one logit for each of the moves."""
        return keep_legal(self.forward(planes.unpacked()), moves)

    def prepare(self) -> None:  # noqa: B027
        """Do now whatever would delay the first `forward_legal` of each size."""

    @abstractmethod
    def activations(self, planes: Floats, layers: Sequence[str]) -> dict[str, Floats]:
        """The outputs of the named layers: any of `tap_names`, and finer ones where the backend has them."""


def empty_output(architecture: Architecture, policy_shape: tuple[int, ...], count: int) -> Output[Floats]:
    """Arrays for the answers to so many positions."""
    wdl = np.empty((count, 3), np.float32) if architecture.value.wdl else None
    moves_left = np.empty(count, np.float32) if architecture.moves_left else None
    return Output(np.empty(policy_shape, np.float32), np.empty(count, np.float32), wdl, moves_left)


def keep_legal(output: Output[Floats], moves: MoveLists) -> Output[Floats]:
    return Output(output.policy_logits.take(legal_places(moves)), *output[1:])


def tap_names(architecture: Architecture) -> list[str]:
    """The layers whose outputs every backend can hand out, in the order that data flows.

    The stem and the blocks of a tower give [n, channels, 8, 8]; the stem and the encoders of a transformer give
    [n, 64, width]. Heads give what precedes their last squashing: "policy" [n, 1858], "value" [n, 3] or [n, 1], and
    "moves_left" [n, 1].
    """
    body = architecture.body
    kind, count = ("blocks", len(body.blocks)) if isinstance(body, Tower) else ("encoders", len(body.encoders))
    heads = ["policy", "value", "moves_left"] if architecture.moves_left else ["policy", "value"]
    return ["stem", *(f"{kind}.{index}" for index in range(count)), *heads]
