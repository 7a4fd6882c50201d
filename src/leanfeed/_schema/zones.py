"""Time zones. Times are always counted in UTC, and a zone says how to read and show them.

A reader's times carry their zone in their dtype's metadata, which slices keep and casts lose.
"""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._schema.fields import Array

UNIVERSAL = "UTC"

_OFFSET = re.compile(r"([-+])([01]\d|2[0-3]):?([0-5]\d)")
_FIRST = np.datetime64("0001-01-03", "m")  # Python's times end a day further out
_LAST = np.datetime64("9999-12-29", "m")


def zoned(times: Array, zone: str | None) -> Array:
    return times.view(np.dtype(times.dtype.str, metadata={"zone": zone})) if zone else times


def zone_of(times: Array) -> str | None:
    metadata = times.dtype.metadata
    return metadata.get("zone") if metadata else None


def offset_name(minutes: int) -> str:
    """A fixed offset from UTC, as Arrow names it."""
    hours, rest = divmod(abs(minutes), 60)
    return f"{'-' if minutes < 0 else '+'}{hours:02}:{rest:02}" if minutes else UNIVERSAL


def name_of(time: datetime) -> str | None:
    """The name of a time's zone, from zoneinfo or pytz, or else its offset."""
    offset = time.utcoffset()
    if offset is None:
        return None
    name = getattr(time.tzinfo, "key", None) or getattr(time.tzinfo, "zone", None)
    return name or offset_name(offset // timedelta(minutes=1))


def to_local(times: Array, zone: str | None) -> Array:
    """What the zone's clocks showed at these moments."""
    return times if zone in (None, UNIVERSAL) else times + _offsets(times, zone, is_local=False)


def from_local(times: Array, zone: str | None) -> Array:
    """The moments at which the zone's clocks showed these times: the first, if they did twice."""
    return times if zone in (None, UNIVERSAL) else times - _offsets(times, zone, is_local=True)


def _offsets(times: Array, zone: str, is_local: bool) -> Array:
    rules = _rules(zone)
    known = np.where(np.isnat(times), _FIRST, times.astype("M8[m]")).clip(_FIRST, _LAST)
    # Clocks are changed on a quarter of an hour.
    quarters, places = np.unique(known.astype("M8[15m]"), return_inverse=True)
    offsets = [
        (it.replace(tzinfo=rules) if is_local else it.replace(tzinfo=UTC).astimezone(rules))
        for it in quarters.astype("M8[s]").tolist()
    ]
    return np.array([it.utcoffset() for it in offsets], "m8[s]")[places].reshape(times.shape)


@cache
def _rules(zone: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    if found := _OFFSET.fullmatch(zone):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3]))
        return timezone(-offset if found[1] == "-" else offset)
    try:
        return ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"This machine doesn't know the time zone {quote(zone)}.\n"
            "Install the zones with: pip install --upgrade tzdata"
        ) from None
