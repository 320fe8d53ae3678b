"""PUCT with lc0's formula, compiled: the walks from the root that collect a batch of leaves for the net."""

import math

import numpy as np

from lcnet.board.bitboards import Integers, lowest
from lcnet.board.records import HISTORY_SLOTS
from lcnet.board.rules import (
    BISHOPS,
    CHESS960,
    CLOCK,
    EN_PASSANT,
    KNIGHTS,
    MAX_MOVES,
    PAWNS,
    QUEENS,
    REPEATS,
    ROOKS,
    SIDE,
    Moves,
    is_in_check,
    legal_moves,
    make_move,
    parent_row,
)
from lcnet.compiled import compiled, helper
from lcnet.engine.nodes import (
    DRAWN,
    LOST,
    NONE,
    REPEATED,
    UNPROVEN,
    WON,
    Cache,
    Nodes,
    Record,
    add_in_flight,
    add_visits,
)
from lcnet.net.net import Floats

MAX_DEPTH = 200
FIFTY_MOVES = 100

# lc0's defaults for the moves-left head, which hastens won games and draws out lost ones.
_DECIDED, _SLOPE, _MAX_EFFECT, _LINEAR, _QUADRATIC = 0.8, 0.0027, 0.0345, 1.6521, -0.6521

_FREE_VISITS = 32  # The most playouts that need no evaluation, for each place in a batch.
COLLISIONS = 4  # The most walks that end on a leaf that already waits for the net, for each place in a batch.
_LIGHT_SQUARES = 0x55AA55AA55AA55AA
_MIX, _FOLD, _ONE = np.uint64(0x9E3779B97F4A7C15), np.uint64(29), np.uint64(1)


@helper
def _mix(key: np.uint64, word: int) -> np.uint64:
    key = (key ^ np.uint64(word)) * _MIX
    key = (key ^ key >> _FOLD) * _MIX
    return key ^ key >> _FOLD


@helper
def _hash_position(key: np.uint64, position: Integers) -> np.uint64:
    for field in range(EN_PASSANT + 1):
        key = _mix(key, position[field])
    return key


@helper
def _cache_key(positions: Integers, row: int, sees_all_repeats: bool) -> int:
    """A positive hash of all that the planes and the legal moves depend on."""
    clock = positions[row, CLOCK]
    key = _mix(_mix(_ONE, clock), positions[row, CHESS960])
    for _ in range(max(HISTORY_SLOTS, clock + 1 if sees_all_repeats else 0)):
        key = _mix(_hash_position(key, positions[row]), positions[row, REPEATS])
        row = parent_row(positions, row)
        if row < 0:
            break
    return np.int64(key >> _ONE) | 1  # type: ignore[return-value]


@helper
def _can_mate(position: Integers) -> bool:
    bishops, knights = position[BISHOPS], position[KNIGHTS]
    if position[PAWNS] | position[ROOKS] | position[QUEENS]:
        return True
    if knights:
        return bishops | knights != 1 << lowest(knights)
    return bishops & _LIGHT_SQUARES != 0 and bishops & ~_LIGHT_SQUARES != 0


@helper
def _judge(leaf: Record, positions: Integers, row: int, depth: int) -> None:
    """Mark a leaf where the game ends. At the root a draw has yet to be claimed, and a move is wanted."""
    position = positions[row]
    if leaf.edge_count == 0:
        leaf.proof = LOST if is_in_check(position, position[SIDE] & 1) else DRAWN
    elif depth and (position[CLOCK] >= FIFTY_MOVES or position[REPEATS] >= 2 or not _can_mate(position)):
        leaf.proof = DRAWN
    elif position[REPEATS]:
        key = _hash_position(_ONE, position)
        for plies in range(1, depth + 1):
            row = parent_row(positions, row)
            if _hash_position(_ONE, positions[row]) == key:
                leaf.proof, leaf.plies = REPEATED, plies
                return


@helper
def _urgency(parent: Record, child: Record) -> float:
    """The M of Q + U + M."""
    effect = min(max(_SLOPE * (child.moves_left - parent.moves_left), -_MAX_EFFECT), _MAX_EFFECT)
    excess = max(0.0, abs(child.value) - _DECIDED) / (1 - _DECIDED)
    return (effect if child.value > 0 else -effect) * excess * (_LINEAR + _QUADRATIC * excess)


@helper
def _choose_favourite(state: Record, nodes: Nodes, moves: Moves, priors: Floats, index: int) -> None:
    """Find the child with the highest Q + U + M, making it if need be, and how many visits in flight end its lead."""
    node = nodes[index]
    cpuct = state.cpuct + state.cpuct_factor * math.log(1 + node.visits / state.cpuct_base)
    scale = cpuct * math.sqrt(max(node.visits - 1, 1))
    first_play = node.value - state.fpu_reduction * math.sqrt(max(node.explored, 0.0))
    hurries = state.has_moves_left and abs(node.value) > _DECIDED

    best, best_score, best_worth, best_pull, second_score = NONE, -math.inf, 0.0, 0.0, -math.inf
    last, place = NONE, node.child
    for edge in range(node.first_edge, node.first_edge + node.edge_count):
        worth, pull, started = first_play, scale * priors[edge] if place == NONE else 0.0, 1
        if place != NONE:
            child = nodes[place]
            started += child.visits + child.in_flight
            if child.visits:
                worth = _urgency(node, child) - child.value if hurries else -child.value
            if child.proof != WON or node.proof != UNPROVEN:  # A move that is known to lose needs no exploring.
                pull = scale * child.prior
        score = worth + pull / started
        second_score = max(second_score, min(score, best_score))
        if score > best_score:
            best, best_score, best_worth, best_pull = place, score, worth, pull
        if place == NONE:  # The untried moves after this one have lower priors.
            break
        last, place = place, nodes[place].sibling

    node.favourite_until = best_pull / (second_score - best_worth) - 1 if second_score > best_worth else math.inf
    if best == NONE:
        best, node.favourite_until = state.node_count, 0  # It has not been compared with the next untried move.
        state.node_count += 1
        child = nodes[best]
        child.value = child.draw = child.moves_left = child.explored = child.favourite_until = 0
        child.visits = child.in_flight = child.edge_count = child.plies = child.proof = child.key = 0
        child.parent, child.child, child.sibling, child.move, child.prior = index, NONE, NONE, moves[edge], priors[edge]
        if last == NONE:
            node.child = best
        else:
            nodes[last].sibling = best
    node.favourite = best


@helper
def _margin(nodes: Nodes, node: Record) -> float:
    return node.favourite_until - nodes[node.favourite].visits - nodes[node.favourite].in_flight


@helper
def _descend(state: Record, nodes: Nodes, moves: Moves, priors: Floats, path: Moves) -> tuple[int, int, float]:
    """Walk to a leaf. Returns it, its depth, and how many visits in flight would send the next walk elsewhere."""
    index, depth, lead = state.root, 0, math.inf
    node = root = nodes[index]
    while node.visits and node.edge_count and depth < MAX_DEPTH:
        # Once the root is won, its proofs are searched on for a shorter mate.
        may_shorten = root.proof == WON and node.proof >= WON and depth + node.plies >= root.plies
        if depth and node.proof != UNPROVEN and not may_shorten:
            break
        if not node.favourite_until or _margin(nodes, node) <= 0:
            _choose_favourite(state, nodes, moves, priors, index)
        index, lead = node.favourite, min(lead, _margin(nodes, node) + 1)
        node = nodes[index]
        path[depth] = node.move
        depth += 1
    return index, depth, lead


@helper
def _recall(state: Record, nodes: Nodes, moves: Moves, priors: Floats, cache: Cache, leaf: Record) -> bool:
    """Copy the net's answer from a node that had the same planes, if there is one."""
    index = cache[leaf.key % len(cache)]
    if not 0 <= index < state.node_count:
        return False
    twin = nodes[index]
    if twin.key != leaf.key or twin.visits == 0:
        return False
    for edge in range(leaf.edge_count):
        moves[leaf.first_edge + edge] = moves[twin.first_edge + edge]
        priors[leaf.first_edge + edge] = priors[twin.first_edge + edge]
    leaf.net_value, leaf.net_draw, leaf.net_moves_left = twin.net_value, twin.net_draw, twin.net_moves_left
    return True


@compiled
def gather(
    state: Record,
    nodes: Nodes,
    moves: Moves,
    priors: Floats,
    cache: Cache,
    positions: Integers,
    path: Moves,
    leaves: Integers,
    rows: Integers,
    walks: Integers,
    size: int,
    multiple: int,
    quota: int,
) -> tuple[int, int]:
    """Start at most `quota` playouts. Returns how many wait for the net, `size` if all goes well, and how many walks.

    Their nodes go to `leaves`, and the rows of their positions to `rows`. The other playouts are finished on the spot.
    Each walk that leaves visits in flight goes to `walks`, for `end_walks`.
    A batch that has to be cut short is a multiple of `multiple` if it can be.
    """
    root, free_row = state.root, state.root_row + 1
    count = finished = collisions = walk_count = 0
    # Visits that only push later walks aside. Too many would fill the batch with leaves that nobody wants.
    detours = size + nodes[root].visits // 6
    while count < size and count + finished < quota and finished < _FREE_VISITS * size:
        if state.node_count == len(nodes) or state.edge_count + MAX_MOVES > len(moves):
            break
        if free_row + MAX_DEPTH > len(positions):
            break
        index, depth, lead = _descend(state, nodes, moves, priors, path)
        leaf, waiting = nodes[index], 1

        if leaf.visits == 0 and leaf.in_flight:
            collisions += 1
            if collisions > COLLISIONS * size or (detours <= 0 and count % multiple == 0):
                break
            waiting = int(max(1.0, min(lead, detours)))
            detours -= waiting
        else:
            if leaf.proof == REPEATED and leaf.plies > depth:  # The root has moved into the cycle.
                leaf.proof = UNPROVEN
                leaf.net_value, leaf.net_draw, leaf.net_moves_left = 0, 1, leaf.plies
                add_visits(nodes, root, index, -np.int64(leaf.visits))
            state.playouts += 1
            state.depth_sum += depth
            state.max_depth = max(state.max_depth, depth)

            row = state.root_row
            if leaf.visits == 0:
                for ply in range(depth):
                    make_move(positions, row, path[ply] + 0, free_row + ply)  # As int64, for which it is compiled.
                    row = free_row + ply
                if leaf.edge_count == 0:
                    leaf.first_edge = state.edge_count
                    leaf.edge_count = legal_moves(positions[row], moves[state.edge_count :])
                    state.edge_count += leaf.edge_count
                _judge(leaf, positions, row, depth)
                if leaf.proof == UNPROVEN:
                    leaf.key = _cache_key(positions, row, state.sees_all_repeats)
            if leaf.visits or leaf.proof != UNPROVEN or _recall(state, nodes, moves, priors, cache, leaf):
                add_visits(nodes, root, index, np.int64(1))
                finished += 1
                continue
            leaves[count], rows[count] = index, row
            count += 1
            free_row += depth

        add_in_flight(nodes, root, index, waiting)
        walks[walk_count, 0], walks[walk_count, 1] = index, waiting
        walk_count += 1
    return count, walk_count
