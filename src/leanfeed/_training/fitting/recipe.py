"""What a run is made of besides its rows, as digests, so that a checkpoint can tell a change."""

from leanfeed._data import Dataset
from leanfeed._digest import digest
from leanfeed._training.fitting.options import FitOptions

Recipe = dict[str, str]
"""By what a message calls each part."""

LOSS = "functions for the loss or the metrics"
OPTIMIZER = "settings of the optimizer"

_HOW_ROWS_ARE_READ = ("memory", "threads", "verify", "row_numbers", "workers")


def recipe_of(job: FitOptions) -> Recipe:
    feed = {name: it for name, it in job.batching.items() if name not in _HOW_ROWS_ARE_READ}
    valid = None
    if job.valid is not None:
        rows = len(job.valid)
        valid = rows, job.valid._view.rows.positions.identity(rows), _maps(job.valid)
    return {
        "maps or fields of train": digest(_maps(job.train), job.inputs, job.label, job.weight),
        "options of the batches": digest(sorted(feed.items())),
        "validation data": digest(valid),
        "code for the model": digest(job.build),
        OPTIMIZER: digest(
            job.optimizer, job.schedule, job.scheduler, job.accumulate, job.clip, job.precision
        ),
        LOSS: digest(job.loss, job.metrics),
    }


def rows_digest(data: Dataset) -> str:
    """The same on ranks that have the same rows, each in its own copy of a store or not."""
    rows = data._view.rows
    parts = [repr(store.manifest.parts) for store in rows.stores]
    return digest(len(data), rows.positions.identity(len(data)), parts)


def _maps(data: Dataset) -> list[object]:
    """What is done to the rows, wherever their store lies."""
    view = data._view
    schema = view.known.schema
    found: list[object] = [list(schema.fields), [column.name for column in schema.columns]]
    return found + [it.digest for node in view.nodes for it in node.preparations()]
