"""The views' arithmetic: which stored row stands at each position. None of them copies a row."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from xxhash import xxh3_128_hexdigest

from leanfeed._feeding import Positions, Run
from leanfeed._order import Dealer, Ints, derive, in_order, spread
from leanfeed._store import Index, Store


class Whole(Positions):
    def __init__(self, store: Store) -> None:
        self._store = store
        self.count = store.rows

    def locate(self, positions: Ints, places: Ints, epoch: int) -> Iterator[Run]:
        yield Run(0, positions, places)

    def identity(self, count: int) -> str:
        return self._store.identity_of(count)


class Chosen(Positions):
    """Some of a parent's positions."""

    choosing_bytes = 8

    def __init__(self, parent: Positions, count: int) -> None:
        self.parent = parent
        self.count = count
        self.row_bytes = max(self.choosing_bytes, parent.row_bytes + 8)

    @abstractmethod
    def choose(self, positions: Ints) -> Ints:
        """The parent's positions for some ascending ones of ours."""

    @abstractmethod
    def recipe(self, count: int) -> object: ...

    def locate(self, positions: Ints, places: Ints, epoch: int) -> Iterator[Run]:
        return self.parent.locate(self.choose(positions), places, epoch)

    def identity(self, count: int) -> str:
        reach = int(self.choose(np.array([0, count - 1])).max()) + 1 if count else 0
        return _digest(self.recipe(count), self.parent.identity(reach))


class Sliced(Chosen):
    def __init__(self, parent: Positions, chosen: range) -> None:
        super().__init__(parent, len(chosen))
        self.start = chosen.start
        self.step = chosen.step

    def choose(self, positions: Ints) -> Ints:
        return (positions if self.step == 1 else positions * self.step) + self.start

    def locate(self, positions: Ints, places: Ints, epoch: int) -> Iterator[Run]:
        if self.step < 0:
            positions = positions[::-1]
            places = places[::-1].copy()
        return super().locate(positions, places, epoch)

    def recipe(self, count: int) -> object:
        return "slice", self.start, self.step

    def identity(self, count: int) -> str:
        whole_start = (self.start, self.step) == (0, 1)
        return self.parent.identity(count) if whole_start else super().identity(count)


class Side(Chosen):
    """One side of a random split."""

    choosing_bytes = 56

    def __init__(self, parent: Positions, fractions: Sequence[float], seed: int, side: int) -> None:
        self._dealer = Dealer(fractions, derive("split", seed))
        self._side = side
        self._recipe = "split", tuple(fractions), seed, side
        super().__init__(parent, self._dealer.counts(parent.count)[side])

    def choose(self, positions: Ints) -> Ints:
        return self._dealer.rows(self._side, positions)

    def recipe(self, count: int) -> object:
        return self._recipe


class Indexed(Chosen):
    """Positions that a scan chose."""

    choosing_bytes = 64

    def __init__(self, parent: Positions, index: Index) -> None:
        super().__init__(parent, index.count)
        self._index = index

    def choose(self, positions: Ints) -> Ints:
        return self._index[positions]

    def locate(self, positions: Ints, places: Ints, epoch: int) -> Iterator[Run]:
        return super().locate(positions, places, 0)  # a mixture stays as the scan saw it

    def recipe(self, count: int) -> object:
        return self._index.identity_of(count)


class Cycled(Positions):
    """`count` draws from a parent: all its rows as often as they fit, then an even spread."""

    def __init__(self, parent: Positions, count: int, key: int) -> None:
        self._parent = parent
        self.count = count
        self._key = key
        self.row_bytes = parent.row_bytes + 56

    def locate(self, positions: Ints, places: Ints, epoch: int) -> Iterator[Run]:
        rows = self._parent.count
        rest = self.count % rows
        cut = int(np.searchsorted(positions, self.count - rest))
        drawn = positions % rows
        if rest:
            drawn[cut:] = spread(drawn[cut:], rest, rows, self._key, epoch)
        drawn, order = in_order(drawn)
        return self._parent.locate(drawn, places[order], epoch)

    def identity(self, count: int) -> str:
        return _digest(self.count, self._key, self._parent.identity(self._parent.count))


class Joined(Positions):
    """Several datasets' positions, one after another. `leaves` says how many each has."""

    def __init__(self, pieces: Sequence[Positions], leaves: Sequence[int]) -> None:
        self._pieces = pieces
        self._first_leaves = np.cumsum([0, *leaves]).tolist()
        self._starts = np.cumsum([0, *(piece.count for piece in pieces)])
        self.count = int(self._starts[-1])
        self.row_bytes = max(piece.row_bytes for piece in pieces) + 8

    def locate(self, positions: Ints, places: Ints, epoch: int) -> Iterator[Run]:
        cuts = np.searchsorted(positions, self._starts)
        for number in np.flatnonzero(np.diff(cuts)).tolist():
            some = slice(cuts[number], cuts[number + 1])
            inside = positions[some] - self._starts[number]
            for run in self._pieces[number].locate(inside, places[some], epoch):
                yield Run(run.leaf + self._first_leaves[number], run.rows, run.places)

    def identity(self, count: int) -> str:
        counts = np.clip(count - self._starts[:-1], 0, np.diff(self._starts)).tolist()
        pieces = zip(self._pieces, counts, strict=True)
        return _digest([(count, piece.identity(count)) for piece, count in pieces if count])


class Interleaved(Positions):
    """The pieces of `joined`, which have as many rows as `dealer` deals them, dealt together."""

    def __init__(self, joined: Positions, dealer: Dealer) -> None:
        self._joined = joined
        self._dealer = dealer
        self.count = joined.count
        self.row_bytes = joined.row_bytes + 64
        self._starts = np.cumsum([0, *dealer.counts(joined.count)])

    def locate(self, positions: Ints, places: Ints, epoch: int) -> Iterator[Run]:
        sides, numbers = self._dealer.deal(positions)
        joined, order = in_order(self._starts[sides] + numbers)
        return self._joined.locate(joined, places[order], epoch)

    def identity(self, count: int) -> str:
        return _digest("mix", self._joined.identity(self.count))


def is_one_run(positions: Positions) -> bool:
    """Whether these are consecutive rows of one store, which arithmetic alone can tell."""
    while isinstance(positions, Sliced) and positions.step == 1:
        positions = positions.parent
    return isinstance(positions, Whole)


def is_mixture(positions: Positions) -> bool:
    while isinstance(positions, Chosen):
        positions = positions.parent
    return isinstance(positions, Interleaved)


def _digest(*recipe: object) -> str:
    return xxh3_128_hexdigest(repr(recipe).encode())
