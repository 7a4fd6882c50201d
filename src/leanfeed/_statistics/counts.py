"""How often each class comes, and which values come most often."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from leanfeed._kernels.codebook import hash_cells
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells

_STEP = 1 << 14


class Classes:
    """The rows of each value of a label, until it has more than `most` values. NaN is missing.

    With `names`, the values are indices into those, -1 is missing, and `most` doesn't apply.
    """

    def __init__(self, most: int | None = None, names: Sequence[str] | None = None) -> None:
        self._most = most if names is None else None
        self.names = names
        self.counts: Counter[float] = Counter()
        self.too_many = False

    def add(self, labels: Array) -> None:
        if self.too_many:
            return
        known = labels[labels == labels if self.names is None else labels >= 0]
        values, counts = np.unique(known, return_counts=True)
        self.counts.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        if self._most is not None and len(self.counts) > self._most:
            self.too_many = True
            self.counts.clear()

    @property
    def values(self) -> list[float]:
        """Those that came, in order."""
        return sorted(self.counts)

    def by_class(self) -> dict[str | int, int]:
        """The rows of each name or whole number, in order. Any other label has no classes."""
        if self.names is not None:
            return {name: self.counts[code] for code, name in enumerate(self.names)}
        if all(float(value).is_integer() for value in self.counts):
            return {int(value): self.counts[value] for value in self.values}
        return {}


def by_hash(values: Cells) -> Array:
    return hash_cells(values.text, values.starts, values.ends)


def by_spelling(values: Cells) -> Array:
    return np.array(values.raw(), object)


def commonest(
    values: Cells,
    counts: Array,
    most: int | None,
    least: int = 1,
    ties: Callable[[Cells], Array] = by_hash,
) -> Array:
    """The places of the `most` commonest values that come `least` times or more, commonest first.

    Ties are broken by the values alone, so the choice doesn't depend on their codes, or on the
    shares that they were counted in. Models depend on it: never change a caller's `ties`.
    """
    kept = np.empty(0, np.intp)
    step = max(len(counts) if most is None else most, _STEP)
    for start in range(0, len(counts), step):
        places = np.append(kept, start + np.flatnonzero(counts[start : start + step] >= least))
        kept = places[np.lexsort((ties(values[places]), -counts[places]))[:most]]
        if most and len(kept) == most:
            least = counts[kept[-1]]
    return kept
