"""How a search tree lies in arrays, and the compiled code that keeps its statistics.

Nodes are added at the end of one array, so a child always comes after its parent. The legal moves of each node and
their priors lie, best first, in two more arrays, in the order of the nodes. A move gets a node when first tried.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcnet.board.bitboards import Integers
from lcnet.board.rules import Moves
from lcnet.compiled import compiled, helper
from lcnet.net.net import Floats

Record = Any  # One element of an array of NODE or STATE. Compiled code reads its fields as attributes.
Nodes = NDArray[np.void]
Cache = NDArray[np.int32]  # At `key % len(cache)`, the node that last had that key. An entry may be stale.

NONE = -1

# What is known for certain, for the side to move. REPEATED is a draw only while its whole cycle lies below the root.
UNPROVEN, REPEATED, DRAWN, WON, LOST = range(5)

NODE = np.dtype(
    [
        ("value", "f8"),  # These three are means over the visits, for the side to move.
        ("draw", "f8"),
        ("moves_left", "f8"),
        ("visits", "i4"),
        ("in_flight", "i4"),  # Visits that wait for the net.
        ("prior", "f4"),
        ("sibling", "i4"),
        ("child", "i4"),
        ("parent", "i4"),
        ("explored", "f4"),  # The sum of the priors of the visited children.
        ("first_edge", "u4"),
        ("edge_count", "i2"),
        ("move", "i2"),
        ("plies", "i2"),  # To the end of a proven game, or around the cycle of a repetition.
        ("proof", "i1"),
        ("key", "i8"),  # A hash of all that the net saw, or 0 if the cache must not use this node.
        ("favourite_until", "f8"),  # Until the next result, the best child stays so below this count of its visits.
        ("favourite", "i4"),
        ("net_value", "f4"),
        ("net_draw", "f4"),
        ("net_moves_left", "f4"),
    ],
    align=True,
)

STATE = np.dtype(
    [
        ("root", "i8"),
        ("root_row", "i8"),  # Where the root is among the positions.
        ("node_count", "i8"),
        ("edge_count", "i8"),
        ("playouts", "i8"),  # These three count from the start of a search.
        ("depth_sum", "i8"),
        ("max_depth", "i8"),
        ("cpuct", "f8"),
        ("cpuct_base", "f8"),
        ("cpuct_factor", "f8"),
        ("fpu_reduction", "f8"),
        ("has_moves_left", "?"),
        ("sees_all_repeats", "?"),  # Whether the planes can show any position since the last capture or pawn move.
    ],
    align=True,
)


@helper
def _prove(nodes: Nodes, node: Record) -> bool:
    """Work out a node's result from its children's. Returns whether that told anything new."""
    proven, has_draw, shortest_win, longest, index = 0, False, 1 << 14, 0, np.int64(node.child)
    while index != NONE:
        child = nodes[index]
        if child.proof >= DRAWN:
            proven += 1
            has_draw |= child.proof == DRAWN
            longest = max(longest, child.plies + 1)
            if child.proof == LOST:
                shortest_win = min(shortest_win, child.plies + 1)
        index = np.int64(child.sibling)
    if shortest_win <= longest:
        proof, plies = WON, shortest_win
    elif proven == node.edge_count:
        proof, plies = DRAWN if has_draw else LOST, longest
    else:
        return False
    is_news = node.proof != proof or node.plies != plies
    node.proof, node.plies = proof, plies
    return is_news


@helper
def add_visits(nodes: Nodes, root: int, index: int, visits: np.int64) -> None:
    """Add visits with a leaf's own values to it and its ancestors, or take them back if `visits` is negative.

    A proven node takes its exact values, and its ancestors are corrected as if all its visits had had them.
    """
    node = nodes[index]
    value, draw, moves_left = visits * node.net_value, visits * node.net_draw, visits * node.net_moves_left
    is_news = node.visits == 0 and node.proof >= DRAWN
    if index != root and (node.visits == 0 or visits < 0):
        nodes[node.parent].explored += node.prior if visits > 0 else -node.prior
    while True:
        before, after = node.visits, node.visits + visits
        if node.proof != UNPROVEN:
            value = after * ((node.proof == WON) - (node.proof == LOST)) - before * node.value
            draw = after * (node.proof <= DRAWN) - before * node.draw
            moves_left = after * node.plies - before * node.moves_left
        total = max(after, 1)
        node.value = (before * node.value + value) / total
        node.draw = (before * node.draw + draw) / total
        node.moves_left = (before * node.moves_left + moves_left) / total
        node.visits, node.favourite_until = after, 0
        if index == root:
            return
        index = node.parent
        node = nodes[index]
        value, moves_left = -value, moves_left + visits
        is_news = is_news and _prove(nodes, node)


@compiled
def store_answers(
    state: Record,
    nodes: Nodes,
    moves: Moves,
    priors: Floats,
    cache: Cache,
    leaves: Integers,
    offsets: Integers,
    ranked_moves: Moves,
    probabilities: Floats,
    values: Floats,
    wdl: Floats,
    moves_left: Floats,
) -> None:
    """Give the leaves of a batch the net's answers, which are `Scores`. An absent head's array is empty."""
    for row in range(len(values)):
        index = leaves[row]
        leaf = nodes[index]
        for edge in range(leaf.edge_count):
            moves[leaf.first_edge + edge] = ranked_moves[offsets[row] + edge]
            priors[leaf.first_edge + edge] = probabilities[offsets[row] + edge]
        leaf.net_value = values[row]
        leaf.net_draw = wdl[row, 1] if len(wdl) else 0
        leaf.net_moves_left = moves_left[row] if len(moves_left) else 0
        cache[leaf.key % len(cache)] = index
        add_visits(nodes, state.root, index, np.int64(1))


@helper
def add_in_flight(nodes: Nodes, root: int, index: int, visits: int) -> None:
    """Count visits that wait for the net on a leaf and its ancestors, or take them off if `visits` is negative."""
    nodes[index].in_flight += visits
    while index != root:
        index = nodes[index].parent
        nodes[index].in_flight += visits
        if visits < 0:  # The other children gain by this, so the favourite has to be chosen again.
            nodes[index].favourite_until = 0


@compiled
def end_walks(state: Record, nodes: Nodes, walks: Integers) -> None:
    """Take a batch's visits out of flight. Each of its walks is a leaf and a number of visits."""
    for walk in range(len(walks)):
        add_in_flight(nodes, state.root, walks[walk, 0], -walks[walk, 1])


@compiled
def compact(state: Record, nodes: Nodes, moves: Moves, priors: Floats, cache: Cache) -> None:
    """Drop all but the root's subtree, and slide that to the front. Meanwhile the cache holds the new places."""
    root, places, kept, edges = state.root, cache, 0, 0
    for index in range(root, state.node_count):
        parent = nodes[index].parent
        is_kept = index == root or (parent >= root and places[parent] != NONE)
        places[index] = kept if is_kept else NONE
        kept += is_kept
    for index in range(root, state.node_count):
        if places[index] == NONE:
            continue
        node = nodes[index]
        node.parent = NONE if index == root else places[node.parent]
        node.sibling = NONE if index == root or node.sibling == NONE else places[node.sibling]
        node.child = NONE if node.child == NONE else places[node.child]
        for edge in range(node.edge_count):
            moves[edges + edge], priors[edges + edge] = moves[node.first_edge + edge], priors[node.first_edge + edge]
        node.first_edge = edges
        edges += node.edge_count
        nodes[places[index]] = node
    for index in range(kept):
        cache[nodes[index].key % len(cache)] = index
    state.root, state.node_count, state.edge_count = 0, kept, edges
