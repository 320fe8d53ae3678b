"""Every node of a search, held to python-chess and to the evaluator."""

import math
import random

import chess
import pytest

import lcnet
from lcnet.board.records import to_chess_move
from lcnet.board.rules import PAWNS, SIDE, WHITE
from lcnet.engine.game import Game
from lcnet.engine.limits import Limits, Request
from lcnet.engine.nodes import DRAWN, LOST, REPEATED, UNPROVEN, WON
from lcnet.engine.options import Options
from lcnet.engine.search import Runner, Search
from lcnet.engine.tree import Tree
from lcnet.pipeline import executor_for
from tests.devices import on_each_device

FENS = [
    "r3k2r/1P3ppp/8/2pP4/8/8/5PPP/R3K2R w KQkq c6 0 2",
    "6k1/5ppp/8/8/8/8/r4PPP/3R2K1 b - - 0 1",  # Mates for both sides.
    "7k/8/6p1/6P1/1p6/1P6/8/K7 w - - 0 1",  # Repetitions and transpositions.
    "7k/5K2/8/6p1/6P1/8/8/2n5 w - - 92 1",  # The fifty-move rule, and too little material.
]


def search(runner, tree, board, nodes, **options):
    game = Game.play(board.root().fen(), [move.uci() for move in board.move_stack])
    run = Search(runner, tree, game, Request(Limits(nodes=nodes)), Options(**options))
    run.start()
    return sum(1 for _ in run.batches())


def check(tree, index, board, depth, answers):
    """Check a subtree, and collect the boards that the net saw with its values."""
    node, children = tree.nodes[index], [tree.nodes[child] for child in tree.children(index)]
    assert node["in_flight"] == 0
    assert node["edge_count"] == board.legal_moves.count()
    is_drawn = board.is_insufficient_material() or board.halfmove_clock >= 100 or board.is_repetition()
    if board.is_checkmate() or board.is_stalemate() or (depth and is_drawn):
        assert (node["proof"], node["value"]) == ((LOST, -1) if board.is_checkmate() else (DRAWN, 0))
        return
    if node["proof"] == REPEATED:
        assert board.is_repetition(2)
        return
    assert {to_chess_move(branch.move) for branch in tree.branches(index)} == set(board.legal_moves)
    answers.append((board.copy(), node["net_value"]))

    proofs = [child["proof"] for child in children]
    if LOST in proofs:
        assert (node["proof"], node["value"]) == (WON, pytest.approx(1))
        assert node["plies"] == 1 + min(child["plies"] for child in children if child["proof"] == LOST)
    elif len(proofs) == node["edge_count"] and set(proofs) <= {WON, DRAWN}:
        assert node["proof"] == (DRAWN if DRAWN in proofs else LOST)
    else:
        assert node["proof"] == UNPROVEN
        assert node["visits"] == 1 + sum(child["visits"] for child in children)
        total = node["net_value"] - sum(child["visits"] * child["value"] for child in children)
        plies = node["net_moves_left"] + sum(child["visits"] * (child["moves_left"] + 1) for child in children)
        assert (node["value"], node["moves_left"]) == pytest.approx((total / node["visits"], plies / node["visits"]))
        assert node["explored"] == pytest.approx(sum(child["prior"] for child in children), abs=1e-5)
    for child in tree.children(index):
        board.push(to_chess_move(int(tree.nodes[child]["move"])))
        check(tree, child, board, depth + 1, answers)
        board.pop()


@pytest.mark.parametrize(("name", "fen"), [*(("moves-left", fen) for fen in FENS), ("input-5", FENS[2])])
def test_trees_stay_sound_through_a_game(net_file, name, fen):
    runner, tree, board = Runner(lcnet.load(net_file(name), threads=1)), Tree(1), chess.Board(fen)
    generator = random.Random(1)
    while len(board.move_stack) < 6 and not board.is_game_over():
        search(runner, tree, board, 700, minibatch_size=generator.choice([0, 1, 64]))
        check(tree, int(tree.state["root"]), board, 0, answers := [])
        boards, values = zip(*answers, strict=True)
        if not tree.is_guided:
            assert values == pytest.approx(
                [result.value for result in runner.evaluator.evaluate_many(boards)], abs=1e-5
            )
        board.push(to_chess_move(generator.choice(tree.branches()[:2]).move))


def overlapping_runner(path, device):
    """A runner that keeps three small batches out, also on a CPU."""
    evaluator = lcnet.load(path, device=device, threads=1)
    evaluator.best_batch, evaluator.batches_out, evaluator._executor = 4, 3, executor_for(3)
    return Runner(evaluator)


@on_each_device
@pytest.mark.parametrize("fen", [*FENS, "8/8/8/4k3/8/8/8/R3K3 w - - 0 1"])
def test_trees_stay_sound_with_several_batches_out(net_file, fen, device, monkeypatch):
    runner, tree, board = overlapping_runner(net_file("moves-left"), device), Tree(4), chess.Board(fen)
    receive, most_out = tree.receive, []

    def counting():
        most_out.append(tree.batches_out)
        assert sorted(branch.move for branch in tree.branches()) == sorted(tree._game.legal_moves()) or not tree.visits
        return receive()

    monkeypatch.setattr(tree, "receive", counting)
    search(runner, tree, board, 2000)
    assert (tree.visits, tree.batches_out) == (2000, 0)
    assert max(most_out) == 3 or tree.root["proof"] != UNPROVEN
    check(tree, int(tree.state["root"]), board, 0, answers := [])
    if not tree.is_guided:
        boards, values = zip(*answers, strict=True)
        assert values == pytest.approx([result.value for result in runner.evaluator.evaluate_many(boards)], abs=1e-5)


@on_each_device
def test_a_search_with_batches_out_always_goes_the_same_way(net_file, device):
    runner, trees = overlapping_runner(net_file("moves-left"), device), [Tree(4), Tree(4)]
    for tree in trees:
        search(runner, tree, chess.Board(), 3000)
    assert trees[0].branches() == trees[1].branches()


def test_the_cache_spares_the_net_a_second_search(net_file, monkeypatch):
    runner, tree, board = Runner(lcnet.load(net_file("se"), threads=1)), Tree(16), chess.Board()
    search(runner, tree, board, 200, minibatch_size=1)
    before = [(branch.move, branch.visits) for branch in tree.branches()]
    search(runner, tree, chess.Board(FENS[0]), 1)
    monkeypatch.setattr(runner.evaluator, "submit", None)
    search(runner, tree, board, 200, minibatch_size=1)
    assert [(branch.move, branch.visits) for branch in tree.branches()] == before


def test_a_repetition_stops_being_a_draw_when_the_root_enters_its_cycle(net_file):
    runner, tree = Runner(lcnet.load(net_file("se"), threads=1)), Tree(16)
    board = chess.Board("5b1k/4p1p1/4P1P1/8/8/4p1p1/4P1P1/5B1K w - - 0 1")  # Only the kings can move, to and fro.
    search(runner, tree, board, 50)
    assert len(tree.line(tree.branches()[0])) == 4
    board.push_uci("h1g1")
    search(runner, tree, board, 100)
    assert len(tree.line(tree.branches()[0])) == 4
    check(tree, int(tree.state["root"]), board, 0, [])


def test_moves_left_favours_the_quicker_win(net_file, monkeypatch):
    runner, tree, board = Runner(lcnet.load(net_file("moves-left"), threads=1)), Tree(16), chess.Board()
    evaluate = runner.evaluator._score

    def white_wins_sooner_after_a3(positions, rows):
        scores = evaluate(positions, rows)
        scores.value[:] = 0.99 * (1 - 2 * positions[rows, SIDE])
        scores.moves_left[:] = 60 - 40 * (positions[rows, PAWNS] & positions[rows, WHITE] & chess.BB_A3 != 0)
        return scores

    monkeypatch.setattr(runner.evaluator, "_score", white_wins_sooner_after_a3)
    search(runner, tree, board, 3000, cpuct=0.1, cpuct_factor=0, fpu_value=0)
    assert to_chess_move(tree.branches()[0].move).uci() == "a2a3"


@pytest.mark.parametrize("seed", range(20))
def test_the_clock_never_runs_out(seed):
    """Each move takes all its share, and then loses a lag that is less than the overhead."""
    generator = random.Random(seed)
    base, period = generator.choice([1000, 2000, 60_000, 5_400_000]), generator.choice([0, 1, 40])
    increment = generator.choice([0, 50, 30_000])
    clock, lag = base, 20 if increment else 1
    for move in range(150):
        limits = Limits(wtime=1, btime=int(clock), binc=increment, movestogo=period and period - move % period)
        seconds = limits.clock_seconds(1, move + 1, overhead=100, ponders=seed % 2 == 1)
        assert (move > 0 or seconds > base / 1e5) and math.isfinite(seconds)
        clock -= 1000 * seconds + lag
        assert clock > 0
        clock += increment + (base if limits.movestogo == 1 else 0)
