"""`leanfeed info`."""

from typing import Annotated

from typer import Option

from leanfeed._cli.flags import StorePath
from leanfeed._cli.showing import show


def info(
    store: StorePath,
    as_json: Annotated[bool, Option("--json", help="Print JSON, for programs.")] = False,
    exact: Annotated[bool, Option("--exact", help="Read all rows, also of a large store.")] = False,
    against: Annotated[str | None, Option(help="Another store, for each column's PSI.")] = None,
    html: Annotated[str | None, Option(help="Also write a page with plots and bins here.")] = None,
) -> None:
    """Show a store's fields and classes, and each column's range, quantiles, IV and KS."""
    import json

    from leanfeed._data.describing import Overview
    from leanfeed._store import open_store

    overview = Overview(open_store(store), exact, open_store(against) if against else None)
    if html:
        overview.description.save_html(html)
    show(json.dumps(overview.to_dict(), indent=2) if as_json else overview.text())
