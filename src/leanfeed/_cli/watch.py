"""`leanfeed watch`."""

from pathlib import Path
from typing import Annotated

import typer


def watch(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="The job to run.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page here.")] = None,
    json: Annotated[Path | None, typer.Option(help="Write the findings here, as JSON.")] = None,
    stall: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="No progress for this long is a stall.  [default: 120, or 10 with --pid]",
        ),
    ] = None,
    pid: Annotated[
        int | None, typer.Option(help="Examine this running process, in place of a command.")
    ] = None,
    duration: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="With --pid, stop after this long."),
    ] = None,
) -> None:
    """Find out why a job grows, hangs or dies.

    The command keeps its input, output, signals and exit status. Findings go to standard error.
    """
    from leanfeed._watching.command import watch_command

    watch_command(command or [], pid, report=report, json=json, stall=stall, duration=duration)
