"""`pack`: its options, as users give them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from leanfeed._errors import warn
from leanfeed._files import Location
from leanfeed._packing.options import Key, PackOptions, checked_reading
from leanfeed._packing.publishing import Request, fulfil
from leanfeed._system import Size

if TYPE_CHECKING:
    from leanfeed._data import Dataset

Keys = Key | Sequence[Key]
Marker = str | int | float


def pack(
    source: Any,
    path: Location | None = None,
    *,
    label: Keys | None = None,
    weight: Key | None = None,
    like: "Dataset | Location | None" = None,
    types: Mapping[Key, Any] | None = None,
    memory: Size | None = None,
    append: bool = False,
    overwrite: bool = False,
    columns: Keys | None = None,
    exclude: Keys | None = None,
    dtype: Any = None,
    missing: Marker | Sequence[Marker] | Mapping[Key, Marker | Sequence[Marker]] | None = None,
    default_missing: bool = True,
    hash: int | Mapping[Key, int] | None = None,
    max_categories: int | Mapping[Key, int] | None = None,
    min_count: int | Mapping[Key, int] | None = None,
    tokenize: Any = None,
    vocabulary: int | Location | Sequence[str] | Mapping[Key, Any] | None = None,
    shared_vocabulary: bool = False,
    empty_lines: Literal["keep", "drop"] = "keep",
    image_size: int | tuple[int, int] | None = None,
    image_mode: Literal["L", "RGB", "RGBA"] | None = None,
    positive: Marker | Sequence[Marker] | None = None,
    negative: Marker | Sequence[Marker] | None = None,
    unlabeled: Literal["keep", "drop"] = "keep",
    bad_rows: Literal["error", "skip"] = "error",
    bad_rows_file: Location | None = None,
    format: str | None = None,
    separator: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    skip_rows: int | None = None,
    pad_rows: bool | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    booleans: Sequence[str] | None = None,
    day_first: bool | None = None,
    threads: int | None = None,
    cluster: Any = None,
    progress: bool | None = None,
) -> "Dataset":
    """Stream a source into a store, and return its `Dataset`.

    A table becomes `x` (rows, numbers), `categories` (rows, columns of int32 codes), `y` and
    `weight`; any other column is a field of its own. A dict names its fields itself. The same
    files and options return the existing store at once. Whatever is dropped, rounded or guessed
    is reported as a `DataWarning`.

    >>> data = pack({"x": np.zeros((100, 3), "float32"), "y": np.arange(100)})
    >>> len(data)
    100

    Columns are given by name, by position from 0, or by a pattern such as "pixel_*".

    Args:
        source: A file, folder, pattern or list of them ("-" is standard input); a DataFrame or
            Arrow stream; an array or sparse matrix; a dict of arrays; an iterable of dicts; a
            dict of text files whose lines pair up; or a folder of images, a subfolder a class.
        path: The store's folder or URL. By default it goes in the user's cache.
        label: The column for `y`. Several make `y` a float32 matrix.
        weight: The column for `weight`.
        like: A dataset whose columns, types and codes to reuse. The source may lack the label.
        types: By column: "number", "category", "text", "time", "boolean", "bytes", "json",
            "ragged", "image", or a dtype such as "int64", which stays exact in its own field.
        memory: The most that the call adds to resident memory, its imports included. By default
            it takes about 70 MB on two cores, and more only where the data needs it.
        append: Add to the store the files that aren't in it yet, keeping all codes.
        overwrite: Replace the store. The old one stays whole until the new one is.
        columns: The columns to keep, besides label and weight.
        exclude: The columns to leave out.
        dtype: The type of `x`: "float32" (for a table, by default), "float64" or "float16".
        missing: More markers for missing values, for all columns or by column.
        default_missing: Whether "NA", "?", "null" and their like mark missing values.
        hash: Buckets to hash categories into, for all of them or by column.
        max_categories: Keep only this many of the most frequent values; likewise.
        min_count: Keep only the values that come this often; likewise.
        tokenize: What turns text into ids: "words", "characters", a Hugging Face tokenizer or its
            name, or a function from a text to its strings or ids. For all free text, or by column.
        vocabulary: The most ids, the four marks included; or a list of words, or the path of
            GroundHog's pickle. For all tokenized columns, or by column. By default, every word.
        shared_vocabulary: Count one vocabulary over all tokenized columns.
        empty_lines: Whether to "keep" or "drop" rows in which a text is blank.
        image_size: The height and width that feeds resize images to.
        image_mode: What feeds decode images to. By default "L" if all are grey, "RGBA" if all
            have transparency, and otherwise "RGB".
        positive: Labels that become 1.
        negative: Labels that become 0. With both lists, rows with other labels are dropped.
        unlabeled: Whether to "keep" or "drop" rows without a label.
        bad_rows: Whether a bad row is an "error", or is to "skip".
        bad_rows_file: Where skipped rows are listed; by default beside the store.
        format: "csv", "text", "jsonl", "libsvm", "parquet", "arrow", "hdf5", "npy" or "npz". This
            and the options below are found from the content unless they are given.
        separator: What parts cells; " " is any run of spaces and tabs.
        quote: The mark around cells, or "" for none.
        escape: The mark before a quote inside quotes, where quotes aren't doubled.
        header: Whether the first row names the columns.
        names: The columns' names.
        skip_rows: The lines above the table.
        pad_rows: Whether a row may end early, and have missing values in the last columns.
        encoding: Any that Python knows.
        decimal: "." or ",".
        thousands: The mark between groups of digits, or "" for none.
        booleans: Two more words for true and false, such as ("yes", "no").
        day_first: Whether 01/02/2024 is in February.
        threads: How many convert rows. The store doesn't depend on them, nor on `memory`.
        cluster: A SparkSession or Dask Client, whose workers then pack the files. A DataFrame
            of Spark or Dask is always packed where it lies. `memory` then counts for each task.
        progress: Whether to show a bar, and what was found. By default, on a terminal.

    Raises:
        InputError: With the place of the fault, and its remedy.
        BudgetError: With the least `memory` that would do.
        StoreError: If another store is in the way, or the disk is full.
    """
    from leanfeed import _data

    outcome = fulfil(request_of(**{k: v for k, v in locals().items() if k != "_data"}))
    for report in outcome.reports:
        warn(report)
    return _data.open(outcome.location)


def request_of(source: Any, path: Location | None, **given: Any) -> Request:
    """Sort `pack`'s arguments into what shapes the store, what reads files, and the rest."""
    options = PackOptions.checked(
        **{n: given.pop(n, None) for n in PackOptions.__dataclass_fields__}
    )
    return Request(source, path, options, checked_reading(options, given), **given)
