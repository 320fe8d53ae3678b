"""CUDA graphs. A step has hundreds of small kernels, and launching them from Python takes longer than running them."""

import threading
from collections.abc import Callable, Hashable

import torch

from lcnet.backends.torch.device import exact_and_tuned

# CUDA allows one capture at a time in a process. Replays take no part in this lock.
_CAPTURING = threading.Lock()


class Graphs:
    """One net's graphs on one stream. They never run at once, so they share a pool of memory."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self._stream = stream
        self._graphs: dict[tuple[Hashable, int], torch.cuda.CUDAGraph] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._largest = 0

    def start(self, kind: Hashable, size: int, step: Callable[[], None]) -> None:
        """Queue a step. The first step of each kind and size is recorded, and stands in for later ones."""
        with torch.cuda.stream(self._stream):  # This also chooses the stream's GPU.
            if (kind, size) not in self._graphs:
                self._capture(kind, size, step)
            self._graphs[kind, size].replay()

    def _capture(self, kind: Hashable, size: int, step: Callable[[], None]) -> None:
        with _CAPTURING, torch.inference_mode(), exact_and_tuned(None):
            step()  # Triton compiles and the libraries choose their kernels, which a capture would not allow.
            if size > self._largest:  # A pool's blocks can be split and never joined, so small ones would be wasted.
                self._stream.synchronize()
                self._graphs.clear()
                self._pool, self._largest = torch.cuda.graph_pool_handle(), size
                torch.cuda.empty_cache()
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(self._pool, capture_error_mode="relaxed")  # Other threads may go on using the GPU.
            try:
                step()
            finally:
                graph.capture_end()
            self._graphs[kind, size] = graph
