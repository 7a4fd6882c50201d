"""Writing one file, so that it is whole or absent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from leanfeed._errors import InputError, printable
from leanfeed._files import Location, is_url, local_path


@contextmanager
def replacing(path: Location) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends well."""
    if is_url(path):
        raise InputError(f"{printable(path)} is a URL. Write to a local file, and upload that.")
    target = Path(os.path.realpath(local_path(path)))
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise InputError(f"Can't write {printable(path)}: name a file, in a folder that exists.")
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
