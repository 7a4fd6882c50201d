"""`leanfeed export`."""

from typing import Annotated

from typer import Argument, Option

from leanfeed._cli.flags import StorePath
from leanfeed._errors import printable


def export(
    store: StorePath,
    file: Annotated[str, Argument(help="What to write: a .parquet, .csv or .csv.gz file.")],
    columns: Annotated[list[str] | None, Option(help="A column or field to keep.")] = None,
    format: Annotated[str | None, Option(help="parquet, csv or csv.gz.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write a store's rows as a table with the source's columns. The file is whole or absent."""
    from leanfeed import _data
    from leanfeed._data import exporting

    data = _data.open(store)
    exporting.export((data.select(*columns) if columns else data)._view, file, format, overwrite)
    print(f"Wrote {len(data):,} rows to {printable(file)}.")
