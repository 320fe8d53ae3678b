"""Scores for policy mode, which has no search to give its moves their own values."""

import chess

from lcnet.board.records import to_chess_move
from lcnet.engine.game import Game
from lcnet.engine.nodes import DRAWN, LOST
from lcnet.engine.tree import Branch
from lcnet.evaluator import Evaluation, Evaluator


def with_own_values(evaluator: Evaluator, game: Game, branches: list[Branch]) -> list[Branch]:
    """The same moves, each with what the net or the rules say of the position after it."""
    board, boards = game.board(), []
    for branch in branches:
        boards.append(after := board.copy())
        after.push(to_chess_move(branch.move))
    return list(map(_revalue, branches, boards, evaluator.evaluate_many(boards)))


def _revalue(branch: Branch, after: chess.Board, result: Evaluation) -> Branch:
    if after.is_checkmate():
        return branch._replace(value=1.0, draw=0.0, moves_left=1.0, proof=LOST)
    if after.is_game_over() or after.is_fifty_moves() or after.is_repetition():
        return branch._replace(value=0.0, draw=1.0, moves_left=1.0, proof=DRAWN)
    draw = result.wdl[1] if result.wdl else 0.0
    return branch._replace(value=-result.value, draw=draw, moves_left=(result.moves_left or 0) + 1)
