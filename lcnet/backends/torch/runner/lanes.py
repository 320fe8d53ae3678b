"""The way to a device and back. A GPU has two lanes, so that one batch travels while another is computed."""

import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from lcnet.board.rules import MAX_MOVES
from lcnet.net.architecture import MOVES, PLANES, SQUARES

# A GPU runs only these sizes of batch, with a CUDA graph for each. Up to 16, a batch takes about as long as one board.
SIZES = (1, 4, 8, 16, 32, 48, 64, 96, 128, 160, 192, 224, 256, 320, 384, 448, 512)

_turns = itertools.count()


def static_size(count: int) -> int:
    return next(size for size in SIZES if size >= count)


def move_room(size: int) -> int:
    """How many legal moves a batch of this size may have. Positions from games have 30 on average."""
    return 64 * size + MAX_MOVES


class Lane:
    """The host's buffers for one batch. On CUDA they are pinned, and the lane has a stream."""

    def __init__(self, device: torch.device) -> None:
        is_cuda, most = device.type == "cuda", SIZES[-1]

        def buffer(*shape: int, dtype: DTypeLike = np.float32) -> Tensor:
            zeros = torch.from_numpy(np.zeros(shape, dtype))  # NumPy's take no memory until they are written.
            return zeros.pin_memory() if is_cuda else zeros

        self.lock = threading.Lock()
        self.turn = 0  # When it was last chosen.
        self.stream = torch.cuda.Stream(device) if is_cuda else None

        # A batch goes out as whole planes, or as packed ones with each legal move's place among all the logits.
        self._planes = buffer(most * PLANES * SQUARES)
        self.masks, self.values = buffer(most, PLANES, dtype=np.int64), buffer(most, PLANES)
        self.places = buffer(move_room(most), dtype=np.int32)

        # It comes back as all the logits or those of the legal moves, and as the other heads.
        self.logits = buffer(most * MOVES)
        self.heads = buffer(most), buffer(most, 3), buffer(most)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Sole use of the lane. After Ctrl-C the device may still be reading the buffers, so that is waited for."""
        with self.lock:
            try:
                yield
            except KeyboardInterrupt:
                self.wait()
                raise

    def wait(self) -> None:
        """Until the outputs of the batch that was last started are in the buffers."""
        if self.stream:
            self.stream.synchronize()

    def planes(self, count: int, dtype: torch.dtype) -> Tensor:
        """[count, 112, 64]. One buffer serves both precisions."""
        return self._planes.view(dtype)[: count * PLANES * SQUARES].view(count, PLANES, SQUARES)


def open_lanes(device: torch.device) -> Sequence[Lane]:
    return _cuda_lanes(device) if device.type == "cuda" else [Lane(device)]


@functools.cache
def _cuda_lanes(device: torch.device) -> Sequence[Lane]:
    """All nets on a GPU share these, and they are never freed: freeing pinned memory would disturb a capture."""
    return [Lane(device), Lane(device)]


def next_lane(lanes: Sequence[Lane]) -> Lane:
    """The first lane that is free, or else the one that has been busy for longest."""
    lane = min(lanes, key=lambda lane: lane.turn if lane.lock.locked() else -1)
    lane.turn = next(_turns)
    return lane
