"""From the 1858 logits to the probabilities of the legal moves."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcnet.board.bitboards import Integers
from lcnet.board.moves import FROM_SQUARES, PROMOTION_PIECES, TO_SQUARES
from lcnet.board.planes import VIEWS, choose_view
from lcnet.board.records import check_records
from lcnet.board.rules import BISHOPS, MAX_MOVES, QUEENS, SIDE, Moves, is_in_check, legal_moves, policy_target
from lcnet.compiled import compiled, helper
from lcnet.errors import LcnetError
from lcnet.net.architecture import MOVES
from lcnet.net.net import Floats

# [0 for a plain move or 1 + promotion, from, to]
_INDICES = np.zeros((4, 64, 64), np.int16)
_INDICES[PROMOTION_PIECES + 1, FROM_SQUARES, TO_SQUARES] = np.arange(MOVES)


class MoveLists(NamedTuple):
    """The legal moves of n positions, end to end. Those of position i lie from `offsets[i]` to `offsets[i + 1]`."""

    offsets: Integers  # [n + 1]
    moves: Moves
    indices: NDArray[np.int16]  # Each move's place among the 1858 logits.
    ends: list[tuple[int, bool]]  # The positions without a move, and whether each is mate.


def list_moves(positions: Integers, rows: Integers, input_format: int) -> MoveLists:
    check_records(positions, rows)
    count = len(rows)
    offsets, mates = np.empty(count + 1, np.int64), np.empty(count, np.bool_)
    moves, indices = np.empty(count * MAX_MOVES, np.int16), np.empty(count * MAX_MOVES, np.int16)
    total, any_ended = _list_moves(positions, rows, input_format, offsets, moves, indices, mates)
    ends = [(int(index), bool(mates[index])) for index in np.flatnonzero(np.diff(offsets) == 0)] if any_ended else []
    return MoveLists(offsets, moves[:total].copy(), indices[:total].copy(), ends)


def legal_places(lists: MoveLists) -> NDArray[np.int32]:
    """Where each legal move's logit lies in the flattened logits [n, 1858] of the batch."""
    places = np.empty(len(lists.indices), np.int32)
    _find_places(lists.offsets, lists.indices, places)
    return places


def rank_moves(lists: MoveLists, logits: Floats, temperature: float) -> None:
    """Sort each position's moves in place, best first, and turn their logits, one for each move, into probabilities."""
    if logits.shape != lists.moves.shape:
        raise LcnetError(f"expected the logits of {len(lists.moves)} moves, found {logits.shape}")
    _rank_moves(lists.offsets, lists.moves, logits, temperature)


@compiled
def is_finite(values: Floats) -> bool:
    """Whether a flat array is free of NaN and infinity. NumPy needs two calls and a temporary array to tell."""
    finite = True
    for index in range(len(values)):
        finite &= abs(values[index]) < np.float32(np.inf)
    return finite


@helper
def move_index(move: int, view: int) -> int:
    """A legal move's place among the 1858 logits, for the view that `choose_view` gives its position."""
    kind = move >> 12
    promotion = 1 + QUEENS - kind if BISHOPS <= kind <= QUEENS else 0
    return _INDICES[promotion, VIEWS[view, move & 63], VIEWS[view, policy_target(move)]]


@compiled
def _list_moves(
    positions: Integers,
    rows: Integers,
    input_format: int,
    offsets: Integers,
    moves: Moves,
    indices: NDArray[np.int16],
    mates: NDArray[np.bool_],
) -> tuple[int, bool]:
    offsets[0], any_ended = 0, False
    for index in range(len(rows)):
        position, start = positions[rows[index]], offsets[index]
        offsets[index + 1] = start + legal_moves(position, moves[start:])
        has_ended = offsets[index + 1] == start
        mates[index] = has_ended and is_in_check(position, position[SIDE] & 1)
        any_ended |= has_ended
        view = choose_view(position, input_format)
        for place in range(start, offsets[index + 1]):
            indices[place] = move_index(moves[place], view)
    return offsets[len(rows)], any_ended


@compiled
def _find_places(offsets: Integers, indices: NDArray[np.int16], places: NDArray[np.int32]) -> None:
    for row in range(len(offsets) - 1):
        for move in range(offsets[row], offsets[row + 1]):
            places[move] = row * MOVES + indices[move]


@compiled
def _rank_moves(offsets: Integers, moves: Moves, scores: Floats, temperature: float) -> None:
    """`scores` holds logits at first, and probabilities in the end."""
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        for place in range(start, stop):  # An insertion sort.
            move, logit, gap = moves[place], scores[place], place
            while gap > start and scores[gap - 1] < logit:
                moves[gap], scores[gap] = moves[gap - 1], scores[gap - 1]
                gap -= 1
            moves[gap], scores[gap] = move, logit

        total = 0.0
        for place in range(stop - 1, start - 1, -1):  # Backward, so that the best logit is overwritten last.
            scores[place] = math.exp((scores[place] - scores[start]) / temperature)
            total += scores[place]
        for place in range(start, stop):
            scores[place] /= total
