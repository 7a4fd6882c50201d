"""The file formats, and how each is recognised. Content counts; the name only breaks ties."""

import importlib
import re
from collections.abc import Callable
from typing import NamedTuple

from leanfeed._errors import InputError, printable, suggest
from leanfeed._sources.opening.inputs import OpenedFile, is_npz
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Reading
from leanfeed._sources.text.encoding import find_encoding
from leanfeed._sources.text.libsvm import looks_like_libsvm


class Format(NamedTuple):
    reader: str  # "module.Class", imported on first use
    recognises: Callable[[OpenedFile], object]
    is_text: bool = False
    libraries: tuple[str, ...] = ()  # keys of IMPORT_BYTES


def _starts(*magic: bytes) -> Callable[[OpenedFile], bool]:
    return lambda file: file.head.startswith(magic)


def _is_parquet(file: OpenedFile) -> bool:
    return file.head.startswith(b"PAR1") and not file.head[4:5].isalnum() and file.head[4:5] != b","


def _is_hdf5(file: OpenedFile) -> bool:
    return any(file.head.startswith(b"\x89HDF\r\n\x1a\n", at) for at in (0, 512, 1024, 2048))


def _text_start(file: OpenedFile) -> str:
    return file.head[:4096].decode(find_encoding(file.head[:4096]), "replace").lstrip("\ufeff")


def _is_json(file: OpenedFile) -> object:
    named = re.search(r"\.(json|jsonl|ndjson)(\.\w+)?$", file.name, re.IGNORECASE)
    return named or re.match(r'\s*(\[\s*)?\{\s*("[^"\n]*"\s*:|\})', _text_start(file))


def _is_libsvm(file: OpenedFile) -> bool:
    return b":" in file.head[:4096] and looks_like_libsvm(_text_start(file).encode())


FORMATS = {
    "parquet": Format("binary.parquet.Parquet", _is_parquet, False, ("pyarrow", "pyarrow.parquet")),
    "arrow": Format(
        "binary.ipc.ArrowIpc",
        _starts(b"ARROW1\0", b"\xff\xff\xff\xff"),
        False,
        ("pyarrow", "pyarrow.compute"),
    ),
    "npy": Format("binary.numpy_files.Npy", _starts(b"\x93NUMPY")),
    "npz": Format("binary.numpy_files.Npz", is_npz),
    "hdf5": Format("binary.hdf5.Hdf5", _is_hdf5, False, ("h5py",)),
    "jsonl": Format("text.json_lines.JsonLines", _is_json, True, ("pyarrow",)),
    "libsvm": Format("text.libsvm.Libsvm", _is_libsvm, True),
    "text": Format("text.lines.Lines", lambda file: False, True),  # see `lines.is_prose`
    "csv": Format("text.delimited.Delimited", lambda file: True, True),
}

_UNREAD = {
    (0, b"\xd0\xcf\x11\xe0"): "an Excel workbook. Save its table as CSV",
    (0, b"SQLite format 3\0"): "a SQLite database. Pass a query's result, as DuckDB gives it",
    (0, b"\x80\x04\x95"): "a pickle, which could run code. Load it yourself, and pass the data",
    (0, b"\x80\x05\x95"): "a pickle, which could run code. Load it yourself, and pass the data",
    (0, b"version https://git-lfs"): "a Git LFS pointer. Run git lfs pull",
    (0, b"<!DOCTYPE html"): "a web page, as a failed download leaves. Download the data again",
    (0, b"<?xml "): "XML. Convert it to CSV, JSON Lines or Parquet",
    (257, b"ustar\0"): "a tar archive. Unpack it first",
    (257, b"ustar  \0"): "a tar archive. Unpack it first",
}


def format_of(file: OpenedFile, text_only_if: str | None = None) -> str:
    """A file's format. Once one text file has settled it, other text files keep to it."""
    for (at, magic), what in _UNREAD.items():
        if file.head.startswith(magic, at):
            raise InputError(f"{printable(file.name)} is {what}.")
    for name, form in FORMATS.items():
        if form.is_text and text_only_if and FORMATS[text_only_if].is_text:
            return text_only_if
        if form.recognises(file):
            if name == "csv" and file.name.lower().endswith((".parquet", ".npy", ".npz", ".h5")):
                break
            return name
    raise InputError(
        f"{printable(file.name)} doesn't start as its name promises.\n"
        'Copy or write it again, or pass format="csv" if it is text.'
    )


def check_format(name: str) -> None:
    if name not in FORMATS:
        raise InputError(f"format={name!r} is unknown. {suggest(name, FORMATS)}")


def reader_for(name: str, reading: Reading) -> FormatReader:
    module, _, reader = FORMATS[name].reader.rpartition(".")
    made: FormatReader = getattr(importlib.import_module(f"leanfeed._sources.{module}"), reader)(
        reading
    )
    return made
