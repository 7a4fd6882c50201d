"""One reader for each kind of input. All of them give batches of bounded size.

A new file format is a `FormatReader` and a line in `formats.FORMATS`. Any other new input is a
`Source` and a line in `_OPENERS`.
"""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from leanfeed._errors import InputError, printable
from leanfeed._files import Location
from leanfeed._sources.files.described import open_described
from leanfeed._sources.files.hub import open_hub_folder
from leanfeed._sources.files.pictures import Pictures, are_media
from leanfeed._sources.files.sides import Parallel
from leanfeed._sources.files.source import Files
from leanfeed._sources.frames.arrays import ArraySource, is_sparse
from leanfeed._sources.frames.rows import DictSource
from leanfeed._sources.named_files import jobs_of
from leanfeed._sources.opening.listing import Listing, name_of
from leanfeed._sources.opening.pipes import pipe_of
from leanfeed._sources.sampling import take_sample
from leanfeed._sources.source import IMPORT_BYTES, Job, LookAgain, Reading, Source

__all__ = [
    "IMPORT_BYTES",
    "Job",
    "LookAgain",
    "Reading",
    "Source",
    "jobs_of",
    "open_source",
    "take_sample",
]


def open_source(source: object, reading: Reading) -> Source:
    """The `Source` for whatever was passed to `pack`. Nothing is read yet."""
    for opener in _OPENERS:
        if (opened := opener(source, reading)) is not None:
            if reading.table and opened.listing is None and not opened.has_tables:
                raise InputError(f"table= chooses within files, and {opened.name} is none.")
            opened.options = reading
            return opened
    raise InputError(
        f"pack can't read a {type(source).__name__}.\nGive it a path, a pattern or a list of "
        "paths, a DataFrame, a dict of arrays, or an iterable of dicts."
    )


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _files(source: Any, reading: Reading) -> Source | None:
    if pipe := pipe_of(source):
        return Files(pipe, reading, pipe.name)
    paths = [source] if _is_path(source) else source
    if isinstance(paths, list | tuple) and paths and all(map(_is_path, paths)):
        return _listed(
            Listing([it for path in paths for it in _unbraced(path)]), reading, name_of(paths)
        )
    if isinstance(source, Mapping) and source and all(map(_is_path, source.values())):
        return Parallel(source, reading)
    if type(source).__module__ == "deltalake.table":
        from leanfeed._sources.files.delta import DeltaFiles

        return DeltaFiles(source, reading)
    return None


def _unbraced(path: Location) -> list[Location]:
    """The paths that a pattern such as "train-{000..127}.tar" stands for."""
    text = os.fspath(path)
    if not re.search(r"\{[^{}]*(,|\.\.)[^{}]*\}", text) or os.path.exists(text):
        return [path]
    from braceexpand import UnbalancedBracesError, braceexpand

    try:
        return list(braceexpand(text, escape=False))
    except UnbalancedBracesError:
        raise InputError(f"The braces of {printable(text)} don't pair up.") from None


def _listed(listing: Listing, reading: Reading, name: str) -> Source:
    if described := open_described(listing, reading):
        return described
    if hub_folder := open_hub_folder(listing, reading, name):
        return hub_folder
    if reading.format is None and are_media(listing.paths, reading.table):
        return Pictures(listing, name, reading.table)
    return Files(listing, reading, name)


def _spread(source: Any, reading: Reading) -> Source | None:
    library = type(source).__module__.partition(".")[0]
    if library == "pyspark" and (hasattr(source, "to_spark") or hasattr(source, "mapInArrow")):
        from leanfeed._sources.spread.spark import SparkFrame

        return SparkFrame(source.to_spark() if hasattr(source, "to_spark") else source)
    if library == "dask" and hasattr(source, "map_partitions") and hasattr(source, "index"):
        from leanfeed._sources.spread.source import DaskFrame

        return DaskFrame(source)
    return None


def _frame(source: Any, reading: Reading) -> Source | None:
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    is_table = hasattr(source, "shape") and (hasattr(source, "columns") or "pandas" in libraries)
    is_arrow = hasattr(source, "__arrow_c_stream__") or hasattr(source, "scanner")
    if not (is_arrow or libraries & {"pandas", "polars", "datasets", "duckdb", "_duckdb"}):
        return None
    from leanfeed._sources.frames import hugging_face
    from leanfeed._sources.frames import tables as frames

    if "datasets" in libraries:
        return hugging_face.open_dataset(source, reading)
    tables = {"pandas": frames.Pandas, "polars": frames.Polars, "pyarrow": frames.SlicedTable}
    table = next((tables[name] for name in libraries & tables.keys()), None)
    return table(source, reading) if table and is_table else frames.ArrowStream(source, reading)


def _in_memory(source: object, reading: Reading) -> Source | None:
    if isinstance(source, Mapping) or is_sparse(source) or hasattr(source, "shape"):
        return ArraySource(source, reading)
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return DictSource(source)
    return None


_OPENERS = (_spread, _files, _frame, _in_memory)
