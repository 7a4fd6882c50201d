"""A feed as Keras takes it, on any backend.

Keras shuffles the indexes that it asks for, and probes a dataset before and between its epochs. So
the index is ignored while an epoch's pass is open, and outside one a sample batch is served.
"""

import threading
from collections.abc import Generator

import numpy as np

from leanfeed._adapters.roles import Arguments, Names, Roles
from leanfeed._errors import InputError, quote, require, warn
from leanfeed._feeding import Passes
from leanfeed._schema import Batch

keras = require("keras", "keras")


class KerasFeed(keras.utils.PyDataset):  # type: ignore[name-defined,misc]
    def __init__(self, feed: Passes, inputs: Names, label: Names, weight: str | None) -> None:
        self._feed = feed
        self._lock = threading.RLock()
        self._pass: Generator[Batch, None, None] | None = None
        self._served = self._steps = 0
        self._most: int | None = None
        super().__init__()
        self._roles = Roles.of(feed.sample(), inputs, label, weight)
        self._cut_to_32_bits = keras.backend.backend() != "tensorflow"

    def __len__(self) -> int:
        return len(self._feed)

    @property
    def num_batches(self) -> int:
        """Exact as an epoch begins; before, a bound. Keras never exceeds what it first hears."""
        if self._pass is not None and not self._served:
            return self._steps
        self._most = len(self)
        if self._feed.length_varies:
            self._most += self._most // 16 + 8
        return self._most

    @property
    def workers(self) -> int:
        self.on_epoch_end()  # Keras reads this on taking a dataset: the time to end a broken pass
        return 1

    @workers.setter
    def workers(self, count: int) -> None:
        if count > 1:
            raise InputError("A feed has threads of its own: pass threads= to batches() instead.")

    def on_epoch_begin(self) -> None:
        with self._lock:
            self.on_epoch_end()
            self._steps = len(self._feed) - self._feed.cursor.place.step
            if self._most is not None and self._steps > self._most:
                raise InputError("This epoch has more steps than Keras was told. Call fit again.")
            self._pass = iter(self._feed)
            self._served = 0

    def __getitem__(self, index: int) -> Arguments:
        with self._lock:
            if self._pass is None or self._served == self._steps:
                if not 0 <= index < len(self) and self._pass is None:
                    raise IndexError(index)
                # TensorFlow fixes each axis on which its two samples agree.
                return self._roles(self._feed.sample(other=index % 2 == 1))
            self._served += 1
            batch = next(self._pass)
        if self._cut_to_32_bits:
            self._check_integers(batch)
        return self._roles(batch)

    def __iter__(self) -> Generator[Arguments, None, None]:
        return (self._roles(batch) for batch in self._feed)

    def on_epoch_end(self) -> None:
        with self._lock:
            if self._pass is not None:
                if self._served == self._steps:
                    next(self._pass, None)  # even one batch is a pass, if it is all there is
                self._pass.close()
                self._pass = None

    def _check_integers(self, batch: Batch) -> None:
        for name in self._roles.names:
            values = batch[name]
            if values.dtype.kind in "iuMm" and values.dtype.itemsize == 8 and values.size:
                numbers = values.view(np.int64)
                if numbers.max() >= 2**31 or numbers.min() < -(2**31):
                    self._cut_to_32_bits = False
                    warn(
                        f"{quote(name)} has integers beyond 32 bits, which Keras cuts short on "
                        "this backend. Encode or scale them first."
                    )
