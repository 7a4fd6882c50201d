"""One reader for each kind of input. All of them give batches of bounded size.

A new file format is a `Reader` and a line in `formats.FORMATS`. Any other new input is a `Source`
and a line in `_OPENERS`.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from leanfeed._errors import InputError
from leanfeed._sources.files.pictures import Pictures, are_pictures
from leanfeed._sources.files.sides import Sides
from leanfeed._sources.files.source import Files
from leanfeed._sources.frames.arrays import Arrays, is_sparse
from leanfeed._sources.frames.rows import DictSource
from leanfeed._sources.opening.inputs import Once, standard_input
from leanfeed._sources.opening.listing import Listing, is_pipe, open_file
from leanfeed._sources.sampling import take_sample
from leanfeed._sources.source import IMPORT_BYTES, Job, LookAgain, Reading, Source

__all__ = [
    "IMPORT_BYTES",
    "Job",
    "LookAgain",
    "Reading",
    "Source",
    "open_source",
    "take_sample",
]


def open_source(source: Any, reading: Reading) -> Source:
    """The `Source` for whatever was passed to `pack`. Nothing is read yet."""
    for opener in _OPENERS:
        if (opened := opener(source, reading)) is not None:
            return opened
    raise InputError(
        f"pack can't read a {type(source).__name__}.\nGive it a path, a pattern or a list of "
        "paths, a DataFrame, a dict of arrays, or an iterable of dicts."
    )


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _pipe(source: Any, reading: Reading) -> Source | None:
    if isinstance(source, str) and source == "-":
        return Files(standard_input(), reading, "standard input")
    if _is_path(source) and is_pipe(source):
        return Files(Once(open_file(source), owned=True), reading, os.fspath(source))
    stream = getattr(source, "buffer", source)
    if hasattr(stream, "readinto") or hasattr(source, "getvalue"):
        return Files(Once(stream), reading, str(getattr(source, "name", "the stream")))
    return None


def _files(source: Any, reading: Reading) -> Source | None:
    if _is_path(source):
        return _listed(Listing([source]), reading, os.fspath(source))
    if isinstance(source, list | tuple) and source and all(map(_is_path, source)):
        name = os.fspath(source[0]) + (" and others" if len(source) > 1 else "")
        return _listed(Listing(source), reading, name)
    if isinstance(source, Mapping) and source and all(map(_is_path, source.values())):
        return Sides(source, reading)
    return None


def _listed(listing: Listing, reading: Reading, name: str) -> Source:
    if reading.format is None and are_pictures(listing):
        return Pictures(listing, name)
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
    from leanfeed._sources.frames import tables as frames

    if "datasets" in libraries:
        return frames.hugging_face(source)
    tables = {"pandas": frames.Pandas, "polars": frames.Polars, "pyarrow": frames.ArrowTable}
    table = next((tables[name] for name in libraries & tables.keys()), None)
    return table(source) if table and is_table else frames.ArrowStream(source)


def _arrays(source: Any, reading: Reading) -> Source | None:
    if isinstance(source, Mapping) or is_sparse(source) or hasattr(source, "shape"):
        return Arrays(source, reading)
    return None


def _rows(source: Any, reading: Reading) -> Source | None:
    return (
        DictSource(source)
        if isinstance(source, Iterable) and not isinstance(source, bytes)
        else None
    )


_OPENERS: list[Callable[[Any, Reading], Source | None]] = [
    _spread,
    _pipe,
    _files,
    _frame,
    _arrays,
    _rows,
]
