"""A progress bar for an activity."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from leanfeed._errors import printable
from leanfeed._progress.activity import Activity


@contextmanager
def progress_bar(activity: Activity, show: bool | None = None) -> Iterator[Activity]:
    """Run `activity` under a bar. By default the bar shows only on a terminal."""
    if show is None:
        show = sys.stderr is not None and sys.stderr.isatty()
    with activity, _live_display(activity) if show else nullcontext():
        yield activity


def _live_display(activity: Activity) -> AbstractContextManager[object]:
    from rich.console import Console
    from rich.filesize import decimal
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def amount(count: int) -> str:
        return decimal(count) if activity.unit == "bytes" else f"{count:,}"

    def draw() -> Table:
        counts = amount(activity.done) + (f" of {amount(activity.total)}" if activity.total else "")
        line = Table.grid(padding=(0, 1))
        line.add_row(
            Text(printable(activity.phase)),
            ProgressBar(total=activity.total, completed=activity.done, width=30),
            Text(counts if activity.unit == "bytes" else f"{counts} {activity.unit}"),
            Text(printable(activity.note)),
        )
        return line

    return Live(get_renderable=draw, console=Console(stderr=True), transient=True)
