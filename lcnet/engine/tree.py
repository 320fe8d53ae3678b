"""A search tree of bounded size, which is kept from move to move."""

from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from lcnet.board.bitboards import Integers
from lcnet.board.rules import FIELDS, MAX_MOVES
from lcnet.engine import bare_king
from lcnet.engine.game import Game
from lcnet.engine.nodes import LOST, NODE, NONE, STATE, UNPROVEN, WON, Record, compact, end_walks, store_answers
from lcnet.engine.options import MAX_BATCH
from lcnet.engine.playouts import COLLISIONS, MAX_DEPTH, gather
from lcnet.evaluator import Evaluator, Scores

MAX_VISITS = 1 << 30

_EDGES_PER_NODE = 32
_BYTES_PER_NODE = NODE.itemsize + 4 + 6 * _EDGES_PER_NODE  # With its entry in the cache, and its moves and priors.
_HISTORY_ROWS = 128  # Enough for the fifty-move rule, and so for repetitions and planes.
_PATH_ROWS = 32 * MAX_BATCH
_TIDY_NODES = 1 << 18  # A smaller tree is left as it is, since its dead branches still serve the cache.
_TIDY_SECONDS = 3e-7  # For each node, with a wide margin.
_STALLED = 1000  # Playouts for each new node.
_NO_WDL, _NO_MOVES_LEFT = np.empty((0, 3), np.float32), np.empty(0, np.float32)


class Branch(NamedTuple):
    """A legal move and what is known of it, for the side that plays it. An untried move has its parent's values."""

    move: int
    prior: float
    node: int
    visits: int
    value: float
    draw: float
    moves_left: float  # In plies, this move included.
    proof: int  # The node's, so LOST means that the move wins.
    plies: int

    @property
    def merit(self) -> tuple[float, ...]:
        """Quick wins come first and quick losses last. Between them count visits, then value, then prior."""
        if self.proof in (WON, LOST):
            return (1, -self.plies, self.visits) if self.proof == LOST else (-1, self.plies, self.visits)
        return 0, self.visits, self.value, self.prior


class _Room:
    """The arrays that `gather` fills for one batch. They are in use until its answers are stored."""

    def __init__(self) -> None:
        self.positions = np.zeros((_HISTORY_ROWS + _PATH_ROWS, FIELDS), np.int64)
        self.leaves, self.rows = np.zeros((2, MAX_BATCH), np.int64)
        self.walks = np.zeros(((1 + COLLISIONS) * MAX_BATCH, 2), np.int64)


class _BatchOut(NamedTuple):
    room: _Room
    rows: Integers
    walks: Integers
    scores: Future[Scores]


class Tree:
    def __init__(self, megabytes: int) -> None:
        capacity = (megabytes << 20) // _BYTES_PER_NODE
        self.megabytes = megabytes
        self.state: Record = np.zeros(1, STATE)[0]
        # The system lends these pages only as they are written.
        self.nodes = np.zeros(capacity, NODE)
        self._moves = np.zeros(capacity * _EDGES_PER_NODE, np.int16)
        self._priors = np.zeros(capacity * _EDGES_PER_NODE, np.float32)
        self._arrays = self.state, self.nodes, self._moves, self._priors, np.zeros(capacity, np.int32)
        self._path = np.zeros(MAX_DEPTH, np.int16)
        self._history = np.zeros((0, FIELDS), np.int64)  # The game's last positions, which end in the root.
        self._out: deque[_BatchOut] = deque()  # Oldest first.
        self._free_rooms: list[_Room] = []
        self._game: Game | None = None
        self._is_restricted = False
        self._first_count = 0  # Of nodes, when this search began.
        self.is_guided = False  # Whether the values come from `bare_king`.

    @property
    def root(self) -> Record:
        return self.nodes[self.state["root"]]

    @property
    def visits(self) -> int:
        return int(self.root["visits"])

    @property
    def batches_out(self) -> int:
        return len(self._out)

    @property
    def leaves_out(self) -> int:
        """The playouts that wait for the net."""
        return sum(len(batch.rows) for batch in self._out)

    @property
    def depth(self) -> int:
        """The mean length of this search's playouts, which is what lc0 calls depth."""
        return 1 + int(self.state["depth_sum"]) // max(int(self.state["playouts"]), 1)

    @property
    def is_stalled(self) -> bool:
        """Whether nearly all playouts of this search end in known results, as in a perpetual check."""
        return self.state["playouts"] > _STALLED * (self.state["node_count"] - self._first_count + 1)

    @property
    def fullness(self) -> float:
        """The share of the memory that is in use. At 1, the tree cannot grow."""
        edges = int(self.state["edge_count"]) + MAX_MOVES
        return max(int(self.state["node_count"]) / len(self.nodes), min(edges / len(self._moves), 1))

    def clear(self) -> None:
        """Forget the tree, and with it the cache."""
        self.state["node_count"] = self.state["edge_count"] = 0
        self._game = None
        self._out.clear()

    def move_to(self, game: Game, searches: bool, reuses: bool, spare_seconds: float) -> None:
        """Make the game's last position the root. Making room takes at most about `spare_seconds`."""
        is_guided = searches and bare_king.is_hunt(game.positions[-1])
        if is_guided != self.is_guided:
            self.is_guided = is_guided
            self.clear()
        root, count = self._find(game) if reuses else NONE, int(self.state["node_count"])
        if root != 0 and (count > _TIDY_NODES or self.fullness > 1 / 4):
            if root != NONE and count * _TIDY_SECONDS < spare_seconds:
                self.state["root"], root = root, 0
                self.compact()
            elif root == NONE or self.fullness > 3 / 4:
                root = NONE
                self.clear()
        if root == NONE:
            root = int(self.state["node_count"])
            self.state["node_count"] += 1
            self.nodes[root] = 0
            self.nodes[["parent", "child", "sibling"]][root] = NONE
        self._history = game.positions[-_HISTORY_ROWS:]
        self.state["root"], self.state["root_row"] = root, len(self._history) - 1
        self.state["playouts"] = self.state["depth_sum"] = self.state["max_depth"] = 0
        self._game, self._is_restricted, self._first_count = game, False, int(self.state["node_count"])

    def compact(self) -> None:
        compact(*self._arrays)

    def compile_bookkeeping(self) -> None:
        """Run all the compiled code of an empty tree but `gather`."""
        none, floats = np.zeros(0, np.int64), np.zeros(0, np.float32)
        store_answers(*self._arrays, none, none, np.zeros(0, np.int16), floats, floats, _NO_WDL, _NO_MOVES_LEFT)
        end_walks(self.state, self.nodes, none.reshape(0, 2))
        self.compact()

    def restrict(self, allowed: Collection[int]) -> None:
        """Take all other moves from a root that has had just one visit."""
        root = self.root
        edges = np.arange(root["edge_count"]) + int(root["first_edge"])
        kept = edges[[move in allowed for move in self._moves[edges].tolist()]]
        self._moves[edges[: len(kept)]], self._priors[edges[: len(kept)]] = self._moves[kept], self._priors[kept]
        root["edge_count"], root["key"] = len(kept), 0
        self._is_restricted = True

    def send(self, evaluator: Evaluator, size: int, multiple: int = 1, quota: int = MAX_VISITS) -> int:
        """Start a batch of at most `size` evaluations and `quota` playouts. Returns the number of evaluations."""
        room = self._free_rooms.pop() if self._free_rooms else _Room()
        room.positions[: len(self._history)] = self._history
        filled = room.positions, self._path, room.leaves, room.rows, room.walks
        count, walk_count = gather(*self._arrays, *filled, size, multiple, quota)
        rows, walks = room.rows[:count], room.walks[:walk_count]
        if count:
            self._out.append(_BatchOut(room, rows, walks, evaluator.submit(room.positions, rows)))
        else:
            self._end(room, walks)
        return count

    def receive(self) -> int:
        """Wait for the oldest batch that is out, and store its answers. Returns their number."""
        room, rows, walks, pending = self._out.popleft()
        scores = pending.result()
        if self.is_guided:
            bare_king.guide(room.positions[rows], scores)
        wdl = _NO_WDL if scores.wdl is None else scores.wdl
        moves_left = _NO_MOVES_LEFT if scores.moves_left is None else scores.moves_left
        store_answers(*self._arrays, room.leaves, *scores[:4], wdl, moves_left)
        self._end(room, walks)
        return len(rows)

    def _end(self, room: _Room, walks: Integers) -> None:
        end_walks(self.state, self.nodes, walks)
        self._free_rooms.append(room)

    def children(self, index: int) -> Iterator[int]:
        siblings, child = self.nodes["sibling"], self.nodes["child"].item(index)
        while child != NONE:
            yield child
            child = siblings.item(child)

    def branches(self, index: int | None = None, untried: bool = True) -> list[Branch]:
        """The moves of a node, by default the root, best first."""
        index = int(self.state["root"]) if index is None else index
        children = list(self.children(index))
        fields = self.nodes[children][["move", "prior", "visits", "value", "draw", "moves_left", "proof", "plies"]]
        found = [
            Branch(move, prior, child, visits, -value, draw, moves_left + 1, proof, plies)
            for child, (move, prior, visits, value, draw, moves_left, proof, plies) in zip(
                children, fields.tolist(), strict=True
            )
            if visits
        ]
        if untried:
            node = self.nodes[index]
            edges = slice(int(node["first_edge"]), int(node["first_edge"]) + int(node["edge_count"]))
            tried = {branch.move for branch in found}  # A move that still waits for the net counts as untried.
            inherited = float(node["value"]), float(node["draw"]), float(node["moves_left"])
            for move, prior in zip(self._moves[edges].tolist(), self._priors[edges].tolist(), strict=True):
                if move not in tried:
                    found.append(Branch(move, prior, NONE, 0, *inherited, UNPROVEN, 0))
        return sorted(found, key=lambda branch: branch.merit, reverse=True)

    def line(self, branch: Branch) -> list[int]:
        """The moves that the search expects, starting with this one."""
        moves = [branch.move]
        while branch.node != NONE and (replies := self.branches(branch.node, untried=False)):
            branch = replies[0]
            moves.append(branch.move)
        return moves

    def _find(self, game: Game) -> int:
        """The node of a game that continues the last one, or differs in its last move, as after a ponder miss."""
        if self._game is None or len(game.moves) < len(self._game.moves):
            return NONE
        index, known = int(self.state["root"]), len(self._game.moves)
        if known == len(game.moves) and not np.array_equal(game.positions[-1], self._game.positions[-1]):
            index, known = int(self.root["parent"]), known - 1
        elif known == len(game.moves) and self._is_restricted:
            return NONE
        if index == NONE or not np.array_equal(game.positions[: known + 1], self._game.positions[: known + 1]):
            return NONE
        for move in game.moves[known:]:
            index = next((child for child in self.children(index) if self.nodes[child]["move"] == move), NONE)
            if index == NONE:
                return NONE
        # A leaf may be a draw by rule, which a root never is. The cache has whatever else it knows.
        return index if self.nodes[index]["child"] != NONE else NONE
