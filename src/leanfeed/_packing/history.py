"""What a store was packed from, as its notes keep it: enough to reuse it, or to add to it."""

import base64
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from xxhash import xxh3_128_hexdigest

from leanfeed._errors import InputError, printable
from leanfeed._schema import Array
from leanfeed._sources import Source

_STAMP = np.dtype("<u8")


class PackedFrom(TypedDict, total=False):
    options: str  # a fingerprint
    files: str  # two stamps for each, in base 64
    only_files: bool


def digest(*facts: str | bytes) -> str:
    return xxh3_128_hexdigest(b"\0".join(f.encode() if isinstance(f, str) else f for f in facts))


def stamps_of(source: Source) -> str | None:
    return None if source.listing is None else _encoded(source.listing.stamps)


def is_same(history: PackedFrom, source: Source, fingerprints: Sequence[str]) -> bool:
    stamps = stamps_of(source)
    is_all = stamps is not None and stamps == history.get("files") and history.get("only_files")
    return bool(is_all) and history.get("options") in fingerprints


def skip_packed(history: PackedFrom, source: Source) -> None:
    """Take the files that are in the store already out of the source."""
    if (listing := source.listing) is None or not len(old := _decoded(history.get("files"))):
        return
    old = old[old[:, 0].argsort()]
    nearest = old[np.minimum(old[:, 0].searchsorted(listing.stamps[:, 0]), len(old) - 1)]
    is_known, is_unchanged = (nearest == listing.stamps).T
    if (changed := is_known & ~is_unchanged).any():
        raise InputError(
            f"{printable(listing.paths[changed.argmax()])} is in the store, but has changed since."
            "\nLeave it out, or pack everything anew with overwrite=True."
        )
    listing.keep(~is_known)


def extended(history: PackedFrom, source: Source, fingerprint: str) -> PackedFrom:
    """The history of a store once `source` is in it too."""
    stamps = np.concatenate([_decoded(history.get("files")), _decoded(stamps_of(source))])
    return {
        "options": history.get("options", fingerprint),
        "files": _encoded(stamps),
        "only_files": history.get("only_files", True) and source.listing is not None,
    }


def _encoded(stamps: Array) -> str:
    return base64.b64encode(stamps.astype(_STAMP).tobytes()).decode()


def _decoded(text: str | None) -> Array:
    return np.frombuffer(base64.b64decode(text or ""), _STAMP).reshape(-1, 2)
