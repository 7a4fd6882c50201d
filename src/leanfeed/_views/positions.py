"""The views' arithmetic: which stored row stands at each position. None of them copies a row."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from xxhash import xxh3_128_hexdigest

from leanfeed._feeding import Positions, Sought
from leanfeed._order import Dealer, Ints, derive, in_order, spread
from leanfeed._store import Index, Store


@dataclass(frozen=True)
class Traits:
    """What later views must know of some rows, if they aren't to go wrong in silence."""

    one_run: bool = True
    """They are consecutive rows of one store."""
    repeats: bool = False
    """A position has been chosen twice."""
    saved_twice: bool = False
    """They were saved from a view whose rows repeat or overlap, which the store can't trace."""
    saw_labels: bool = False
    """They went through an encoder that learned from the label."""
    mixed: bool = False
    epochs: int = 1
    """How many it takes for a mixture to give all its rows."""
    sorted: bool = False
    """Their neighbours are those of a sort, and not those in the store."""
    mapped: bool = False
    """A function has seen them, which needs images decoded."""
    random_maps: int = 0
    random_rows: bool = False
    """A function of rows may give them other lengths in each epoch."""
    # Of windows:
    span: int = 1
    horizon: int = 0
    stride: int = 1
    series: str | None = None
    """The column that tells several series apart."""
    time: str | None = None


class Whole(Positions):
    """A store's rows."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.rows)
        self._store = store

    def descend(self, sought: Sought) -> Iterator[tuple[int, Sought]]:
        return iter(())

    def reach(self, count: int) -> Sequence[int]:
        return ()

    def name(self, count: int, parents: list[str]) -> str:
        return self._store.identity_of(count)


class Choice(ABC):
    """`count` of some parent's positions."""

    count: int
    working_bytes = 16

    @abstractmethod
    def choose(self, sought: Sought) -> Iterator[Sought]:
        """The parent's positions for some of ours."""

    @abstractmethod
    def name(self, count: int, parent: str) -> str:
        """The identity of the first `count`, from that of the parent's as far as they reach."""

    def reach(self, count: int) -> int:
        ends = np.array([0, count - 1])
        (chosen,) = self.choose(Sought(ends, ends, 0))
        return int(chosen.positions.max()) + 1

    def traits(self, parent: Traits) -> Traits:
        return replace(parent, one_run=False)


class Chosen(Positions):
    def __init__(self, parent: Positions, choice: Choice) -> None:
        self.working_bytes = choice.working_bytes
        super().__init__(choice.count, parent)
        self._choice = choice

    def descend(self, sought: Sought) -> Iterator[tuple[int, Sought]]:
        return ((0, chosen) for chosen in self._choice.choose(sought))

    def reach(self, count: int) -> Sequence[int]:
        return [self._choice.reach(count) if count else 0]

    def name(self, count: int, parents: list[str]) -> str:
        return self._choice.name(count, parents[0])


class Sliced(Choice):
    def __init__(self, chosen: range) -> None:
        self.count = len(chosen)
        self._start = chosen.start
        self._step = chosen.step

    def choose(self, sought: Sought) -> Iterator[Sought]:
        positions, places, epoch = sought
        if self._step < 0:
            positions = positions[::-1]
            places = places[::-1].copy()
        if self._step != 1:
            positions = positions * self._step
        yield Sought(positions + self._start, places, epoch)

    def name(self, count: int, parent: str) -> str:
        if (self._start, self._step) == (0, 1):
            return parent
        return _digest(("slice", self._start, self._step), parent)

    def traits(self, parent: Traits) -> Traits:
        return replace(parent, one_run=parent.one_run and self._step == 1)


class Side(Choice):
    """One side of a random split of `rows` rows."""

    def __init__(
        self, rows: int, fractions: Sequence[float], seed: int, side: int, fair: bool
    ) -> None:
        self._dealer = Dealer(fractions, derive("split", seed), fair)
        self._side = side
        self._recipe = "fair split" if fair else "split", tuple(fractions), seed, side
        self.count = self._dealer.counts(rows)[side]
        self.working_bytes = 120 if fair else 56

    def choose(self, sought: Sought) -> Iterator[Sought]:
        yield sought._replace(positions=self._dealer.rows(self._side, sought.positions))

    def name(self, count: int, parent: str) -> str:
        return _digest(self._recipe, parent)


class Indexed(Choice):
    """Ascending positions that a scan chose. A mixture stays as the scan saw it."""

    working_bytes = 64

    def __init__(self, index: Index) -> None:
        self._index = index
        self.count = len(index)

    def choose(self, sought: Sought) -> Iterator[Sought]:
        yield Sought(self._index.ascending(sought.positions), sought.places, 0)

    def name(self, count: int, parent: str) -> str:
        return _digest(self._index.identity_of(count), parent)

    def traits(self, parent: Traits) -> Traits:
        return replace(parent, one_run=False, epochs=1)


class Stretches(Choice):
    """Some runs of positions, in ascending order."""

    working_bytes = 32

    def __init__(self, starts: Ints, stops: Ints) -> None:
        self._ends = np.cumsum(stops - starts)
        self._shifts = stops - self._ends
        self.count = int((stops - starts).sum())

    def choose(self, sought: Sought) -> Iterator[Sought]:
        shifts = self._shifts[self._ends.searchsorted(sought.positions, "right")]
        yield sought._replace(positions=sought.positions + shifts)

    def name(self, count: int, parent: str) -> str:
        return _digest(self._ends.tolist(), self._shifts.tolist(), parent)


class Listed(Choice):
    """Positions below `limit`, in any order. A mixture stays as in its first epoch."""

    working_bytes = 80

    def __init__(self, positions: Index | Ints, limit: int, repeats: bool = False) -> None:
        self._repeats = repeats
        self._positions = positions
        self._limit = limit
        self.count = len(positions)

    def choose(self, sought: Sought) -> Iterator[Sought]:
        yield _sorted(self._positions[sought.positions], sought.places, 0)

    def reach(self, count: int) -> int:
        return self._limit

    def name(self, count: int, parent: str) -> str:
        if isinstance(self._positions, Index):
            return _digest("list", self._positions.identity_of(count), parent)
        return _digest("list", xxh3_128_hexdigest(self._positions[:count].tobytes()), parent)

    def traits(self, parent: Traits) -> Traits:
        return replace(parent, one_run=False, epochs=1, repeats=parent.repeats or self._repeats)


class Sorted(Listed):
    """All positions, in the order that a sort found."""

    def traits(self, parent: Traits) -> Traits:
        return replace(parent, one_run=False, epochs=1, sorted=True)


class Cycled(Choice):
    """`count` draws from `rows` rows: all of them as often as they fit, then an even spread."""

    working_bytes = 64

    def __init__(self, rows: int, count: int, key: int) -> None:
        self._rows = rows
        self.count = count
        self._key = key

    def choose(self, sought: Sought) -> Iterator[Sought]:
        positions, places, epoch = sought
        rest = self.count % self._rows
        cut = int(np.searchsorted(positions, self.count - rest))
        drawn = positions % self._rows
        if rest:
            drawn[cut:] = spread(drawn[cut:], rest, self._rows, self._key, epoch)
        yield _sorted(drawn, places, epoch)

    def reach(self, count: int) -> int:
        return self._rows

    def name(self, count: int, parent: str) -> str:
        return _digest(self.count, self._key, parent)

    def traits(self, parent: Traits) -> Traits:
        epochs = parent.epochs * _epochs(self._rows, self.count)
        return replace(parent, one_run=False, mixed=True, epochs=epochs)


class Interleaved(Choice):
    """Pieces that follow one another, with as many rows as `dealer` deals them, dealt together."""

    working_bytes = 112

    def __init__(self, count: int, dealer: Dealer) -> None:
        self.count = count
        self._dealer = dealer
        self._starts = np.cumsum([0, *dealer.counts(count)])

    def choose(self, sought: Sought) -> Iterator[Sought]:
        sides, numbers = self._dealer.deal(sought.positions)
        yield _sorted(self._starts[sides] + numbers, sought.places, sought.epoch)

    def reach(self, count: int) -> int:
        return self.count

    def name(self, count: int, parent: str) -> str:
        return _digest("mix", parent)


@dataclass
class Unrolled(Choice):
    """The first epochs of `rows` rows each, one after another."""

    rows: int
    count: int
    working_bytes = 32

    def choose(self, sought: Sought) -> Iterator[Sought]:
        starts = np.arange(0, self.count + 1, self.rows)
        for epoch, piece in _cut(sought, starts):
            yield piece._replace(epoch=epoch)

    def reach(self, count: int) -> int:
        return min(count, self.rows)

    def name(self, count: int, parent: str) -> str:
        return parent


@dataclass
class Rotating(Choice):
    """`count` of `rows` rows. Each epoch goes on where the last one ended."""

    rows: int
    count: int
    working_bytes = 48

    def choose(self, sought: Sought) -> Iterator[Sought]:
        start = sought.epoch * self.count % self.rows
        yield _sorted((sought.positions + start) % self.rows, sought.places, 0)

    def name(self, count: int, parent: str) -> str:
        return parent

    def traits(self, parent: Traits) -> Traits:
        return replace(parent, epochs=_epochs(self.rows, self.count))


class Joined(Positions):
    """Several parents' positions, one after another."""

    working_bytes = 16

    def __init__(self, parents: Sequence[Positions]) -> None:
        self._starts = np.cumsum([0, *(parent.count for parent in parents)])
        super().__init__(int(self._starts[-1]), *parents)

    def descend(self, sought: Sought) -> Iterator[tuple[int, Sought]]:
        return _cut(sought, self._starts)

    def reach(self, count: int) -> Sequence[int]:
        counts: list[int] = np.clip(count - self._starts[:-1], 0, np.diff(self._starts)).tolist()
        return counts

    def name(self, count: int, parents: list[str]) -> str:
        reached = zip(self.reach(count), parents, strict=True)
        return _digest([(count, parent) for count, parent in reached if count])


def _cut(sought: Sought, starts: Ints) -> Iterator[tuple[int, Sought]]:
    """The number of each piece in which something is sought, and what, counted from its start."""
    cuts = sought.positions.searchsorted(starts)
    for number in (cuts[1:] > cuts[:-1]).nonzero()[0].tolist():
        some = slice(cuts[number], cuts[number + 1])
        inside = sought.positions[some] - starts[number]
        yield number, Sought(inside, sought.places[some], sought.epoch)


def _epochs(rows: int, count: int) -> int:
    """How many it takes to go through `rows` rows, `count` at a time."""
    return -(-rows // count) if count else 1


def _sorted(positions: Ints, places: Ints, epoch: int) -> Sought:
    positions, order = in_order(positions)
    return Sought(positions, places[order], epoch)


def _digest(*recipe: object) -> str:
    return xxh3_128_hexdigest(repr(recipe).encode())
