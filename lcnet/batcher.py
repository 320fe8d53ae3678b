"""Calls that arrive together, from several threads, share a batch.

There is no thread of its own and no timer. A caller that finds the net idle runs at once, and takes along all who are
waiting. Those who arrive meanwhile wait for that batch to end, and then one of them runs the next.
"""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from lcnet.errors import LcnetError

Question = TypeVar("Question")
Answer = TypeVar("Answer")


@dataclass(eq=False, slots=True)
class _Call(Generic[Question, Answer]):
    question: Question
    answer: Answer | None = None
    is_over: bool = False  # Whether its batch has ended. It has no answer if that failed.


class Batcher(Generic[Question, Answer]):
    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._start_empty()
        _BATCHERS.add(self)

    def _start_empty(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[_Call[Question, Answer]] = []
        self._leader: _Call[Question, Answer] | None = None  # The call whose thread is running a batch.

    def ask(self, question: Question, answer_all: Callable[[list[Question]], Sequence[Answer]]) -> Answer:
        """The answer to one question. `answer_all` answers a batch, and is the same for all callers."""
        call: _Call[Question, Answer] = _Call(question)
        batch: list[_Call[Question, Answer]] = []
        try:
            with self._changed:
                self._waiting.append(call)
                while self._leader and not call.is_over:
                    self._changed.wait()
                if not call.is_over:
                    self._leader = call
                    self._waiting.remove(call)
                    batch = [call, *self._waiting[: self._largest - 1]]
                    del self._waiting[: self._largest - 1]
            if len(batch) == 1:
                return answer_all([question])[0]
            if batch:
                with suppress(LcnetError):
                    answers = answer_all([member.question for member in batch])
                    for member, answer in zip(batch, answers, strict=True):
                        member.answer = answer
        finally:
            if self._leader is call:
                self._end(batch)
        # After a failed batch each caller tries alone, so that only the one at fault gets the error.
        return answer_all([question])[0] if call.answer is None else call.answer

    def _end(self, batch: list[_Call[Question, Answer]]) -> None:
        with self._changed:
            for member in batch:
                member.is_over = True
            self._leader = None
            self._changed.notify_all()


_BATCHERS: weakref.WeakSet[Batcher[Any, Any]] = weakref.WeakSet()


def _forget_callers() -> None:
    """A forked child has none of its parent's threads, so it must not wait for one to end its batch."""
    for batcher in _BATCHERS:
        batcher._start_empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_callers)
