"""Questions to a schema registry, which block unless the caller has offered to fetch the answers itself.

Decoding is synchronous and changes nothing, so it can be abandoned and tried again. An event loop uses that: it runs
an attempt within `answered_from`, fetches in a thread what Unanswered names, and runs the attempt again.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

Subject = TypeVar("Subject", bound=Hashable)
Answer = TypeVar("Answer")

_answers: ContextVar[Mapping[Any, Any] | None] = ContextVar("answers", default=None)


class Unanswered(Exception):
    def __init__(self, questions: Mapping[Any, Callable[[], Any]]) -> None:
        self.questions = questions


def ask(questions: Mapping[Subject, Callable[[], Answer]]) -> dict[Subject, Answer]:
    """Each function fetches the answer for its key, and may be called in another thread."""
    answers = _answers.get()
    if answers is None:
        return {key: fetch() for key, fetch in questions.items()}
    if unanswered := {key: fetch for key, fetch in questions.items() if key not in answers}:
        raise Unanswered(unanswered)
    return {key: answers[key] for key in questions}


@contextlib.contextmanager
def answered_from(answers: Mapping[Any, Any]) -> Iterator[None]:
    token = _answers.set(answers)
    try:
        yield
    finally:
        _answers.reset(token)
