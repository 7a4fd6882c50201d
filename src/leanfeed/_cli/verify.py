"""`leanfeed verify`."""

import sys

from leanfeed._cli.flags import StorePath
from leanfeed._errors import StoreError, printable


def verify(store: StorePath) -> None:
    """Hold every byte of a store against its checksum, and name each damaged part."""
    from leanfeed._progress import Activity, progress_bar
    from leanfeed._store import open_store
    from leanfeed._system import format_size

    opened = open_store(store, check_sizes=False)
    files = {array.name: array.nbytes for array in opened.manifest.arrays(opened.folder)}
    activity = Activity("scan", "Verifying", sum(files.values()), "bytes")

    def advance(count: int) -> None:
        activity.done += count

    with progress_bar(activity):
        damage = [str(error).partition("\n")[0] for error in opened.damage(advance)]
    for line in damage:
        print(printable(line))
    sys.stdout.flush()
    if damage:
        raise StoreError(
            f"{store} is damaged in {len(damage):,} of its {len(files):,} files.\n"
            "Restore it from a copy, or pack it again with --overwrite."
        )
    print(f"{printable(store)} is sound: {opened.rows:,} rows in {format_size(opened.file_bytes)}.")
