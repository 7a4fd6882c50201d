"""Scores that outlast a killed search.

A checkpoint is a folder with a file of JSON lines for each combination of data, estimator and
scoring, named by its digest. Each line has the format's version, a key, and its value.
Lines are only ever appended, so several searches can share a folder, and a kill can tear only one.
"""

import json
import os
from pathlib import Path
from typing import Any

import sklearn

from leanfeed._digest import digest
from leanfeed._errors import InputError, StoreError, quote, too_new

_VERSION = 1


class Checkpoint:
    def __init__(self, folder: Any, *context: object) -> None:
        if not isinstance(folder, str | os.PathLike) or "://" in os.fspath(folder):
            raise InputError(f"checkpoint must be the path of a local folder, not {folder!r}.")
        name = digest(sklearn.__version__, *context)
        self._path = Path(folder).expanduser() / f"scores-{name}.jsonl"
        self._append("")  # so that a folder that can't be written is refused before any fit

    def load(self) -> dict[str, Any]:
        saved = {}
        with self._path.open("rb") as lines:
            for line in lines:
                try:
                    entry = json.loads(line)
                    version = entry["version"]
                except (ValueError, KeyError, TypeError):  # torn: that fit is simply run again
                    continue
                if version != _VERSION:
                    what = f"The checkpoint {quote(self._path, 300)}"
                    raise StoreError(too_new(what, version, _VERSION))
                saved[entry["key"]] = entry["value"]
        return saved

    def save(self, key: str, value: object) -> None:
        # The line break comes first, to end whatever a killed search left unfinished.
        self._append("\n" + json.dumps({"version": _VERSION, "key": key, "value": value}))

    def _append(self, text: str) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise StoreError(
                f"The checkpoint in {quote(self._path.parent, 300)} can't be written: "
                f"{error.strerror}. What it holds is safe. Make room, or give another folder."
            ) from error
