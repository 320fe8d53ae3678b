"""The Numba backend: it cuts a batch into groups, and hands them to a team of threads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lcnet.backends.numba.host import LANES, usable_cores
from lcnet.backends.numba.lowering import Lowering, Variant
from lcnet.backends.numba.memory import round_up
from lcnet.backends.numba.program import Constants, Program
from lcnet.backends.numba.team import free_team
from lcnet.backends.protocol import Backend, Output, Settings, keep_legal, tap_names
from lcnet.board.planes import PackedPlanes
from lcnet.board.policy import MoveLists
from lcnet.errors import LcnetError, check_choice
from lcnet.forking import FORK_LOCK
from lcnet.net.architecture import MOVES, PLANES, SQUARES, Tower
from lcnet.net.net import Floats, Net
from lcnet.net.padding import ungrouped

BATCH_PER_THREAD = 36  # A whole number of groups.
MAX_PARTS = 8  # Threads that can usefully share one layer.
WORK_PER_CALL = 2e9  # Parameters times positions for one thread, about half a second: Ctrl-C waits for a call's end.


class Sizes(NamedTuple):
    """Counts of positions, as measured on Zen 5."""

    group: int  # At most. A larger group reads the weights less often, and a smaller one stays in the cache.
    direct: int  # Up to this size of group, `convolve_directly` is faster than `convolve`.
    shared: int  # Up to this size of batch, cutting each layer into parts is faster than giving threads uneven work.


# Narrower vectors make arithmetic the cost, and `convolve_directly` does more of it.
NARROW_TOWER, WIDE_TOWER = (Sizes(9, 1, 1), Sizes(12, 2, 3)) if LANES == 16 else (Sizes(9, 0, 1), Sizes(12, 1, 1))
TRANSFORMER = Sizes(8, 0, 7)


class NumbaBackend(Backend):
    def __init__(self, net: Net, settings: Settings) -> None:
        if settings.device != "cpu":
            raise LcnetError(f"the numba backend runs on the CPU only; use the torch backend for {settings.device}")
        self._net, self._half = ungrouped(net).folded(), settings.half
        cores, body = usable_cores(), net.architecture.body
        self._threads = min(settings.threads or cores, cores)
        self.best_batch = BATCH_PER_THREAD * self._threads
        self.largest_batch = max(Backend.largest_batch, self.best_batch)
        self._convolves, self._can_pick = isinstance(body, Tower), net.architecture.policy.kind != "attention"
        self._sizes = TRANSFORMER if not self._convolves else NARROW_TOWER if body.width <= 64 else WIDE_TOWER
        self._chunk = self._threads * round_up(int(WORK_PER_CALL / net.parameter_count) + 1, self._sizes.group)
        self._constants = Constants()
        self._lowerings: dict[Variant, Lowering] = {}

    def forward(self, planes: Floats) -> Output[Floats]:
        return self._answer(planes, None)

    def forward_legal(self, planes: PackedPlanes, moves: MoveLists) -> Output[Floats]:
        return keep_legal(self._answer(planes.unpacked(), moves), moves)

    def _answer(self, planes: Floats, wanted: MoveLists | None) -> Output[Floats]:
        """Given the legal moves, the logits of all others may be left at 0."""
        policy, results, _ = self._run(planes, (), wanted)
        architecture = self._net.architecture
        wdl = results[:, 1:4].copy() if architecture.value.wdl else None
        return Output(policy, results[:, 0].copy(), wdl, results[:, 4].copy() if architecture.moves_left else None)

    def activations(self, planes: Floats, layers: Sequence[str]) -> dict[str, Floats]:
        for layer in layers:
            check_choice("a layer of the numba backend", layer, tap_names(self._net.architecture))
        _, results, lowering = self._run(planes, tuple(layers), None)
        places = {layer: lowering.tap_places[layer] for layer in layers}
        return {layer: results[:, place].reshape(-1, *shape).copy() for layer, (place, shape) in places.items()}

    def _lower(self, variant: Variant) -> Lowering:
        """Each variant is built, and its weights packed, when it is first needed."""
        if variant in self._lowerings:
            return self._lowerings[variant]
        with FORK_LOCK:
            if variant not in self._lowerings:
                program = Program(self._constants, self._sizes.group)
                with np.errstate(all="ignore"):
                    lowering = self._lowerings[variant] = Lowering(self._net, program, self._half, variant)
                for name in lowering.spent:
                    del self._net.tensors[name]
        return self._lowerings[variant]

    def _run(self, planes: Floats, taps: tuple[str, ...], wanted: MoveLists | None) -> tuple[Floats, Floats, Lowering]:
        planes = np.ascontiguousarray(planes, np.float32)
        if planes.shape[1:] != (PLANES, 8, 8):
            raise LcnetError(f"planes must have the shape [n, {PLANES}, 8, 8]; found {list(planes.shape)}")
        total = len(planes)
        offsets, indices = (wanted.offsets.ctypes.data, wanted.indices.ctypes.data) if wanted else (0, 0)
        with free_team(self._threads) as team:
            parts = min(team.size, MAX_PARTS) if total <= self._sizes.shared and total % team.size else 1
            direct = self._convolves and (parts > 1 or total <= self._sizes.direct * team.size)
            lowering = self._lower(Variant(direct, self._can_pick and bool(wanted), taps))
            size = lowering.result_size
            policy, results = np.empty((total, MOVES), np.float32), np.empty((total, size), np.float32)
            for first in range(0, total, self._chunk):
                count = min(self._chunk, total - first)
                groups = 1 if parts > 1 else min(count, round_up(-(-count // self._sizes.group), team.size))
                team.run(
                    lowering.steps,
                    lowering.program.scratch,
                    count,
                    groups,
                    parts,
                    planes.ctypes.data + first * PLANES * SQUARES * 4,
                    policy.ctypes.data + first * MOVES * 4,
                    results.ctypes.data + first * size * 4,
                    size,
                    offsets + first * 8,
                    indices,
                )
        return policy, results, lowering
