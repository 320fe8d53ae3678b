"""Boards to evaluations."""

import logging
import math
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple, Self, TypeVar

import chess
import numpy as np
from numpy.typing import ArrayLike

from lcnet.backends.protocol import Output, Settings, empty_output, tap_names
from lcnet.backends.registry import choose_backend, choose_device, create_backend, has_half
from lcnet.batcher import Batcher
from lcnet.board.bitboards import Integers
from lcnet.board.planes import HISTORY_FILLS, encode_planes, pack_planes
from lcnet.board.policy import is_finite, list_moves, rank_moves
from lcnet.board.records import read_boards, to_chess_move
from lcnet.board.rules import Moves
from lcnet.catalogue import open_net, rereader
from lcnet.errors import LcnetError, UsageError, check_option
from lcnet.files import StrPath
from lcnet.forking import watch_for_forks
from lcnet.net.architecture import MOVES, PLANES
from lcnet.net.net import Floats, Net
from lcnet.pipeline import executor_for, map_ahead

_log = logging.getLogger("lcnet")

_KEPT_UNPICKLED = 4
_MANY_POSITIONS = 64

Records = tuple[Integers, Integers]  # Positions, and the rows to evaluate.
Part = TypeVar("Part")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Evaluation:
    """What a net says of one position, for the side to move."""

    best_move: chess.Move | None  # None in mate and stalemate.
    value: float  # From -1, a loss, to 1, a win.
    wdl: tuple[float, float, float] | None  # The probabilities of a win, a draw and a loss.
    moves_left: float | None  # In plies.
    _moves: bytes = field(repr=False)
    _probabilities: bytes = field(repr=False)

    @cached_property
    def policy(self) -> Mapping[chess.Move, float]:
        """The probability of each legal move, best first."""
        moves = map(to_chess_move, memoryview(self._moves).cast("h"))
        return dict(zip(moves, memoryview(self._probabilities).cast("f"), strict=True))

    def to_dict(self) -> dict[str, Any]:
        """The result for `json.dumps`, with moves in UCI. The fields are those of a row of `lcnet eval`."""
        return {
            "best_move": self.best_move.uci() if self.best_move else None,
            "value": self.value,
            "wdl": list(self.wdl) if self.wdl else None,
            "moves_left": self.moves_left,
            "policy": {move.uci(): probability for move, probability in self.policy.items()},
        }


class Scores(NamedTuple):
    """The evaluations of n positions as arrays. The moves of position i lie from `offsets[i]` to `offsets[i + 1]`."""

    offsets: Integers  # [n + 1]
    moves: Moves  # Best first within each position.
    probabilities: Floats
    value: Floats  # [n]
    wdl: Floats | None  # [n, 3]
    moves_left: Floats | None  # [n]


class Evaluator:
    """A net that is ready to run; `load` makes one. Its methods are safe to call from several threads."""

    def __init__(
        self,
        net: Net,
        backend: str,
        settings: Settings,
        history_fill: str,
        temperature: float,
        read_again: Callable[[], Net] | None = None,
    ) -> None:
        """With `read_again`, the evaluator need not keep the net's tensors in case it is pickled."""
        self.architecture = net.architecture
        self.metadata = net.metadata
        self.backend = backend
        self.settings = settings
        self.history_fill = history_fill
        self.temperature = temperature
        self._backend = create_backend(backend, net, settings)
        self.best_batch = self._backend.best_batch
        self.largest_batch = self._backend.largest_batch
        self.batches_out = self._backend.batches_out
        self._executor = executor_for(self.batches_out)
        self._batcher: Batcher[Records, Evaluation] = Batcher(self.largest_batch)
        self._identity = secrets.token_hex()
        self._read_again: Callable[[], Net] = cache(read_again) if read_again else lambda: net
        watch_for_forks(self)

    def restart_in_child(self) -> None:
        self._executor = executor_for(self.batches_out)

    def __copy__(self) -> Self:
        """A second evaluator on the same backend, whose temperature and history fill can be set apart."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _batcher=Batcher(self.largest_batch))
        watch_for_forks(twin)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        net = replace(self._read_again(), architecture=self.architecture, metadata=dict(self.metadata))
        return _unpickle, (self._identity, net, self.backend, self.settings, self.history_fill, self.temperature)

    def evaluate(self, board: chess.Board) -> Evaluation:
        """Evaluate a board, with its move stack as the history. Calls that arrive together share a batch."""
        return self._batcher.ask(read_boards([board]), self._evaluate_together)

    def evaluate_many(self, boards: Iterable[chess.Board]) -> list[Evaluation]:
        """Evaluate boards in batches. Each is read as it arrives, so a generator may yield one board as it changes."""
        parts = self._map(lambda records: self._score(*records), self._read_batches(boards))
        return [result for scores in parts for result in _to_evaluations(scores)]

    def evaluate_positions(self, positions: Integers, rows: Integers) -> Scores:
        """Evaluate the records of `lcnet.board.rules` that lie in `rows`, with no Python object for each."""
        if len(rows) <= self.largest_batch:
            return self._score(positions, rows)
        return _join_scores(list(self._map(partial(self._score, positions), self._split(rows))))

    def submit(self, positions: Integers, rows: Integers) -> Future[Scores]:
        """Start `evaluate_positions`. The arrays must not change until it ends.

        If the backend takes several batches at once, this returns before the answer is there.
        """
        return self._executor.submit(self._score_in_turn, positions, rows)

    def prepare_device(self) -> None:
        """Do now what the device needs before its first batch of each size."""
        self._backend.prepare()

    def prepare(self) -> None:
        """Do now what would delay the first calls: compile, pack the weights, and record a GPU's graphs."""
        self.prepare_device()
        for size in (1, min(self.best_batch, _MANY_POSITIONS)):  # A CPU packs its weights anew for many positions.
            self.evaluate_many([chess.Board()] * size)

    def encode(self, boards: Iterable[chess.Board]) -> Floats:
        """The net's input: float32 [n, 112, 8, 8]."""
        return self._encode(*read_boards(_iterate(boards)))

    def forward(self, planes: ArrayLike) -> Output[Floats]:
        """Run the net on planes [n, 112, 8, 8]."""
        checked = _check_planes(planes)
        if len(checked) == 0:
            return empty_output(self.architecture, (0, MOVES), 0)
        output = self._backend.forward(checked)
        self._check_finite(output, checked)
        return output

    def move_indices(self, board: chess.Board) -> dict[chess.Move, int]:
        """Where the logit of each legal move is among the 1858."""
        lists = list_moves(*read_boards([board]), self.architecture.input_format)
        return dict(zip(map(to_chess_move, lists.moves.tolist()), lists.indices.tolist(), strict=True))

    def activations(self, boards: Iterable[chess.Board], layers: Sequence[str] | None = None) -> dict[str, Floats]:
        """The outputs of the named layers; by default, of the stem, each block or encoder, and each head."""
        names = tap_names(self.architecture) if layers is None else _check_layers(layers)
        parts = [self._backend.activations(self._encode(*chunk), names) for chunk in self._read_batches(boards)]
        if not parts:  # Only a run can tell the shapes.
            return {name: array[:0] for name, array in self.activations([chess.Board()], names).items()}
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in names}
        self._check_finite(outputs.values())
        return outputs

    def _encode(self, positions: Integers, rows: Integers) -> Floats:
        return encode_planes(positions, rows, self.architecture.input_format, self.history_fill)

    def _read_batches(self, boards: Iterable[chess.Board]) -> Iterator[Records]:
        remaining = _iterate(boards)
        while len((records := read_boards(islice(remaining, self.largest_batch)))[1]):
            yield records

    def _split(self, rows: Integers) -> list[Integers]:
        return [rows[start : start + self.largest_batch] for start in range(0, len(rows), self.largest_batch)]

    def _map(self, run: Callable[[Part], Result], batches: Iterable[Part]) -> Iterator[Result]:
        """Run each batch, with as many out as the backend can use."""
        return map_ahead(self._executor, run, batches, self.batches_out)

    def _evaluate_together(self, boards: list[Records]) -> list[Evaluation]:
        if len(boards) == 1:
            return _to_evaluations(self._score(*boards[0]))
        histories = [positions for positions, _ in boards]
        last_rows = np.cumsum([len(history) for history in histories], dtype=np.int64) - 1
        return _to_evaluations(self._score(np.concatenate(histories), last_rows))

    def _check_finite(self, outputs: Iterable[Floats | None], planes: Floats | None = None) -> None:
        for output in outputs:
            if output is None or is_finite(output.ravel()):
                continue
            if planes is not None and not is_finite(planes.ravel()):
                raise LcnetError("the planes hold NaN or infinity")
            if self.settings.half:
                raise LcnetError("the net's activations overflow in half precision (fp16); run it without half")
            raise LcnetError("the net's activations overflow fp32: its weights or the planes are far too large")

    def _score_in_turn(self, positions: Integers, rows: Integers) -> Scores:
        """For the executor's own threads, which must not wait for each other."""
        return _join_scores([self._score(positions, part) for part in self._split(rows)])

    def _score(self, positions: Integers, rows: Integers) -> Scores:
        lists = list_moves(positions, rows, self.architecture.input_format)
        planes = pack_planes(positions, rows, self.architecture.input_format, self.history_fill)
        output = self._backend.forward_legal(planes, lists) if len(rows) else empty_output(self.architecture, (0,), 0)
        self._check_finite(output)
        policy, value, wdl, moves_left = output
        rank_moves(lists, policy, self.temperature)
        for row, is_mate in lists.ends:
            value[row] = -1 if is_mate else 0
            if wdl is not None:
                wdl[row] = 0, not is_mate, is_mate
            if moves_left is not None:
                moves_left[row] = 0
        return Scores(lists.offsets, lists.moves, policy, value, wdl, moves_left)


def load(
    path: StrPath | Net | None = None,
    *,
    backend: str | None = None,
    device: str = "cpu",
    half: bool = False,
    threads: int | None = None,
    history_fill: str = "fen_only",
    temperature: float = 1.0,
    policy_head: str | None = None,
    value_head: str | None = None,
    tensorflow_python: StrPath | None = None,
) -> Evaluator:
    """Load a net: a file of any format that lcnet reads, else a name that `lcnet fetch` lists, or the starter net.

    A `Net`, such as `LeelaModel.to_net()` gives, needs no file.
    `device` is "cpu", "cuda", "cuda:N", "mps", or "auto" for the best that this machine has.
    `backend` is "numba", "torch" or "tensorflow"; by default numba on a CPU, else torch. `tensorflow_python` is the
    interpreter that has TensorFlow, if not this one. `half` trades a little accuracy for speed.
    `threads` defaults to all cores. `history_fill` is lc0's HistoryFill: "no", "fen_only" or "always". Policy logits
    are divided by `temperature`. `policy_head` and `value_head` choose among the heads of a net that has several.
    """
    device = choose_device(device, backend)
    backend = choose_backend(backend, device)
    check_option("half", half, (False, True))
    check_option("history_fill", history_fill, HISTORY_FILLS)
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise UsageError(f"threads must be a whole number, 1 or more; found {threads!r}")
    if not (isinstance(temperature, Real) and 0 < temperature < math.inf):
        raise UsageError(f"temperature must be a number above 0; found {temperature!r}")
    if tensorflow_python and backend != "tensorflow":
        _log.warning("lcnet: tensorflow_python has no effect on the %s backend", backend)
    settings = Settings(device, bool(half), threads and int(threads), tensorflow_python)
    read_again = None
    if isinstance(path, Net):
        net = path.rechecked()
    else:
        net, read_again = open_net(path), rereader(path)
    net = net.choose_heads(policy_head, value_head)
    if half and not has_half(backend, net.architecture):
        _log.warning("lcnet: half has no effect here: the %s backend runs a tower in fp32", backend)
    return Evaluator(net, backend, settings, history_fill, float(temperature), read_again)


_UNPICKLED: dict[tuple[str, int], Evaluator] = {}


def _unpickle(identity: str, net: Net, backend: str, settings: Settings, fill: str, temperature: float) -> Evaluator:
    """A process pool sends the evaluator with each task, so the last few backends are kept ready."""
    key = identity, os.getpid()  # A backend that came through a fork may not work.
    kept = _UNPICKLED.pop(key, None) or Evaluator(net, backend, settings, fill, temperature)
    _UNPICKLED[key] = kept
    if len(_UNPICKLED) > _KEPT_UNPICKLED:
        del _UNPICKLED[next(iter(_UNPICKLED))]
    evaluator = copy(kept)
    evaluator.history_fill, evaluator.temperature = fill, temperature
    return evaluator


def _iterate(boards: Iterable[chess.Board]) -> Iterator[chess.Board]:
    """A lone board counts as a batch of one."""
    return iter(boards if isinstance(boards, Iterable) else [boards])


def _join_scores(parts: list[Scores]) -> Scores:
    if len(parts) == 1:
        return parts[0]
    offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]))
    columns: list[Any] = [None if column[0] is None else np.concatenate(column) for column in zip(*parts, strict=True)]
    return Scores(offsets, *columns[1:])


def _check_layers(layers: Sequence[str]) -> list[str]:
    names = list(layers) if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
    if not all(isinstance(name, str) for name in names):
        raise LcnetError(f"layers must be names, such as 'stem'; found {layers!r}")
    return names


def _check_planes(planes: ArrayLike) -> Floats:
    expected = f"expected planes as an array of real numbers, [n, {PLANES}, 8, 8]"
    try:
        array = np.asarray(planes)
    except (ValueError, TypeError, RuntimeError) as error:
        raise LcnetError(f"{expected}: {error}") from error
    if array.shape[1:] != (PLANES, 8, 8) or array.dtype.kind not in "fiub":
        raise LcnetError(f"{expected}; found {array.dtype} {list(array.shape)}")
    if array.dtype == np.float32 and array.flags.carray:
        return array
    return np.array(array, np.float32, order="C")


def _to_evaluations(scores: Scores) -> list[Evaluation]:
    offsets, values = scores.offsets.tolist(), scores.value.tolist()
    absent: list[Any] = [None] * len(values)
    wdls = absent if scores.wdl is None else map(tuple, scores.wdl.tolist())
    moves_left = absent if scores.moves_left is None else scores.moves_left.tolist()
    moves, probabilities = scores.moves, scores.probabilities
    return [
        Evaluation(
            to_chess_move(moves.item(start)) if start < stop else None,
            value,
            wdl,
            plies,
            moves[start:stop].tobytes(),
            probabilities[start:stop].tobytes(),
        )
        for start, stop, value, wdl, plies in zip(offsets, offsets[1:], values, wdls, moves_left, strict=False)
    ]
