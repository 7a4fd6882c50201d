"""A column of paths whose type is that of a file, such as "image": its cells become the files."""

import posixpath
from collections.abc import Collection
from contextlib import closing

from leanfeed._schema.cells import Cells
from leanfeed._sources.metadata.features import StoredFiles
from leanfeed._sources.metadata.interpreter import interpreted
from leanfeed._sources.source import Jobs, Reading, Source
from leanfeed._system import Room


def jobs_of(source: Source, room: Room, wanted: Collection[str] | None = None) -> Jobs:
    """One pass, as in `Source.read`. A table's paths count from its folder, or else from here."""
    reading = source.options
    if reading is None or not (reading.media or reading.remembered.get("media")):
        return source.read(room, wanted)
    return _with_files(source, reading, room, wanted)


def _with_files(
    source: Source, reading: Reading, room: Room, wanted: Collection[str] | None
) -> Jobs:
    with closing(source.read(room, wanted)) as jobs:
        for job in jobs:
            batch = job() if callable(job) else job
            folder = None if source.listing is None else posixpath.dirname(batch.origin)
            columns = {name: batch.column(name) for name in batch.names if reading.is_medium(name)}
            paths = [
                n for n, it in columns.items() if isinstance(it, Cells) and it.holds != "bytes"
            ]
            if not paths and columns and all(isinstance(it, Cells) for it in columns.values()):
                yield batch
                yield from jobs  # which need no looking at, and so are left to other threads
                return
            meanings = [StoredFiles(name, folder, name) for name in paths]
            yield from interpreted(batch, meanings, reading, room, wanted)
