"""ORC, a batch at a time, however large its stripes are."""

from collections.abc import Collection
from contextlib import closing

import pyarrow as pa
from pyarrow._orc import ORCReader  # pyarrow.orc also loads 17 MB of cloud file systems

from leanfeed._errors import InputError, printable
from leanfeed._sources.arrow import batch_of, batch_rows, empty_batch, naming_faults, pool
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs
from leanfeed._system import Room, resident

_PROBE_ROWS = 64
_LEAST_BUFFER = 1 << 18
_BUFFERS = 3  # for each column: of its gaps, its lengths and its values


class Orc(FormatReader):
    summary = "ORC"
    _dictionaries: int | None = None  # bytes, in the first stripe that was read

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        if not hasattr(ORCReader, "iter_batches"):
            raise InputError(
                f"{printable(file.name)} is ORC, which pyarrow {pa.__version__} can't stream.\n"
                'Upgrade it with: pip install "leanfeed[orc]"'
            )
        with file.seekable() as raw, naming_faults(file.name, "ORC"):
            reader = ORCReader(pool())
            reader.open(file.local_path or raw, use_memory_map=False)
            schema = reader.schema()
            first = 0
            file.progress = lambda: first / max(reader.nrows(), 1)
            yield empty_batch(schema, file.name)
            what = f"{printable(file.name)}: decoding its {len(schema):,} columns"
            stripe_bytes = reader.content_length() // max(reader.nstripes(), 1)
            buffers = _BUFFERS * len(schema) * max(reader.compression_size(), _LEAST_BUFFER)
            buffers = min(buffers, 4 * stripe_bytes + _BUFFERS * len(schema) * (1 << 16))
            for stripe in range(reader.nstripes()):
                room.take("stripe", what, max(buffers, self._dictionaries or 0))
                rows = batch_rows(room, self._row_bytes(reader, stripe), len(schema))
                for arrays in reader.iter_batches(rows, [stripe]):
                    batch = batch_of(arrays, file.name, first)
                    first += batch.rows
                    yield batch

    def _row_bytes(self, reader: ORCReader, stripe: int) -> float:
        """pyarrow tells neither the size of a stripe's rows nor of its dictionaries, so try it."""
        before = resident()
        with closing(reader.iter_batches(_PROBE_ROWS, [stripe])) as batches:
            arrays = next(batches, None)
            if self._dictionaries is None:
                self._dictionaries = resident() - before
        return 0 if arrays is None else 2 * arrays.get_total_buffer_size() / arrays.num_rows
