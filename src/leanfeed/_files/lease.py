"""One writer at a time, on storage that has neither locks nor rename.

A writer puts a claim in the folder and lists it, and goes ahead only if its claim is alone. Of two
that claim at once, at least one sees the other, so long as listings show all finished writes.
"""

import itertools
import os
import random
import threading
import time
from contextlib import suppress
from typing import Self

from leanfeed._errors import StoreError, printable
from leanfeed._files.scratch import has_died, scratch_folder
from leanfeed._files.volume import Volume

CLAIM = ".leanfeed-claim-"

_RENEW_SECONDS = 5.0
_LAPSE_SECONDS = 60.0


class WriterLease:
    """A claim lapses when nobody has renewed it for a minute, by the clock of whoever waits."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._name = f"{CLAIM}{scratch_folder().name}.{os.urandom(4).hex()}"
        self._seen: dict[str, tuple[bytes, float]] = {}
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="leanfeed-lease", daemon=True)

    def __enter__(self) -> Self:
        try:
            for attempt in itertools.count():
                if not self._rivals():
                    self._volume.write(self._name, b"claimed")
                    if not self._rivals():
                        break
                    self._volume.remove(self._name)
                time.sleep(random.SystemRandom().uniform(0.02, min(0.2 * (attempt + 1), 2)))
        except KeyboardInterrupt:
            self._volume.remove(self._name)
            raise
        self._renewer.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        self._renewer.join()
        with suppress(OSError):  # then it lapses
            self._volume.remove(self._name)

    def confirm(self) -> None:
        """Raise if another writer has taken over."""
        try:
            self._volume.describe(self._name)
        except FileNotFoundError:
            raise StoreError(
                f"{printable(self._volume.url)}: another writer took over while this one was "
                "stalled or cut off, so this one changes nothing more.\nRun it again."
            ) from None

    def _renew(self) -> None:
        while not self._ended.wait(_RENEW_SECONDS):
            with suppress(OSError):  # the writer itself finds out, before its next change
                self.confirm()
                self._volume.write(self._name, os.urandom(8).hex().encode())

    def _rivals(self) -> bool:
        claims = [it for it in self._volume.names() if it.startswith(CLAIM) and it != self._name]
        lapsed = [claim for claim in claims if self._has_lapsed(claim)]
        for claim in lapsed:
            self._volume.remove(claim)
        return len(lapsed) < len(claims)

    def _has_lapsed(self, claim: str) -> bool:
        if has_died(claim.removeprefix(CLAIM).partition(".")[0]):
            return True
        try:
            content = self._volume.read(claim)
        except FileNotFoundError:
            return True
        if claim not in self._seen or self._seen[claim][0] != content:
            self._seen[claim] = content, time.monotonic()
        return time.monotonic() - self._seen[claim][1] > _LAPSE_SECONDS
