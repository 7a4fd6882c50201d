"""What a store was packed from, as its notes keep it: enough to reuse it, or to add to it."""

import base64
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from xxhash import xxh3_128_hexdigest

from leanfeed._errors import InputError, printable
from leanfeed._packing.moved import MovedFiles
from leanfeed._schema import Array
from leanfeed._sources import Source
from leanfeed._sources.files.marks import MARK, marks_of

_STAMP = np.dtype("<u8")
_MOST_MARKED = 20_000  # files, so that a manifest stays small


class PackedFrom(TypedDict, total=False):
    options: str  # a fingerprint
    files: str  # two stamps for each, in base 64
    marks: str  # one for each of the first, in base 64
    only_files: bool


def digest(*facts: str | bytes) -> str:
    return xxh3_128_hexdigest(b"\0".join(f.encode() if isinstance(f, str) else f for f in facts))


def stamps_of(source: Source) -> str | None:
    return None if source.listing is None else _encoded(source.listing.stamps)


def is_same(history: PackedFrom, source: Source, fingerprints: Sequence[str]) -> bool:
    if source.listing is None or not history.get("only_files"):
        return False
    # An earlier release took the notes beside the data for data too.
    stamps = stamps_of(source), _encoded(source.listing.first_stamps)
    return history.get("files", "") in stamps and history.get("options") in fingerprints


def skip_packed(history: PackedFrom, source: Source) -> PackedFrom:
    """Take the files that are in the store already out of the source.

    The history that comes back has the new paths of those that were moved.
    """
    stamps, marks = _files_of(history)
    if (listing := source.listing) is None or not len(stamps):
        return history
    old = stamps[stamps[:, 0].argsort()]
    nearest = old[np.minimum(old[:, 0].searchsorted(listing.stamps[:, 0]), len(old) - 1)]
    is_known, is_unchanged = (nearest == listing.stamps).T
    if (changed := is_known & ~is_unchanged).any():
        raise InputError(
            f"{printable(listing.paths[changed.argmax()])} is in the store, but has changed since."
            "\nLeave it out, or pack everything anew with overwrite=True."
        )
    is_listed = np.isin(stamps[:, 0], listing.stamps[:, 0])
    moved = MovedFiles(listing, marks, stamps[:, 1], is_listed.copy())
    for number in np.flatnonzero(~is_known).tolist():
        if twins := moved.find(number):
            is_known[number] = True
            if len(twins) == 1 and not is_listed[twins[0]]:
                stamps[twins[0]] = listing.stamps[number]
    moved.check_table(source.name)
    listing.reports += moved.reports()
    listing.keep(~is_known)
    return {**history, "files": _encoded(stamps)}


def extended(history: PackedFrom, source: Source, fingerprint: str) -> PackedFrom:
    """The history of a store once `source` is in it too."""
    stamps, marks = _files_of(history)
    if source.listing is not None:
        stamps = np.concatenate([stamps, source.listing.stamps])
        marks = np.concatenate([marks, marks_of(source.listing, _MOST_MARKED - len(marks))])
    return {
        "options": history.get("options", fingerprint),
        "files": _encoded(stamps),
        "marks": base64.b64encode(marks[:_MOST_MARKED].tobytes()).decode(),
        "only_files": history.get("only_files", True) and source.listing is not None,
    }


def _encoded(stamps: Array) -> str:
    return base64.b64encode(np.ascontiguousarray(stamps, _STAMP).data).decode()


def _files_of(history: PackedFrom) -> tuple[Array, Array]:
    """Each file's stamps and mark. An earlier release keeps no marks, and drops those it finds."""
    stamps = np.frombuffer(base64.b64decode(history.get("files", "")), _STAMP).reshape(-1, 2)
    marks = np.frombuffer(base64.b64decode(history.get("marks", "")), MARK)
    return stamps.copy(), np.concatenate([marks, np.zeros(len(stamps) - len(marks), MARK)])
