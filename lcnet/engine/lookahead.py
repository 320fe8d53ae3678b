"""Scores for policy mode, which has no search to give its moves their own values."""

import numpy as np

from lcnet.board.records import to_chess_move
from lcnet.engine.game import Game
from lcnet.engine.nodes import DRAWN, LOST
from lcnet.engine.tree import Branch
from lcnet.evaluator import Evaluator


def with_own_value(evaluator: Evaluator, game: Game, branch: Branch) -> Branch:
    """The same move, with what the rules, or else the net, say of the position after it."""
    after = Game.play(game.fen, [*game.words, to_chess_move(branch.move).uci()], game.is_chess960)
    board = after.board()
    if board.is_checkmate():
        return branch._replace(value=1.0, draw=0.0, moves_left=1.0, proof=LOST)
    if board.is_game_over() or board.is_fifty_moves() or board.is_repetition():
        return branch._replace(value=0.0, draw=1.0, moves_left=1.0, proof=DRAWN)
    scores = evaluator.evaluate_positions(after.positions, np.array([len(after.moves)], np.int64))
    draw = 0.0 if scores.wdl is None else scores.wdl.item(0, 1)
    plies = 0.0 if scores.moves_left is None else scores.moves_left.item()
    return branch._replace(value=-scores.value.item(), draw=draw, moves_left=plies + 1)
