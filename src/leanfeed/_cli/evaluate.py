"""`leanfeed evaluate`."""

from typing import Annotated

from typer import Argument, Option

from leanfeed._cli.flags import Packing, with_pack_options
from leanfeed._cli.showing import show
from leanfeed._errors import InputError


@with_pack_options(["label", "weight", "positive", "negative", "separator", "header"])
def evaluate(
    paths: Annotated[
        list[str],
        Argument(
            metavar="[MODEL] SOURCE...",
            help="The folder that `leanfeed train` wrote, then files or a store with the label.",
        ),
    ],
    packing: Packing,
    score: Annotated[str | None, Option(help="In place of a model: a column of scores.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, for programs.")] = False,
    html: Annotated[str | None, Option(help="Also write a page with plots here.")] = None,
    batch_size: Annotated[int, Option(help="Rows that the model gets at once.")] = 1024,
    workers: Annotated[int, Option(help="Processes that predict together.")] = 1,
    memory: Annotated[str | None, Option(help="What reading and scoring may add.")] = None,
) -> None:
    """Hold a model, or a column of any model's scores, against the labels.

    Classes get AUC, PR-AUC, KS, log loss, gains and lift. A number gets RMSE, MAE and R2.
    """
    import json

    from leanfeed._training.no_code.scoring import evaluate_model, evaluate_scores
    from leanfeed._training.predicting.running import RunOptions

    run = RunOptions(batch_size=batch_size, workers=workers, memory=memory)
    if score is not None:
        found = evaluate_scores(paths, score, packing, run)
    elif len(paths) > 1:
        found = evaluate_model(paths[0], paths[1:], packing, run)
    else:
        raise InputError("Give a model's folder and then the rows, or the rows and --score COLUMN.")
    if html:
        found.save_html(html)
    show(json.dumps(found.to_dict(), indent=2) if as_json else repr(found))
