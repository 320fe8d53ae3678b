"""An engine's first start on a machine compiles on two cores, so that a GUI does not lose patience."""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import chess
import numpy as np

from lcnet.backends.numba.host import usable_cores
from lcnet.backends.numba.steps import step_runner
from lcnet.board.planes import encode_planes
from lcnet.board.policy import MoveLists, legal_places, rank_moves
from lcnet.board.records import START_POSITION, read_boards
from lcnet.compiled import can_be_cached, is_cached
from lcnet.engine.tree import Tree
from lcnet.evaluator import load


@contextmanager
def compiling_beside() -> Iterator[None]:
    """While the block compiles the rules and the search, another process leaves the rest in the cache."""
    with ExitStack() as running:
        if not is_cached(step_runner) and can_be_cached(step_runner) and usable_cores() > 1:
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            quiet = subprocess.DEVNULL
            command = [sys.executable, "-P", "-m", __name__]
            running.enter_context(subprocess.Popen(command, env=environment, stdin=quiet, stdout=quiet, stderr=quiet))
            if gc.isenabled():  # The compiler makes millions of objects, and few are garbage.
                gc.disable()
                running.callback(gc.enable)
        yield


def _compile_the_rest() -> None:
    """Compile the functions that generate no moves. For the others this process would have to compile the rules too."""
    gc.disable()
    planes = encode_planes(START_POSITION[None].copy(), np.zeros(1, np.int64), 1, "no")
    load("starter", threads=1).forward(planes)
    no_moves = MoveLists(np.zeros(1, np.int64), np.zeros(0, np.int16), np.zeros(0, np.int16), [])
    legal_places(no_moves)
    rank_moves(no_moves, np.zeros(0, np.float32), 1.0)
    Tree(1).compile_bookkeeping()
    read_boards([chess.Board()])


if __name__ == "__main__":
    _compile_the_rest()
    os._exit(0)  # The engine is waiting, and tidying up would take a tenth of a second.
