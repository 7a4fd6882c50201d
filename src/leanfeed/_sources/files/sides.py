"""Files side by side, such as the two languages of a corpus: row n of each makes row n."""

import os
from collections.abc import Collection, Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from leanfeed._errors import InputError, printable, quote
from leanfeed._files import Location
from leanfeed._schema.raw import RawBatch
from leanfeed._sources.files.source import Files
from leanfeed._sources.opening.listing import Listing
from leanfeed._sources.source import Jobs, Reading, Source
from leanfeed._system import Room


class Parallel(Source):
    """A dict of paths. Each is a field: its lines, GroundHog's sentences, or its one array."""

    named = True
    unit = "bytes"

    def __init__(self, paths: Mapping[object, Location], reading: Reading) -> None:
        listings = {str(name): Listing([path]) for name, path in paths.items()}
        first_stamps = _Listings(listings).stamps
        self._sides = {
            name: Files(listing, reading, os.fspath(path), lines=True)
            for (name, listing), path in zip(listings.items(), paths.values(), strict=True)
        }
        self.name = " and ".join(side.name for side in self._sides.values())
        self.listing = _Listings(listings)
        self.listing.first_stamps = first_stamps
        self.held = self.listing.held

    def prepare(self) -> None:
        for side in self._sides.values():
            side.prepare()
        self.libraries = tuple(name for side in self._sides.values() for name in side.libraries)
        self.total = sum(side.total or 0 for side in self._sides.values())

    def read(self, room: Room, wanted: Collection[str] | None = None) -> Jobs:
        with ExitStack() as stack:
            streams = {
                name: stack.enter_context(closing(self._batches(name, room, wanted)))
                for name in self._sides
            }
            heads = {name: next(stream, None) for name, stream in streams.items()}
            rows = 0
            while len(left := {n: b for n, b in heads.items() if b is not None}) == len(heads):
                count = min(batch.rows for batch in left.values())
                pieces = [batch.cut(0, count) for batch in left.values()]
                values = {name: it for piece in pieces for name, it in piece.values.items()}
                self.done = sum(side.done for side in self._sides.values())
                yield replace(pieces[0], values=values)
                rows += count
                for name, batch in left.items():
                    is_used = batch.rows == count
                    heads[name] = (
                        next(streams[name], None) if is_used else batch.cut(count, batch.rows)
                    )
            if left:
                counts = {n: b.rows + sum(it.rows for it in streams[n]) for n, b in left.items()}
                raise self._unequal({name: rows + counts.get(name, 0) for name in heads})

    def _batches(
        self, name: str, room: Room, wanted: Collection[str] | None
    ) -> Generator[RawBatch, None, None]:
        """One side's rows, under its name."""
        side = self._sides[name]
        # Readers name what they set aside alike, so each side keeps an account of its own.
        block = room.block // len(self._sides)
        extra = room.spare // len(self._sides)
        own = replace(room, block=block, extra=extra, taken={})
        own = replace(own, price=room.price * len(self._sides))
        with closing(side.read(own, None if wanted is None else ())) as jobs:
            for job in jobs:
                batch = job() if callable(job) else job
                room.take(f"side {name}", f"Reading {printable(side.name)}", own.extra - own.spare)
                self.summary = side.summary
                if kind := side.types.get("text"):
                    self.types = {**self.types, name: kind}
                if batch.rows:
                    yield _as_column(batch, name)

    def _unequal(self, counts: dict[str, int]) -> InputError:
        unit = "lines" if "text" in self.types.values() else "rows"
        facts = (f"{printable(self._sides[n].name)} has {rows:,}" for n, rows in counts.items())
        return InputError(
            f"The sides must have the same number of {unit}, but {' and '.join(facts)}.\n"
            "Mend the files so that they pair up. To remove blank lines, leave them in, and pass "
            'empty_lines="drop".'
        )


def _as_column(batch: RawBatch, name: str) -> RawBatch:
    values = batch.grid if isinstance(batch.grid, np.ndarray) and not batch.values else None
    if values is None and (len(batch.names) > 1 or batch.bad_rows):
        raise InputError(
            f"{printable(batch.origin)} holds a table, so it can't be the one field {quote(name)}."
            "\nIn a dict of paths, each is a text file, a GroundHog file or one array."
        )
    column = batch.column(batch.names[0]) if values is None else values
    return replace(batch, values={name: column}, grid=None, positions={}, order=None)


class _Listings(Listing):
    """The files of all sides. A file under another name is another source."""

    def __init__(self, sides: Mapping[str, Listing]) -> None:
        self._sides = sides
        self.is_remote = any(side.is_remote for side in sides.values())
        self.held = 2 * sum(side.held for side in sides.values())
        self.reports = [report for side in sides.values() for report in side.reports]
        self.root = 0
        self._gather()

    def keep(self, wanted: NDArray[np.bool_]) -> None:
        ends = np.cumsum([len(side) for side in self._sides.values()])
        kept = np.split(wanted, ends[:-1])
        if len({some.any() for some in kept}) > 1:
            raise InputError(
                f"{printable(self.paths[wanted.argmin()])} is in the store already, but the other "
                "side is new.\nAppend new files on all sides, or pack anew with overwrite=True."
            )
        for side, some in zip(self._sides.values(), kept, strict=True):
            side.keep(some)
        self._gather()

    def _gather(self) -> None:
        sides = self._sides.values()
        self.paths = [path for side in sides for path in side.paths]
        self._facts = np.concatenate([side._facts for side in sides])
        self.distinguish(name for name, side in self._sides.items() for _ in side.paths)
