"""The game that a `position` command describes."""

from typing import NamedTuple

import chess
import numpy as np

from lcnet.board.bitboards import Integers
from lcnet.board.notation import parse_fen, play_moves, read_any_fen, read_move
from lcnet.board.policy import list_moves
from lcnet.board.records import to_chess_move
from lcnet.board.rules import BLACK, CHESS960, WHITE, Moves
from lcnet.errors import LcnetError


class Game(NamedTuple):
    fen: str
    words: list[str]  # The n moves, as they were written.
    positions: Integers  # [n + 1, FIELDS]
    moves: Moves  # [n]

    @classmethod
    def play(cls, fen: str, words: list[str], chess960: bool = False) -> "Game":
        """One FEN is not worth compiling the fast reader for, so python-chess reads it."""
        return cls(fen, words, *play_moves(fen, words, chess960, read_any_fen))

    @classmethod
    def parse(cls, words: list[str], chess960: bool) -> "Game":
        """Read the words after `position`."""
        keywords = [word.lower() for word in words]
        end = keywords.index("moves") if "moves" in keywords else len(words)
        if keywords[:end] == ["startpos"]:
            return cls.play(chess.STARTING_FEN, words[end + 1 :], chess960)
        if keywords[:1] == ["fen"] and end > 1:
            return cls.play(" ".join(words[1:end]), words[end + 1 :], chess960)
        raise LcnetError(f"position needs startpos or fen FEN, then moves; found {' '.join(words)[:60]!r}")

    @property
    def is_chess960(self) -> bool:
        return bool(self.positions[0, CHESS960])

    @property
    def piece_count(self) -> int:
        return int((self.positions[-1, WHITE] | self.positions[-1, BLACK]).view(np.uint64)).bit_count()

    def legal_moves(self) -> list[int]:
        return list_moves(self.positions, np.array([len(self.moves)], np.int64), input_format=1).moves.tolist()

    def read_move(self, word: str) -> int:
        """The move that a word would be if it came next."""
        return read_move(self.positions[-1], word)

    def board(self) -> chess.Board:
        board = parse_fen(self.fen, self.is_chess960)
        for move in self.moves.tolist():
            board.push(to_chess_move(move))
        return board
