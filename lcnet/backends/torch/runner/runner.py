"""Takes a batch from NumPy through a lane and the network, and back."""

import os
import shutil
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from lcnet.backends.protocol import Output
from lcnet.backends.torch.device import exact_and_tuned, using_threads
from lcnet.backends.torch.model import as_tensor
from lcnet.backends.torch.runner.graphs import Graphs
from lcnet.backends.torch.runner.lanes import SIZES, Lane, move_room, next_lane, open_lanes, static_size
from lcnet.backends.torch.runner.network import Network
from lcnet.backends.torch.runner.plain import PlainKernels
from lcnet.board.planes import PackedPlanes
from lcnet.board.policy import MoveLists, legal_places
from lcnet.net.architecture import MOVES
from lcnet.net.net import Floats, Net


class Runner:
    """Safe to call from several threads. A batch has at most `SIZES[-1]` positions."""

    def __init__(self, net: Net, device: torch.device, half: bool, threads: int | None) -> None:
        self._device, self._threads = device, threads
        self._network = Network(net, device, torch.float16 if half else torch.float32, choose_kernels(device, half))
        self.lanes = open_lanes(device)
        self._graphs = {lane: Graphs(lane.stream) for lane in self.lanes if lane.stream}
        self.pads = device.type != "cpu"
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()  # The lanes' streams would not wait for the weights.

    def forward(self, planes: Floats) -> Output[Floats]:
        count, lane = len(planes), next_lane(self.lanes)
        with lane.lock, using_threads(self._threads):
            lane.planes(count, self._network.dtype).copy_(as_tensor(planes).flatten(2))
            self._run(lane, count, is_packed=False)
            logits = lane.logits.numpy()[: count * MOVES].reshape(count, MOVES)
            return self._collect(lane, logits, count)

    def forward_legal(self, planes: PackedPlanes, moves: MoveLists) -> Output[Floats]:
        """For a batch whose moves fit in `move_room`."""
        count, places = len(planes.masks), legal_places(moves)
        lane = next_lane(self.lanes)
        with lane.lock:
            lane.masks.numpy()[:count] = planes.masks
            lane.values.numpy()[:count] = planes.values
            lane.places.numpy()[: len(places)] = places
            lane.places.numpy()[len(places) :] = 0  # An earlier, larger batch has left places that this one lacks.
            self._run(lane, count, is_packed=True)
            return self._collect(lane, lane.logits.numpy()[: len(places)], count)

    def prepare(self) -> None:
        """Capture the graphs for packed batches of all sizes, so that no later call has to."""
        for lane in self._graphs:
            for size in reversed(SIZES):
                with lane.lock:
                    lane.places.numpy()[:] = 0
                    self._run(lane, size, is_packed=True)

    def _run(self, lane: Lane, count: int, is_packed: bool) -> None:
        """Rows past `count` hold what earlier batches left there. No position's answer depends on another row."""
        size = static_size(count) if self.pads else count
        if graphs := self._graphs.get(lane):
            graphs.run(is_packed, size, partial(self.step, lane, size, is_packed))
        else:
            with torch.inference_mode(), exact_and_tuned(self._threads):
                self.step(lane, size, is_packed)

    def step(self, lane: Lane, size: int, is_packed: bool) -> None:
        """From a lane's inputs to its outputs. On CUDA all of it is queued, and nothing is waited for."""
        network, queues = self._network, lane.stream is not None

        def send(buffer: Tensor) -> Tensor:
            return buffer.to(self._device, non_blocking=queues)

        if is_packed:
            ranks = send(lane.masks[:size]).view(torch.uint8).unflatten(1, (-1, 8))
            logits, *heads = network(network.expand(ranks, send(lane.values[:size])))
            logits = logits.flatten().index_select(0, send(lane.places[: move_room(size)]))
        else:
            logits, *heads = network(send(lane.planes(size, network.dtype)).transpose(1, 2).contiguous())
        for buffer, result in zip((lane.logits, *lane.heads), (logits.flatten(), *heads), strict=True):
            if result is not None:
                buffer[: len(result)].copy_(result, non_blocking=queues)

    def _collect(self, lane: Lane, logits: Floats, count: int) -> Output[Floats]:
        net = self._network.architecture
        value, wdl, moves_left = (np.array(head.numpy()[:count]) for head in lane.heads)
        return Output(logits.copy(), value, wdl if net.value.wdl else None, moves_left if net.moves_left else None)


def choose_kernels(device: torch.device, half: bool) -> PlainKernels:
    """Triton's for fp16, where they can run: from NVIDIA's Ampere on, with the C compiler that Triton itself needs."""
    is_able = device.type == "cuda" and torch.version.cuda and torch.cuda.get_device_capability(device) >= (8, 0)
    has_compiler = "CC" in os.environ or shutil.which("gcc") or shutil.which("clang")
    if not (half and is_able and has_compiler and find_spec("triton")):
        return PlainKernels()
    from lcnet.backends.torch.runner.fused import FusedKernels

    return FusedKernels()
