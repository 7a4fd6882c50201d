"""The vocabulary of a category or a class."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from leanfeed._columns import ABSENT, ColumnType
from leanfeed._errors import InputError
from leanfeed._schema.vocabulary import Vocabulary


class ValueVocabulary(Vocabulary):
    """Also a list of the values, by code. A category's first is `None`, for missing."""

    def __init__(self, coded: ColumnType) -> None:
        self._type = coded
        self.pad = coded.gap
        self.unknown = self.start = self.end = None

    def __len__(self) -> int:
        return self._type.first + len(self._type.values or ())

    def __getitem__(self, codes: int | slice) -> Any:
        return self.decode(range(len(self))[codes])

    def __iter__(self) -> Iterator[str | None]:
        values: list[str | None] = self[:]
        return iter(values)

    def __reduce__(self) -> tuple[object, ...]:
        return ValueVocabulary, (self._type,)

    def encode(self, text: str | Sequence[str]) -> list[int]:
        """The code of each value. A value that the column lacks gets that of missing."""
        codes = self._type.convert([text] if isinstance(text, str) else text)
        return list(np.where(codes == ABSENT, self._type.first - 1, codes).tolist())

    def decode(self, ids: Any) -> Any:
        """The value of a code, or nested lists of them for an array, with `None` for missing."""
        codes = np.asarray(ids.tolist() if hasattr(ids, "cpu") else ids)
        if codes.size and codes.dtype.kind not in "iu":
            raise InputError(f"decode takes whole numbers, not {codes.dtype}.")
        if len(outside := codes[(codes < self._type.first - 1) | (codes >= len(self))]):
            raise InputError(f"{outside[0]} is not among this column's {len(self):,} codes.")
        return self._type.decode(codes.astype(np.int64).ravel()).reshape(codes.shape).tolist()
