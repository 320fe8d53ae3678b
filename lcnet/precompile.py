"""Filling the cache of compiled code, by doing a little of every job."""

import io
import os
import tempfile
from pathlib import Path

import chess
import numpy as np

from lcnet.board.planes import viewed_squares
from lcnet.board.records import read_boards
from lcnet.bulk.accuracy import TAGS, tally_batch
from lcnet.bulk.inputs import Inputs
from lcnet.bulk.tables import score
from lcnet.bulk.text import write_csv
from lcnet.catalogue import STARTER
from lcnet.compiled import cache_folders
from lcnet.engine.cold_start import compiling_beside
from lcnet.engine.search import Runner
from lcnet.evaluator import load
from lcnet.formats.decimals import parse_rows
from lcnet.selfplay import play_positions

_GAME = '[Event "?"]\n\n1. e4 e5 *\n'
_PUZZLE = "PuzzleId,FEN,Moves\n1,6k1/5ppp/8/8/8/8/8/R5K1 b - - 0 1,g8h8 a1a8\n"


def compile_all() -> Path:
    """Run a little of each command, which leaves its code in the cache, and return the cache's folder."""
    with tempfile.TemporaryDirectory() as folder:
        with compiling_beside():
            net = load(STARTER)
            Runner(net)
        viewed_squares(read_boards([chess.Board()])[0][0], input_format=1)
        parse_rows(b"2\n0.5\n")
        play_positions(net, 1, np.random.default_rng(0))
        for text in _GAME, _PUZZLE:
            (path := Path(folder, "positions")).write_text(text)
            write_csv(score(net, path), io.BytesIO())
            for batch in Inputs([path], tags=TAGS):
                tally_batch(net, batch, band_width=100)
    return Path(os.path.commonpath(cache_folders()))
