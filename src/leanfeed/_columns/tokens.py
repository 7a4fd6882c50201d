"""Token ids, with the vocabulary that gave them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._columns.base import ColumnType, Recoder
from leanfeed._columns.forms import Batching, Form, Sequences
from leanfeed._schema import Array, DType, Field, Shape
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray
    from leanfeed._columns.packing.output import AnyOutput
    from leanfeed._columns.packing.plans import AnyTarget, Terms
    from leanfeed._columns.tokenizing import Tokenizing
    from leanfeed._schema.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Tokens(ColumnType):
    """`size` counts the ids. See `Vocabulary` for the other options of its field."""

    name = "tokens"
    kind = "list"
    is_padded = True
    is_tokens = True

    size: int = 0
    tokenizing: Tokenizing | None = None  # only while it is packed

    def writer(self, targets: Sequence[AnyTarget], terms: Terms, room: Room) -> AnyOutput:
        assert self.tokenizing is not None
        return self.tokenizing.writer(targets, terms, room)

    def widened(self, other: Field) -> Field:
        return other if other.options["size"] > self.size else self.stored

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        return np.dtype(np.int64), field.shape  # what every framework's embeddings and losses take

    def form(self, name: str, options: Batching) -> Form:
        is_pretrained = self.stored.options.get("tokenizer") == "pretrained"
        closing = self.stored.options.get("end") if is_pretrained else None
        fill = self.fill(options.padding)
        return Sequences(name, self.stored, options, self.dtype, fill, closing)

    def unite(self, other: ColumnType, name: str) -> tuple[ColumnType, Recoder | None]:
        super().unite(other, name)
        return other if isinstance(other, Tokens) and other.size > self.size else self, None

    def contents(self, names: str) -> str:
        return f"ids from a vocabulary of {self.size:,}"

    def to_arrow(self, values: Array, mask: Array | None) -> ArrowArray:
        import pyarrow as pa

        if self.stored.words is None or mask is None:
            return super().to_arrow(values, mask)
        rows = zip(values, mask, strict=True)
        return pa.array([self._vocabulary.decode(row[real]) for row, real in rows], pa.string())

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        from leanfeed._schema.vocabulary import Vocabulary

        return Vocabulary(self.stored)
