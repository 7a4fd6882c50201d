"""`leanfeed train`."""

from functools import partial
from typing import Annotated

from typer import Option

from leanfeed._cli.flags import Packing, Sources, with_pack_options
from leanfeed._errors import printable

Text = str | None
Count = int | None


@with_pack_options(["weight", "exclude", "types", "missing", "separator", "header"])
def train(
    source: Sources,
    packing: Packing,
    label: Annotated[Text, Option(help="The column to predict: a name, or a position.")] = None,
    output: Annotated[str, Option("--output", "-o", help="The model's folder or URL.")] = "model",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model there.")] = False,
    task: Annotated[Text, Option(help="classification or regression.")] = None,
    model: Annotated[
        Text, Option(help="trees, or your own network as file.py:build. By default a network.")
    ] = None,
    valid: Annotated[str, Option(help="The share of rows to validate on, or a file.")] = "0.2",
    time: Annotated[Text, Option(help="Hold out the latest rows, by this column.")] = None,
    group: Annotated[Text, Option(help="Keep this column's equal values on one side.")] = None,
    epochs: Annotated[Count, Option(help="At most: 20 passes, or 2,000 rounds of trees.")] = None,
    patience: Annotated[Count, Option(help="Stop after so many without a gain: 4, or 50.")] = None,
    batch_size: Annotated[Count, Option(help="By default, by the number of rows.")] = None,
    learning_rate: Annotated[float | None, Option(help="0.003, or 0.05 for trees.")] = None,
    seed: Annotated[int, Option(help="Fixes the split, the order and the first weights.")] = 0,
    workers: Annotated[int, Option(help="Processes that train together.")] = 1,
    memory: Annotated[Text, Option(help="What packing may add, and a feed or boosting.")] = None,
    worker_memory: Annotated[Text, Option(help="The most for a worker's whole process.")] = None,
    checkpoint: Annotated[Text, Option(help="A folder or URL to resume from.")] = None,
) -> None:
    """Train a model on a table, and save it with its metrics and curves.

    For the other ways to read a file, make a store with `leanfeed pack` and train on that.
    """
    from leanfeed._training.no_code.sides import HoldOut
    from leanfeed._training.no_code.trained import Training
    from leanfeed._training.no_code.training import train_on_table

    fitting = {"seed": seed, "workers": workers, "memory": memory, "worker_memory": worker_memory}
    scores = train_on_table(
        source,
        output,
        packing={**packing, "label": label},
        task=task,
        model=model,
        held=HoldOut(_share_or_path(valid), time, group, seed),
        asked=Training(epochs, patience, batch_size, learning_rate, checkpoint, fitting),
        overwrite=overwrite,
        say=partial(print, flush=True),
    )
    print("Validation:", ", ".join(f"{name} {value:.5g}" for name, value in scores.items()))
    print(f"Saved the model, metrics.json and curves.png in {printable(output)}.")


def _share_or_path(valid: str) -> float | str:
    try:
        return float(valid)
    except ValueError:
        return valid
