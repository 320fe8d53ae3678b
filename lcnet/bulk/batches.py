"""Positions on their way to the net, as arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import chess
import numpy as np
from numpy.typing import NDArray

from lcnet.board.bitboards import Integers
from lcnet.board.notation import parse_fen, write_fens
from lcnet.board.records import to_chess_move
from lcnet.board.rules import CHESS960, EN_PASSANT, NULL_MOVE, Moves
from lcnet.errors import LcnetError
from lcnet.net.net import Floats

Column = NDArray[Any]

BATCH_ROWS = 2048  # A batch closes at the first whole game that brings it to this size.
_MOST_ROWS = 16 * BATCH_ROWS  # At this size it closes even within a table's game.


class Entry(NamedTuple):
    """A "game", "puzzle" or "position" that has been read and found sound."""

    kind: str
    number: int  # From 1, or 0 for a FEN that was given by itself.
    positions: Integers  # [n + 1, FIELDS]
    moves: Moves  # [n]
    tags: Mapping[str, Any]  # By their names in lower case.
    clocks: Floats | None = None  # [n]

    def to_board(self, plies: int | None = None) -> chess.Board:
        """The position after so many of the moves, by default all, with them as its move stack."""
        if plies is not None and not 0 <= plies <= len(self.moves):
            raise LcnetError(f"this {self.kind} has {len(self.moves)} plies, and so no position after {plies}")
        root = self.positions[0]
        board = parse_fen(write_fens(self.positions, np.zeros(1, np.int64))[0].decode(), bool(root[CHESS960]))
        board.ep_square = int(root[EN_PASSANT]) or None  # The net sees it even if no pawn can take there.
        for move in self.moves[:plies].tolist():
            board.push(to_chess_move(move))
        return board


@dataclass(frozen=True)
class Batch:
    """The n positions to score lie in `rows` of `positions`; the other records are their history."""

    positions: Integers
    rows: Integers  # [n]
    labels: dict[str, Column] = field(default_factory=dict)  # Columns [n] that pass through to the output.
    played: Moves | None = None  # [n]
    kind: str = "position"

    @classmethod
    def from_entries(cls, entries: Sequence[Entry], tags: Sequence[str] = ()) -> Self:
        """A row for each position, for each move of a game, or for each of the solver's moves in a puzzle.

        The entries are of one kind. A tag's column holds objects: its text, or None where it is absent or empty.
        """
        kind, played = entries[0].kind, None
        lengths = np.array([len(entry.positions) for entry in entries], np.int64)
        numbers, ends = np.array([entry.number for entry in entries], np.int64), np.cumsum(lengths)
        labels: dict[str, Column]
        if kind == "position":
            owners, rows = np.arange(len(entries)), ends - 1
            labels = {"position": numbers} if numbers[0] else {}
        else:
            owners = np.repeat(np.arange(len(entries)), lengths - 1)
            rows = np.arange(len(owners), dtype=np.int64) + owners
            played = np.concatenate([entry.moves for entry in entries])
            labels = {"game": numbers[owners], "ply": rows - (ends - lengths)[owners] + 1}
            if clocks := [entry.clocks for entry in entries if entry.clocks is not None]:
                labels["clock"] = np.concatenate(clocks)
        for name in tags:
            key = name.lower()
            if name == "clock" and name in labels:  # A table's column of that name must not hide a game's clocks.
                continue
            labels[name] = np.fromiter((entry.tags.get(key) or None for entry in entries), object)[owners]
        batch = cls(np.concatenate([entry.positions for entry in entries]), rows, labels, played, kind)
        if played is None:
            return batch
        return batch.select((played != NULL_MOVE) & ((labels["ply"] % 2 == 0) | (kind != "puzzle")))

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        """The positions and rows of several batches as one, without labels or played moves."""
        starts = np.cumsum([0, *(len(batch.positions) for batch in batches[:-1])])
        rows = [batch.rows + start for batch, start in zip(batches, starts, strict=True)]
        return cls(np.concatenate([batch.positions for batch in batches]), np.concatenate(rows))

    def select(self, kept: NDArray[np.bool_]) -> Self:
        """The same batch with fewer rows."""
        labels = {name: column[kept] for name, column in self.labels.items()}
        played = None if self.played is None else self.played[kept]
        return replace(self, rows=self.rows[kept], labels=labels, played=played)


def gather(entries: Iterable[Entry], tags: Sequence[str] = ()) -> Iterator[Batch]:
    """Join entries, in order, into batches of about BATCH_ROWS positions. No batch is empty."""
    return (batch for group in _group(entries) if len((batch := Batch.from_entries(group, tags)).rows))


def _group(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    waiting: list[Entry] = []
    size = 0
    for entry in entries:
        game = entry.tags.get("game_id")  # A table's rows of one game stay together.
        is_other_kind = waiting and (entry.kind, not entry.number) != (waiting[0].kind, not waiting[0].number)
        if is_other_kind or (size >= BATCH_ROWS and game != waiting[-1].tags.get("game_id")):
            yield waiting
            waiting, size = [], 0
        waiting.append(entry)
        size += len(entry.positions)
        if size >= (_MOST_ROWS if game else BATCH_ROWS):
            yield waiting
            waiting, size = [], 0
    if waiting:
        yield waiting
