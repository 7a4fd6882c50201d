"""Where a feed stands, and that as a few plain values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from leanfeed import _order
from leanfeed._errors import InputError, warn, whole_number
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import ReadingList

VERSION = 1

State = Mapping[str, Any]
"""JSON values, as `dump` gives them."""


class Place(NamedTuple):
    """A step of an epoch. The epoch goes over the first `rows` rows, chunked for `row_bytes`."""

    order: int
    """The version of the shuffle, which a run keeps to its end."""
    epoch: int
    step: int
    rows: int
    row_bytes: int
    mean_cells: int = 0
    """From order 2 on, grouping depends on this and the next, which appending changes."""
    most_cells: int = 0


class Cursor:
    """Where the next pass starts. `fresh` is the start of an epoch over all the feed's rows."""

    def __init__(self, place: Place, fresh: Place) -> None:
        self._fresh = fresh
        self.move(place)

    @property
    def place(self) -> Place:
        return self._place

    @property
    def unsettled(self) -> bool:
        """Whether other processes are in the middle of a pass, at places unknown here."""
        return False

    def move(self, place: Place) -> None:
        self._place = place

    def start_of(self, epoch: int) -> Place:
        return self._fresh._replace(order=self.place.order, epoch=epoch)


def _identity(rows: ReadingList, count: int) -> str:
    return xxh3_128_hexdigest(f"{rows.positions.identity(count)} {rows.leaves[0].span}".encode())


def _saved_fields(order: int) -> tuple[str, ...]:
    return Place._fields if order > 1 else Place._fields[:5]


def dump(place: Place, rows: ReadingList, options: FeedOptions) -> dict[str, Any]:
    return {
        "version": VERSION,
        **{name: getattr(place, name) for name in _saved_fields(place.order)},
        "data": _identity(rows, place.rows),
        "stored": _stored(rows) if place.rows == len(rows) else 0,
        "options": options.deciding(),
    }


def load(state: State, rows: ReadingList, options: FeedOptions, fresh: Place) -> Place:
    """`fresh` is the start of an epoch over all the feed's rows."""
    try:
        if state["version"] > VERSION or state["order"] > _order.VERSION:
            raise InputError(
                f"This state has version {state['version']} and order {state['order']}, which are "
                "newer than this leanfeed.\nUpgrade leanfeed to resume from it."
            )
        place = Place(*(whole_number(name, state[name]) for name in _saved_fields(state["order"])))
        whole_number("order", place.order, 1)
        data = state["data"]
        stored = int(state["stored"])
        saved = dict(state["options"])
    except (KeyError, TypeError, IndexError) as error:
        raise InputError(
            f"This is not a feed's state ({error!r}). Pass what state_dict() returned."
        ) from None
    deciding = options.deciding()
    for name in deciding | saved:
        if saved.get(name) != (value := deciding.get(name)):
            raise InputError(
                f"The state was saved with {name}={saved.get(name)!r}, but this feed has "
                f"{name}={value!r}.\nMake the feed with the same options, or start afresh."
            )
    appended = place.rows < len(rows) and stored < _stored(rows)
    if not (place.rows == len(rows) or appended) or data != _identity(rows, place.rows):
        raise InputError(
            f"The state was saved on other data ({place.rows:,} rows) than this feed's "
            f"({len(rows):,} rows).\nUse the same store and views, or start afresh."
        )
    if place.step == 0 and appended:
        return fresh._replace(order=place.order, epoch=place.epoch)
    if appended:
        warn(
            f"{len(rows) - place.rows:,} rows were appended after this state was saved. "
            f"Epoch {place.epoch} finishes without them; they come from the next epoch on."
        )
    sizes = {name: max(getattr(place, name), 1) for name in _saved_fields(place.order)[4:]}
    return place._replace(**sizes)


def _stored(rows: ReadingList) -> int:
    return sum(store.rows for store in rows.stores)
