"""`leanfeed predict`."""

from typing import Annotated

from typer import Argument, Option

from leanfeed._cli.flags import Packing, Sources, with_pack_options
from leanfeed._errors import printable


@with_pack_options(["separator", "header"])
def predict(
    model: Annotated[str, Argument(help="The folder that `leanfeed train` wrote.")],
    source: Sources,
    output: Annotated[str, Argument(help="A .csv or .parquet file to write.")],
    packing: Packing,
    ids: Annotated[
        list[str] | None, Option(help="A column to write beside the predictions.")
    ] = None,
    batch_size: Annotated[int, Option(help="Rows that the model gets at once.")] = 1024,
    workers: Annotated[int, Option(help="Processes that predict together.")] = 1,
    memory: Annotated[str | None, Option(help="What reading and writing may add.")] = None,
) -> None:
    """Score every row of a new file, in order, with a model from `leanfeed train`."""
    from leanfeed._training.no_code.scoring import score_table
    from leanfeed._training.predicting.running import RunOptions

    run = RunOptions(batch_size=batch_size, workers=workers, memory=memory)
    rows = score_table(model, source, output, ids or (), packing, run)
    print(f"Wrote {rows:,} predictions to {printable(output)}.")
