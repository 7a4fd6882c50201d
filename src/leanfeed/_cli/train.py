"""`leanfeed train`."""

from functools import partial
from typing import Annotated

from typer import Option

from leanfeed._cli.flags import Packing, Sources, with_pack_options
from leanfeed._errors import printable

Text = str | None


@with_pack_options(["weight", "exclude", "types", "missing", "separator", "header"])
def train(
    source: Sources,
    packing: Packing,
    label: Annotated[Text, Option(help="The column to predict: a name, or a position.")] = None,
    output: Annotated[str, Option("--output", "-o", help="The model's folder or URL.")] = "model",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model there.")] = False,
    task: Annotated[Text, Option(help="classification or regression.")] = None,
    model: Annotated[Text, Option(help="Your own model, as file.py:build.")] = None,
    valid: Annotated[float, Option(help="The share of rows to validate on.")] = 0.2,
    epochs: Annotated[int, Option(help="The most passes over the rows.")] = 20,
    patience: Annotated[int, Option(help="Stop after this many epochs without a gain.")] = 4,
    batch_size: Annotated[int | None, Option(help="By default, by the number of rows.")] = None,
    learning_rate: Annotated[float | None, Option(help="AdamW's, by default 0.003.")] = None,
    seed: Annotated[int, Option(help="Fixes the split, the order and the first weights.")] = 0,
    workers: Annotated[int, Option(help="Processes that train together.")] = 1,
    memory: Annotated[Text, Option(help="What packing and each feed may add.")] = None,
    worker_memory: Annotated[Text, Option(help="The most for a worker's whole process.")] = None,
    checkpoint: Annotated[Text, Option(help="A folder or URL to resume from.")] = None,
) -> None:
    """Train a model on a table, and save it with its encoder, metrics and curves.

    For the other ways to read a file, make a store with `leanfeed pack` and train on that.
    """
    from leanfeed._training.no_code import train_on_table

    scores = train_on_table(
        source,
        output,
        packing={**packing, "label": label},
        task=task,
        model=model,
        valid=valid,
        overwrite=overwrite,
        learning_rate=learning_rate,
        say=partial(print, flush=True),
        epochs=epochs,
        patience=patience,
        batch_size=batch_size,
        seed=seed,
        workers=workers,
        memory=memory,
        worker_memory=worker_memory,
        checkpoint=checkpoint,
    )
    print("Validation:", ", ".join(f"{name} {value:.5g}" for name, value in scores.items()))
    print(f"Saved the model, its encoder, metrics.json and curves.png in {printable(output)}.")
