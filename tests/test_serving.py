"""The manual's web service, as its own process on loopback."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import chess
import pytest

import lcnet

EXAMPLE = Path(__file__).resolve().parents[1] / "docs" / "examples" / "serve.py"


@pytest.fixture(scope="module")
def get(net_file):
    command = [sys.executable, EXAMPLE, net_file("moves-left"), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            address = urlsplit(server.stdout.readline().split()[-1])

            def ask(path="/evaluate", **query):
                with closing(HTTPConnection(address.hostname, address.port, timeout=60)) as connection:
                    connection.request("GET", f"{path}?{urlencode(query)}")
                    response = connection.getresponse()
                    return response.status, json.load(response)

            yield ask
        finally:
            server.kill()


def test_each_of_many_clients_gets_its_own_answer(get, net_file):
    moves = [move.uci() for move in chess.Board().legal_moves] * 3
    with ThreadPoolExecutor(32) as pool:
        replies = dict(zip([*moves, "e5"], pool.map(lambda move: get(moves=move), [*moves, "e5"]), strict=True))
    assert replies.pop("e5")[0] == 400
    net = lcnet.load(net_file("moves-left"))
    for move, (status, answer) in replies.items():
        (board := chess.Board()).push_uci(move)
        expected = net.evaluate(board).to_dict()
        assert (status, answer) == (200, {name: pytest.approx(value, abs=1e-4) for name, value in expected.items()})


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"fen": "8/8/8/8/8/8/8/8 w - - 0 1"}, 400, "one king"),
        ({"fen": "nonsense"}, 400, "fen"),
        ({"move": "e4"}, 400, "unknown parameter 'move'"),
        ({"path": "/"}, 404, "/evaluate"),
    ],
)
def test_a_bad_request_is_told_why(get, request_, status, cause):
    found, answer = get(**request_)
    assert found == status
    assert cause in answer["error"]
