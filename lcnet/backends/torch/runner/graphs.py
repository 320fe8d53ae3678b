"""CUDA graphs. A step has hundreds of small kernels, and launching them from Python takes longer than running them."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import torch

from lcnet.backends.torch.device import exact_and_tuned
from lcnet.errors import LcnetError

# CUDA allows one capture at a time in a process. Replays take no part in this lock.
_CAPTURING = threading.Lock()


class Graphs:
    """One net's graphs on one stream. They never run at once, so they share a pool of memory."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self._stream = stream
        self._graphs: dict[tuple[Hashable, int], torch.cuda.CUDAGraph] = {}

    def start(self, kind: Hashable, size: int, step: Callable[[], None]) -> None:
        """Queue a step. The first step of each kind and size is recorded, and stands in for later ones."""
        with torch.cuda.stream(self._stream):  # This also chooses the stream's GPU.
            if (kind, size) not in self._graphs:
                with _CAPTURING, torch.inference_mode(), exact_and_tuned(None):
                    self._graphs[kind, size] = self._capture(size, step)
            self._graphs[kind, size].replay()

    def _capture(self, size: int, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        step()  # Triton compiles and cuDNN tunes itself, which a capture would not allow.
        self._stream.synchronize()
        if all(size > other for _, other in self._graphs):
            # The pool's blocks are too small for a larger batch. Start a new pool, whose blocks smaller ones can split.
            self._graphs.clear()
            torch.cuda.empty_cache()
        pool = next((graph.pool() for graph in self._graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        with _own_workspace():
            graph.capture_begin(pool, capture_error_mode="relaxed")  # Other threads may go on using the GPU.
            try:
                step()
            finally:
                graph.capture_end()
        return graph


@contextmanager
def _own_workspace() -> Iterator[None]:
    """Make cuBLAS take its scratch memory from the pool of the graph that is captured meanwhile.

    Otherwise the graph would point into PyTorch's shared workspace, which `torch.compile` frees whenever it likes.
    """
    if (forget_workspaces := getattr(torch._C, "_cuda_clearCublasWorkspaces", None)) is None:
        raise LcnetError(f"lcnet cannot use CUDA with PyTorch {torch.__version__}; it knows versions 2.5 to 2.13")
    forget_workspaces()
    try:
        yield
    finally:
        forget_workspaces()
