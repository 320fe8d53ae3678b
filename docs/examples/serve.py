"""A web service for one net: GET /evaluate?fen=FEN&moves=e2e4+e7e5 answers in JSON. Both parameters are optional.

Each connection has a thread, and requests that arrive together share a batch.
"""

import argparse
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chess

import lcnet


def read_board(query: str) -> chess.Board:
    """The moves are the history that the net sees. They may be in SAN or UCI."""
    fields = dict(parse_qsl(query))
    if unknown := fields.keys() - {"fen", "moves"}:
        raise ValueError(f"unknown parameter {min(unknown)!r}")
    board = chess.Board(fields.get("fen", chess.STARTING_FEN))
    for move in fields.get("moves", "").split():
        board.push_san(move)
    return board


class Server(ThreadingHTTPServer):
    request_queue_size = 256  # The default of 5 would turn a burst of callers away.
    net: lcnet.Evaluator


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"  # A client may keep its connection.
    disable_nagle_algorithm = True  # Otherwise the body would wait for the headers to be acknowledged.
    timeout = 60

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path != "/evaluate":
            self.reply(404, {"error": "the only path is /evaluate"})
            return
        try:
            result = self.server.net.evaluate(read_board(url.query))
        except (ValueError, lcnet.LcnetError) as error:
            self.reply(400, {"error": str(error)})
        else:
            self.reply(200, result.to_dict())

    def reply(self, status: int, content: dict) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", help="a net's file or name")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    options = parser.parse_args()

    with Server(("127.0.0.1", options.port), Handler) as server:
        server.net = lcnet.load(options.net, device=options.device)
        server.net.prepare()
        print(f"Serving on http://127.0.0.1:{server.server_port}/evaluate", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
