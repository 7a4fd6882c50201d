"""Sending an error from one process to another."""

import contextlib
import pickle
import traceback
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from leanfeed._errors import BudgetError, Error, InputError, StoreError, WorkerError, is_out_of_room
from leanfeed._workers.sending import dumps


class WorkerInputError(WorkerError, InputError):
    """An `InputError` that a worker met, to be caught as either."""


class WorkerBudgetError(WorkerError, BudgetError):
    """A `BudgetError` that a worker met, to be caught as either."""


class WorkerStoreError(WorkerError, StoreError):
    """A `StoreError` that a worker met, to be caught as either."""


_BOTH: dict[type[Exception], type[WorkerError]] = {
    InputError: WorkerInputError,
    BudgetError: WorkerBudgetError,
    StoreError: WorkerStoreError,
}


def is_refusal(error: WorkerError) -> bool:
    """Whether the same run would only be refused again."""
    return isinstance(error, InputError | BudgetError)


@dataclass(frozen=True)
class Failure:
    """An exception, in a form that is sure to reach the driver."""

    kind: type[WorkerError]
    summary: str
    traceback: str
    pickled: bytes

    @classmethod
    def of(cls, error: BaseException) -> Self:
        kind = next((both for own, both in _BOTH.items() if isinstance(error, own)), WorkerError)
        pickled = b""
        with contextlib.suppress(Exception):
            pickled = dumps(error)
        summary = f"{type(error).__name__}: {error}"
        trace = "".join(traceback.format_exception(error))
        return cls(kind, summary, trace, pickled)

    def original(self) -> BaseException | None:
        """The exception itself, unless it can't be pickled there or unpickled here."""
        with contextlib.suppress(Exception):
            error: BaseException = pickle.loads(self.pickled)
            return error
        return None

    def error(self, who: str, noted: str = "") -> BaseException:
        """The exception itself, or else one that says what `who` raised.

        With `noted` as a heading, the exception gets its traceback as a note.
        """
        if (error := self.original()) is None:
            return self.kind(f"{who} raised an error:\n{self.traceback}", traceback=self.traceback)
        if noted:
            error.add_note(f"{noted}:\n{self.traceback}")
        return error


def answer_of(work: Callable[[], object], *final: type[Exception]) -> bytes:
    """What a cluster's task returns: its result, or an error that a retry would only meet again.

    Those are leanfeed's own, a full disk, and the kinds in `final`.
    """
    try:
        answer = work()
    except Exception as error:
        if not (is_out_of_room(error) or isinstance(error, (Error, *final))):
            raise
        answer = Failure.of(error)
    return zlib.compress(dumps(answer), 1)


def opened(answer: bytes) -> Any:
    """The result in an `answer_of`, or its error, which is not raised."""
    found = pickle.loads(zlib.decompress(answer))
    return found.error("A task of the cluster") if isinstance(found, Failure) else found
