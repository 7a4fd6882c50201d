"""The file formats, and how each is recognised. Content counts; the name only breaks ties."""

import importlib
import re
from collections.abc import Callable
from typing import NamedTuple

from leanfeed._errors import InputError, printable, suggest
from leanfeed._sources.files.pictures import is_medium
from leanfeed._sources.files.webdataset import is_shard
from leanfeed._sources.opening.archives import is_npz, is_office_document
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Reading
from leanfeed._sources.text.recognising import is_arff, is_json, is_json_lines, is_libsvm


class Format(NamedTuple):
    reader: str  # "module.Class", imported on first use
    recognises: Callable[[OpenedFile], object]
    is_text: bool = False
    libraries: tuple[str, ...] = ()  # keys of IMPORT_BYTES
    has_tables: bool = False  # for `table=` to choose from


def _starts(*magic: bytes) -> Callable[[OpenedFile], bool]:
    return lambda file: file.head.startswith(magic)


def _is_parquet(file: OpenedFile) -> bool:
    return file.head.startswith(b"PAR1") and not file.head[4:5].isalnum() and file.head[4:5] != b","


def _is_hdf5(file: OpenedFile) -> bool:
    return any(file.head.startswith(b"\x89HDF\r\n\x1a\n", at) for at in (0, 512, 1024, 2048))


def _is_orc(file: OpenedFile) -> bool:
    """Text may start with these letters too."""
    return file.head.startswith(b"ORC") and b"\0" in file.head[:4096]


def _is_excel(file: OpenedFile) -> bool:
    return is_office_document(file) or file.head.startswith(b"\xd0\xcf\x11\xe0")


def _matches(pattern: bytes) -> Callable[[OpenedFile], object]:
    return lambda file: re.match(pattern, file.head, re.DOTALL)


# These have no magic number. The first two start with a length; old Stata with its version.
_SAFETENSORS = rb'.{4}\0{4}\{\s*"'
_TFRECORD = rb"(?!\0{12}).{4}\0{4}.{4}[\n\x12]"
_STATA = rb"<stata_dta>|[\x68\x69\x6c\x6e-\x73][\x01\x02]\x01\0"
_SAS = rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB"
_SPSS = rb"\$FL[23]@|.{0,200}SPSS PORT FILE"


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
    "safetensors": Format("binary.safetensors.Safetensors", _matches(_SAFETENSORS)),
    "orc": Format("binary.orc.Orc", _is_orc, False, ("pyarrow", "pyarrow._orc")),
    "avro": Format("binary.avro.Avro", _starts(b"Obj\x01"), False, ("fastavro",)),
    "excel": Format("binary.excel.Excel", _is_excel, False, ("openpyxl",), True),
    "sqlite": Format(
        "binary.sqlite.Sqlite", _starts(b"SQLite format 3\0"), False, ("sqlite3",), True
    ),
    "stata": Format("binary.readstat.Stata", _matches(_STATA), False, ("pyreadstat",)),
    "sas": Format("binary.readstat.Sas", _matches(_SAS), False, ("pyreadstat",)),
    "spss": Format("binary.readstat.Spss", _matches(_SPSS), False, ("pyreadstat",)),
    "tfrecord": Format(
        "binary.tfrecord.TfRecord", _matches(_TFRECORD), False, ("google.protobuf",)
    ),
    "webdataset": Format("files.webdataset.WebDataset", is_shard),
    "image": Format("files.pictures.ArchivedPicture", lambda file: is_medium(file.name)),
    "jsonl": Format("text.json_lines.JsonLines", is_json_lines, True, ("pyarrow",)),
    "json": Format("text.json_documents.JsonDocuments", is_json, True, (), True),
    "arff": Format("text.arff.Arff", is_arff, True),
    "libsvm": Format("text.libsvm.Libsvm", is_libsvm, True),
    "text": Format("text.lines.Lines", lambda file: False, True),  # see `lines.is_prose`
    "csv": Format("text.delimited.Delimited", lambda file: True, True),
}

_FIRST_TEXT = next(name for name, form in FORMATS.items() if form.is_text)
_BINARY_ENDINGS = (
    *(".parquet", ".npy", ".npz", ".h5", ".orc", ".avro", ".xlsx", ".sqlite", ".dta", ".sav"),
    *(".sas7bdat", ".safetensors", ".tfrecord", ".tfrecords"),
)
_YOURSELF = "Load it yourself, and pass the data"
_UNREAD = {
    rb"\x80[\x02-\x05][\x95\]}(c]": f"a pickle, which could run code. {_YOURSELF}",
    rb"RD[XAB][23]\n|X\n\0\0\0[\x02\x03]": f"an R data file. {_YOURSELF}",
    rb"MATLAB 5\.0": f"a MATLAB file. {_YOURSELF}",
    rb"CDF[\x01\x02\x05]": f"a netCDF file. {_YOURSELF}",
    rb"(?s:.{8})DUCK[\0-\x7f]\0": "a DuckDB database. Pass a query's result, as DuckDB gives it",
    rb"SEQ[\x04-\x06]": "a Hadoop sequence file. Pass a Spark DataFrame of it",
    rb"PK\x03\x04|(?s:.{257})ustar[ \0]": "an archive within two others. Unpack the outer one",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Unpack it first",
    rb"\x78[\x9c\xda]|\xff\x06\0\0sNaPpY|\x1f\x9d": "not text: it is compressed. Unpack it first",
    rb"%PDF-": "a PDF document. Save its table as CSV",
    rb"version https://git-lfs": "a Git LFS pointer. Run git lfs pull",
    rb"\s*<(?i:!doctype html|html[\s>])": (
        "a web page, as a failed download leaves. Download the data again"
    ),
    rb"<\?xml ": "XML. Convert it to CSV, JSON Lines or Parquet",
}
_ANY_UNREAD = re.compile(b"|".join(_UNREAD))


def format_of(file: OpenedFile, text_only_if: str | None = None) -> str:
    """A file's format. Once one text file has settled it, other text files keep to it."""
    for name, form in FORMATS.items():
        if name == _FIRST_TEXT:
            _refuse_unread(file)
        if form.is_text and text_only_if and FORMATS[text_only_if].is_text:
            return text_only_if
        if form.recognises(file):
            if name == "csv" and file.name.lower().endswith(_BINARY_ENDINGS):
                break
            return name
    raise InputError(
        f"{printable(file.name)} doesn't start as its name promises.\n"
        'Copy or write it again, or pass format="csv" if it is text.'
    )


def _refuse_unread(file: OpenedFile) -> None:
    if _ANY_UNREAD.match(file.head):
        what = next(what for magic, what in _UNREAD.items() if re.match(magic, file.head))
        raise InputError(f"{printable(file.name)} is {what}.")


def check_format(name: str) -> None:
    if name not in FORMATS:
        raise InputError(f"format={name!r} is unknown. {suggest(name, FORMATS)}")


def reader_for(name: str, reading: Reading) -> FormatReader:
    module, _, reader = FORMATS[name].reader.rpartition(".")
    made: FormatReader = getattr(importlib.import_module(f"leanfeed._sources.{module}"), reader)(
        reading
    )
    return made
