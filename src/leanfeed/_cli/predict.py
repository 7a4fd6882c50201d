"""`leanfeed predict`."""

from typing import Annotated

from typer import Argument, Option

from leanfeed._cli.pack import Words
from leanfeed._errors import printable


def predict(
    model: Annotated[str, Argument(help="The folder that `leanfeed train` wrote.")],
    source: Annotated[list[str], Argument(help="Files, folders or patterns, or one store.")],
    output: Annotated[str, Argument(help="A .csv or .parquet file to write.")],
    ids: Annotated[Words, Option(help="A column to write beside the predictions.")] = None,
    batch_size: Annotated[int, Option(help="Rows that the model gets at once.")] = 1024,
    workers: Annotated[int, Option(help="Processes that predict together.")] = 1,
    memory: Annotated[str | None, Option(help="What reading and writing may add.")] = None,
    separator: Annotated[str | None, Option(help="What parts cells, or tab or space.")] = None,
    header: Annotated[bool | None, Option(help="Whether the first row names columns.")] = None,
) -> None:
    """Score every row of a new file, in order, with a model from `leanfeed train`."""
    from leanfeed._training.no_code import score_table

    rows = score_table(
        model,
        source,
        output,
        ids=ids or (),
        packing={"separator": separator, "header": header},
        batch_size=batch_size,
        workers=workers,
        memory=memory,
    )
    print(f"Wrote {rows:,} predictions to {printable(output)}.")
