"""`leanfeed pack`."""

import sys
from typing import Annotated

from typer import Argument

from leanfeed._cli.flags import PACK_OPTIONS, Packing, StorePath, source_of, with_pack_options
from leanfeed._errors import printable, warn
from leanfeed._packing.options import Request
from leanfeed._store import open_store
from leanfeed._system import format_size, resident


@with_pack_options(PACK_OPTIONS)
def pack(
    source: Annotated[
        list[str], Argument(help='Files, folders, patterns or FIELD=FILE; "-" is a pipe.')
    ],
    store: StorePath,
    packing: Packing,
) -> None:
    """Stream files into a store. Options that name a column or a value may be repeated.

    Columns are given by name, by position from 0, or by a pattern such as "pixel_*".
    """
    from leanfeed._packing.publishing import fulfil

    outcome = fulfil(Request(source_of(source), store, **packing), used=resident())
    if outcome.summary:
        print(f"Read {printable(outcome.summary)}.", flush=True)
    for report in outcome.reports:
        warn(report)
    sys.stderr.flush()
    packed = open_store(outcome.location)
    state = "has" if outcome.summary else "is up to date, with"
    print(f"{printable(store)} {state} {packed.rows:,} rows in {format_size(packed.file_bytes)}.")
