"""Calls that arrive together, from several threads, share a batch.

There is no thread of its own and no timer. A caller that finds the net idle runs at once, and takes along all who are
waiting. Those who arrive meanwhile wait for that batch to end, and then one of them runs the next.
"""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from lcnet.errors import LcnetError

Question = TypeVar("Question")
Answer = TypeVar("Answer")


class _Call(Generic[Question, Answer]):
    def __init__(self, question: Question) -> None:
        self.question = question
        self.answer: Answer | None = None
        self.alarm = threading.Lock()  # Released when the call's batch has ended, or when it is to run the next.
        self.alarm.acquire()


class Batcher(Generic[Question, Answer]):
    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._start_empty()
        _BATCHERS.add(self)

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        self._queue: list[_Call[Question, Answer]] = []  # The first call's thread runs the batch at the front.

    def ask(self, question: Question, answer_all: Callable[[list[Question]], Sequence[Answer]]) -> Answer:
        """The answer to one question. `answer_all` answers a batch, and is the same for all callers."""
        call: _Call[Question, Answer] = _Call(question)
        batch = [call]
        try:
            if not self._join(call):
                call.alarm.acquire()
            if call.answer is None and (batch := self._batch_led_by(call)):
                if len(batch) == 1:
                    return answer_all([question])[0]
                with suppress(LcnetError):
                    answers = answer_all([member.question for member in batch])
                    for member, answer in zip(batch, answers, strict=True):
                        member.answer = answer
        finally:
            self._leave(call, batch)
        # After a failed batch each caller tries alone, so that only the one at fault gets the error.
        return answer_all([question])[0] if call.answer is None else call.answer

    def _join(self, call: _Call[Question, Answer]) -> bool:
        """Returns whether the call is the first in the queue."""
        with self._lock:
            self._queue.append(call)
            return len(self._queue) == 1

    def _batch_led_by(self, call: _Call[Question, Answer]) -> list[_Call[Question, Answer]]:
        with self._lock:
            return self._queue[: self._largest] if self._queue[:1] == [call] else []

    def _leave(self, call: _Call[Question, Answer], batch: list[_Call[Question, Answer]]) -> None:
        """A leader ends its batch and wakes the next leader. Any other call is still queued only after a Ctrl-C."""
        with self._lock:
            if self._queue[:1] == [call]:
                ended = set(batch)
                self._queue = [waiting for waiting in self._queue[1:] if waiting not in ended]
                for woken in self._queue[:1] + batch[1:]:
                    woken.alarm.release()
            elif call.answer is None and call in self._queue:
                self._queue.remove(call)


_BATCHERS: weakref.WeakSet[Batcher[Any, Any]] = weakref.WeakSet()


def _forget_callers() -> None:
    """A forked child has none of its parent's threads, so it must not wait for one to end its batch."""
    for batcher in _BATCHERS:
        batcher._start_empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_callers)
