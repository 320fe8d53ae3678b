"""The process's life: it answers each request in turn, and ends as soon as its parent does."""

import os
import queue
import signal
import sys
import threading
import time
import traceback
from typing import IO, Any


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which may want to carry on.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints goes to the log, not among the replies.
    # On Windows a library that is being loaded looks at standard input, which waits while a thread reads that pipe.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_watch_parent, args=[os.getppid()], daemon=True).start()
    try:
        _serve(requests, replies)
    except ModuleNotFoundError as error:
        print(f"{error}; install it with: {sys.executable} -m pip install tensorflow pyyaml", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    sys.stderr.flush()
    os._exit(1)


def _watch_parent(parent: int) -> None:
    """The end of the pipe is not sign enough, because a fork of the parent may hold it open."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    from . import wire

    def listen() -> None:
        try:
            while True:
                inbox.put(wire.read(requests))
        finally:
            os._exit(0)

    inbox: queue.SimpleQueue[wire.Message] = queue.SimpleQueue()
    threading.Thread(target=listen, daemon=True).start()  # Before the slow import, so that it too can be cut short.

    from .commands import Commands, Refusal

    commands = Commands(show_life=lambda: wire.write(replies, wire.Message({}, {})))
    while True:
        fields, arrays = inbox.get()
        reply: dict[str, Any] = {"number": fields["number"]}
        try:
            results = getattr(commands, fields["command"])(arrays, **fields["options"])
        except Refusal as refusal:
            reply["error"], results = str(refusal), {}
        wire.write(replies, wire.Message(reply, results))
