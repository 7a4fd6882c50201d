"""Scores that outlast a killed search.

A checkpoint is a folder with a file of JSON lines for each combination of data, estimator and
scoring, named by its digest. Each line has the format's version, a key, and its value.
Lines are only ever appended, so several searches can share a folder, and a kill can tear only one.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import sklearn

from leanfeed._errors import InputError, StoreError, quote, too_new
from leanfeed.search._context import ContextWalk, FirstContextWalk

_VERSION = 1


class SavedScores:
    def __init__(self, folder: object, *context: object) -> None:
        if not isinstance(folder, str | os.PathLike) or "://" in os.fspath(folder):
            raise InputError(f"checkpoint must be the path of a local folder, not {folder!r}.")
        context = (sklearn.__version__, *context)
        self._path = Path(folder).expanduser() / f"scores-2-{ContextWalk().digest(context)}.jsonl"
        self._adopt_first_file(context)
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

    def _adopt_first_file(self, context: object) -> None:
        """Rename a file of the first release, whose name wouldn't change with a global."""
        folder = self._path.parent
        with suppress(OSError, ValueError):  # there is none, or that release couldn't have made one
            if not self._path.exists() and any(folder.glob(f"scores-{'?' * 32}.jsonl")):
                (folder / f"scores-{FirstContextWalk().digest(context)}.jsonl").rename(self._path)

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
