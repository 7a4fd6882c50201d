"""One writer at a time, on storage whose locks, if any, other machines may not see.

A writer puts a claim in the folder and lists it, and goes ahead only if its claim is alone. Of two
that claim at once, at least one sees the other, so long as listings show all finished writes.
"""

import itertools
import os
import random
import threading
import time
from contextlib import suppress
from typing import Protocol, Self

from leanfeed._errors import StoreError, printable
from leanfeed._files.owners import has_died, own_name

CLAIM = ".leanfeed-claim-"

_RENEW_SECONDS = 5.0
_LAPSE_SECONDS = 60.0
_GIVEN_UP = b"given up"  # stands in a claim where nothing may be deleted

# Claims that this process gave up and couldn't delete. It uses them again, so that they stay few.
_spare: dict[str, list[str]] = {}
os.register_at_fork(after_in_child=_spare.clear)


class Board(Protocol):
    """The place where claims are put up."""

    url: str

    def names(self) -> list[str]: ...
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, data: bytes) -> None: ...
    def remove(self, name: str) -> None: ...


class WriterLease:
    """A claim lapses when nobody has renewed it for a minute, by the clock of whoever waits.

    `has_lock` says that this writer holds a lock which all others on its machine would wait for.
    """

    def __init__(self, board: Board, has_lock: bool = False) -> None:
        self._board = board
        self._has_lock = has_lock
        try:
            self._name = _spare[board.url].pop()
        except LookupError:
            self._name = f"{CLAIM}{own_name()}.{os.urandom(4).hex()}"
        self._seen: dict[str, tuple[bytes, float]] = {}
        self._renewing = threading.RLock()  # a mounted bucket can't read a file while it is written
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="leanfeed-lease", daemon=True)

    def __enter__(self) -> Self:
        is_up = False
        try:
            for attempt in itertools.count():
                if not self.has_rivals():
                    is_up = True
                    self._board.write(self._name, b"claimed")
                    if not self.has_rivals():
                        break
                    self._take_down(self._name)
                    is_up = False
                time.sleep(random.SystemRandom().uniform(0.02, min(0.2 * (attempt + 1), 2)))
            self._renewer.start()
        except BaseException as error:
            if is_up and not isinstance(error, StoreError):  # then the board doesn't answer
                self._leave()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        self._renewer.join()
        self._leave()

    def has_rivals(self) -> bool:
        """Whether others have claims that stand. Those of the dead are taken down."""
        claims = [it for it in self._board.names() if it.startswith(CLAIM) and it != self._name]
        return sum(map(self._stands, claims)) > 0

    def is_held(self) -> bool:
        try:
            with self._renewing:
                return self._board.read(self._name) != _GIVEN_UP
        except FileNotFoundError:
            return False

    def confirm(self) -> None:
        """Raise if another writer has taken over."""
        if not self.is_held():
            raise StoreError(
                f"{printable(self._board.url)}: another writer took over while this one was "
                "stalled or cut off, so this one changes nothing more.\nRun it again."
            )

    def _renew(self) -> None:
        while not self._ended.wait(_RENEW_SECONDS):
            # The writer itself finds out of a fault, before its next change.
            with suppress(OSError), self._renewing:
                self.confirm()
                self._board.write(self._name, os.urandom(8).hex().encode())

    def _leave(self) -> None:
        with suppress(OSError):  # then it lapses
            if not self._take_down(self._name):
                _spare.setdefault(self._board.url, []).append(self._name)

    def _take_down(self, claim: str) -> bool:
        """Remove a claim, or else void it. Returns whether it is gone."""
        try:
            self._board.remove(claim)
        except PermissionError:
            self._board.write(claim, _GIVEN_UP)
            return False
        return True

    def _stands(self, claim: str) -> bool:
        is_dead = has_died(claim.removeprefix(CLAIM).partition(".")[0], unlocked=self._has_lock)
        try:
            content = self._board.read(claim)
        except FileNotFoundError:
            return False
        if content == _GIVEN_UP:  # and is left alone, since its owner may put it up again
            return False
        if claim not in self._seen or self._seen[claim][0] != content:
            self._seen[claim] = content, time.monotonic()
        if not is_dead and time.monotonic() - self._seen[claim][1] <= _LAPSE_SECONDS:
            return True
        self._take_down(claim)
        return False
