"""A forked child has none of its parent's threads, so whatever waits for them has to start afresh."""

import os
import weakref
from typing import Protocol


class Restartable(Protocol):
    def restart_in_child(self) -> None: ...


_WATCHED: weakref.WeakSet[Restartable] = weakref.WeakSet()


def watch_for_forks(owner: Restartable) -> None:
    _WATCHED.add(owner)


def _restart_all() -> None:
    for owner in list(_WATCHED):
        owner.restart_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_all)
