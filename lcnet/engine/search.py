"""One search: how large each batch is, and when to stop."""

import math
import time
import timeit
from collections.abc import Collection, Iterator

import chess
import numpy as np

from lcnet.backends.numba.host import usable_cores
from lcnet.board.rules import MOVE_NUMBER, SIDE
from lcnet.engine import bare_king
from lcnet.engine.game import Game
from lcnet.engine.limits import Request
from lcnet.engine.nodes import UNPROVEN, WON
from lcnet.engine.options import MAX_BATCH, Options
from lcnet.engine.tree import MAX_VISITS, Tree
from lcnet.evaluator import Evaluator

_BATCHES_PER_SEARCH = 40  # At least: a leaf is chosen without the answers of its own batch, which weakens the choice.
_LONGEST_BATCH = 0.2  # Seconds, since `stop` waits for it.
_CHECKS_PER_SEARCH = 32  # Of whether the best move can still change.
_WARM_UP_MOVES = "d4 d5 c4 e6 Nf3 Nf6 e3 Be7 Nc3 O-O b3 c5 Bb2 Nc6"


class Runner:
    """A net that is warmed up, with what is known of its speed."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        is_cpu = evaluator.settings.device == "cpu"
        self.threads = min(evaluator.settings.threads or MAX_BATCH, usable_cores()) if is_cpu else 1
        self.best_batch = min(evaluator.best_batch, MAX_BATCH)
        self.largest_batch = min(evaluator.largest_batch, MAX_BATCH)
        self.seconds_per_node = 0.0
        self.latency = 0.0  # Of the smallest batch.
        self._warm_up()

    def grow(self, tree: Tree, size: int, quota: int = MAX_VISITS, batches_out: int = 1) -> None:
        """Send a batch, and take answers until fewer than `batches_out` are out."""
        start = time.perf_counter()
        is_stuck = not tree.send(self.evaluator, size, self.threads, quota)
        count = tree.receive() if is_stuck and tree.batches_out else 0
        while tree.batches_out >= batches_out:
            count += tree.receive()
        if count:
            weight = min(count / self.best_batch, 1) / 2
            self.seconds_per_node += weight * ((time.perf_counter() - start) / count - self.seconds_per_node)

    def _warm_up(self) -> None:
        """Compile all code and pack the weights, for small batches and large, so that no move has to."""
        self.evaluator.prepare_device()
        game, tree = Game.play(chess.STARTING_FEN, _WARM_UP_MOVES.split()), Tree(1)
        tree.move_to(game, searches=True, reuses=False, spare_seconds=math.inf)
        self.grow(tree, 1)
        tree.compact()
        self.grow(tree, 1)
        self.latency = self._time(game, 1)
        size, seconds = self.threads, 0.0
        while size < self.best_batch and (size < 4 * self.threads or seconds < _LONGEST_BATCH / 4):
            size = min(2 * size, self.best_batch)
            seconds = self._time(game, size)
        self.seconds_per_node = seconds / size

    def _time(self, game: Game, size: int) -> float:
        """The better of two runs, since the first may have to prepare."""
        rows = np.full(size, len(game.moves), np.int64)
        return min(timeit.repeat(lambda: self.evaluator.evaluate_positions(game.positions, rows), number=1, repeat=2))


class Search:
    def __init__(self, runner: Runner, tree: Tree, game: Game, request: Request, options: Options) -> None:
        self._runner, self._tree, self._game, self._request, self._options = runner, tree, game, request, options
        limits, position = request.limits, game.positions[-1]
        side, move_number = int(position[SIDE]), int(position[MOVE_NUMBER])
        clock = limits.clock_seconds(side, move_number, options.move_overhead, options.ponder)
        movetime = math.inf if limits.movetime is None else limits.movetime / 1000
        self._seconds = math.inf if limits.infinite else min(clock, movetime)
        self._saves_time = clock <= self._seconds < math.inf
        self._most_visits = MAX_VISITS if limits.nodes is None or limits.infinite else min(limits.nodes, MAX_VISITS)
        self._grace = self._seconds if self._saves_time and not limits.movestogo else 0.0
        self._next_check = 0.0

    @property
    def seconds_left(self) -> float:
        return self._request.clock_start + self._seconds - time.perf_counter()

    @property
    def is_late(self) -> bool:
        """Whether work that cannot be cut short, such as probing tables, has to be given up."""
        return self.seconds_left + self._grace < 0

    def start(self, allowed: Collection[int] = (), searches: bool = True) -> None:
        """Find or evaluate the root, and keep it to the `allowed` moves if there are any."""
        state, options, architecture = self._tree.state, self._options, self._runner.evaluator.architecture
        self._tree.move_to(self._game, searches, searches and not allowed, self.seconds_left / 2)
        cpuct, fpu = (bare_king.CPUCT, bare_king.FPU) if self._tree.is_guided else (options.cpuct, options.fpu_value)
        state["cpuct"], state["cpuct_base"] = cpuct, options.cpuct_base
        state["cpuct_factor"], state["fpu_reduction"] = options.cpuct_factor, fpu
        state["has_moves_left"] = architecture.moves_left is not None
        state["sees_all_repeats"] = architecture.input_format in (5, 133)
        if not self._tree.visits:
            self._runner.grow(self._tree, 1, 1)
        if allowed:
            self._tree.restrict(allowed)

    def batches(self) -> Iterator[None]:
        """Search to the end, yielding after each batch."""
        tree = self._tree
        while not self._is_done():
            size, batches_out = self._plan_batches()
            if not size:
                break
            self._runner.grow(tree, size, self._most_visits - tree.visits - tree.leaves_out, batches_out)
            yield
        while tree.batches_out:
            tree.receive()

    def _plan_batches(self) -> tuple[int, int]:
        """The size of the next batch, or 0 if not even the smallest would end in time, and how many may be out."""
        runner, visits = self._runner, self._tree.visits
        seconds = self.seconds_left - self._tree.leaves_out * runner.seconds_per_node
        if seconds < runner.latency:
            return 0, 1
        # A search for a number of nodes takes no notice of the net's speed, so that it always goes the same way.
        longest = _LONGEST_BATCH if self._most_visits == MAX_VISITS else math.inf
        in_time = max(min(seconds / 2, longest) / runner.seconds_per_node, 1)
        expected = min(self._most_visits, visits + seconds / runner.seconds_per_node)
        most_waiting = min(expected / _BATCHES_PER_SEARCH, visits / 4)  # Leaves that may wait for the net at once.
        if self._options.minibatch_size:
            size = int(min(self._options.minibatch_size, in_time))
        else:
            useful = min(runner.best_batch, most_waiting)
            if visits >= _BATCHES_PER_SEARCH * runner.best_batch:  # A large tree can halve the cost of the calls.
                useful = min(2 * runner.best_batch, runner.largest_batch)
            size = int(min(max(useful, min(runner.threads, visits)), in_time))
            size = size - size % runner.threads or size
        batches_out = min(most_waiting, in_time) // max(size, runner.best_batch)
        return size, int(min(max(batches_out, 1), runner.evaluator.batches_out))

    def _is_done(self) -> bool:
        tree, limits, root = self._tree, self._request.limits, self._tree.root
        if self._request.is_stopped or root["visits"] >= self._most_visits:
            return True
        if tree.fullness >= 1 or not root["edge_count"]:
            return True
        if limits.infinite:
            return False
        is_proven = root["proof"] != UNPROVEN
        if limits.mate is not None and is_proven and (root["proof"] != WON or root["plies"] < 2 * limits.mate):
            return True
        if limits.depth is not None and (is_proven or tree.depth >= limits.depth or tree.is_stalled):
            return True
        return self._saves_time and self.seconds_left < math.inf and (is_proven or self._is_settled())

    def _is_settled(self) -> bool:
        """Whether the time that is left could not change the move."""
        factor, now = self._options.smart_pruning_factor, time.perf_counter()
        if self._tree.root["edge_count"] == 1:
            return True
        if not factor or now < self._next_check:
            return False
        self._next_check = now + self._seconds / _CHECKS_PER_SEARCH
        best, second, *_ = self._tree.branches()
        return best.visits - second.visits > self.seconds_left / self._runner.seconds_per_node / factor
