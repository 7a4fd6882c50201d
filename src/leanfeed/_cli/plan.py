"""`leanfeed plan`."""

import dataclasses
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from leanfeed._cli.flags import Packing, source_of, with_pack_options
from leanfeed._errors import printable
from leanfeed._packing.declaring import options_of
from leanfeed._packing.options import PackOptions, Request
from leanfeed._system import format_size

if TYPE_CHECKING:
    from leanfeed._packing.estimate import Budgets, Estimate, JobFit


@with_pack_options([*options_of(PackOptions), "like", "compression"])
def plan(
    source: Annotated[list[str], typer.Argument(help="Files, a folder, a pattern or a store.")],
    packing: Packing,
    workers: Annotated[int | None, typer.Option(help="Training processes on one machine.")] = None,
    memory: Annotated[str | None, typer.Option(help="For all of them together, as in 2GB.")] = None,
    batch_size: Annotated[int, typer.Option(help="Rows in a step, over all workers.")] = 256,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with sizes in bytes.")
    ] = False,
) -> None:
    """Say how many rows a source has, and how much memory and time it will take.

    Give it the options of the pack that you mean to run.
    """
    from leanfeed._packing.estimate import estimate

    found = estimate(Request(source_of(source), **packing), batch_size, workers, memory)
    if as_json:
        print(json.dumps(dataclasses.asdict(found), indent=1))
        return
    print(printable(f"{found.source}: {found.format}"))
    for name, value in _table(found):
        print(f"  {name:<26}{value}")
    if found.job:
        print(_verdict(found.job))


def _table(found: "Estimate") -> Iterator[tuple[str, str]]:
    rows = f"{found.rows:,}" if found.rows_are_exact else f"about {float(f'{found.rows:.3g}'):,.0f}"
    yield "Rows", rows
    yield "Columns", f"{found.columns:,}"
    sizes = {
        "On disk": found.file_bytes,
        "As Python lists": found.list_bytes,
        "As a pandas DataFrame": found.pandas_bytes,
        "As a store": found.store_bytes,
    }
    yield from ((name, format_size(size)) for name, size in sizes.items() if size is not None)
    if found.pack and found.pack_seconds is not None:
        minutes = found.pack_seconds / 60
        time = f"{minutes:,.0f} minutes" if minutes >= 2 else f"{max(found.pack_seconds, 1):.0f} s"
        yield "Time to pack", f"about {time}"
        yield "Budget to pack", _budgets(found.pack)
    yield "Budget for a feed", f"{_budgets(found.feed)} (batches of {found.batch_size:,})"


def _budgets(budgets: "Budgets") -> str:
    return f"least {budgets.least // 10**6:,} MB, comfortable {budgets.comfortable // 10**6:,} MB"


def _verdict(job: "JobFit") -> str:
    workers = "1 worker" if job.workers == 1 else f"{job.workers:,} workers"
    what = f"{format_size(job.memory)} with {workers}"
    if not job.fits:
        return (
            f"The job does not fit in {what}: it needs {job.needed // 10**6:,} MB, "
            "and more for the framework and the model."
        )
    spare = format_size(job.spare)
    return f"The job fits in {what}. Each has {spare} left for its framework and model."
