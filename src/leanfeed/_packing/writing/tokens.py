"""Fields of token ids: counted, looked up, given by a tokenizer, or ids already."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._files import Folder
from leanfeed._kernels.words import split
from leanfeed._packing.blueprint import Blueprint, Target
from leanfeed._packing.tokenizers import GivenWords, Tokenizer
from leanfeed._packing.writing.frequent import Spool
from leanfeed._packing.writing.output import Output, Statistics
from leanfeed._packing.writing.tally import LATE, Lexicon, Tally
from leanfeed._packing.writing.values import Conversion, as_cells
from leanfeed._schema import Array, Column, Field, Ragged, Strings
from leanfeed._schema.cells import Cells, offsets_of
from leanfeed._schema.pretrained import Pretrained, download
from leanfeed._schema.raw import Lists
from leanfeed._schema.vocabulary import EMPTY, MARKS
from leanfeed._sources.binary import groundhog
from leanfeed._store import Part, rewrite
from leanfeed._system import MB, Room

_WIDE = np.dtype(np.int32)  # of codes and ids, until it is known how many there are
_PIECE = 1 << 15  # bytes of text that are tokenized at once
_NATIVE_BYTES, _PYTHON_BYTES = 24, 120  # that tokenizing takes, for each byte of text
_ENGINE_BYTES = 36  # of a Hugging Face tokenizer, for each byte of its definition
_HUB_BYTES = 30 * MB
_DROPPED = "Dropped {} rows that have an empty line."


class Tokens(Output):
    """What all fields of tokens share. `settings` holds a `tokenizer`, and perhaps a `vocabulary`.

    Text is tokenized as it is committed: in small pieces, which bounds the memory, and on one
    thread, so that a user's function needn't be safe on several.
    """

    bytes_per_byte = _PYTHON_BYTES

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.tokenizer: Tokenizer = self.target.settings["tokenizer"]
        self.vocabulary: int | GivenWords | None = self.target.settings.get("vocabulary")
        self.known = plan.like.fields[self.name] if plan.like else None
        self.field = self.known or Field(_WIDE, (None,), "tokens")
        self._rows = self._empty = self._tokens = self._unknown = self._longest = 0

    def convert(self, rows: Conversion) -> Any:
        cells = as_cells(rows, self.target)
        drop_empty(rows, cells)
        row = int(cells.lengths.argmax())
        size = self.bytes_per_byte * (int(cells.lengths[row]) - _PIECE)
        self.room.require(f"{rows.batch.where(rows.batch.place(row))}: this long text", size)
        return cells

    def commit(self, values: Any) -> Ragged:
        pieces = [self.encode(piece) for piece in _pieces(values)]
        ids, lengths = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
        self._rows = self._rows + len(lengths)
        self._tokens = self._tokens + len(ids)
        self._empty += len(lengths) - int(np.count_nonzero(lengths))
        self._longest = max(self._longest, int(lengths.max()))
        return Ragged.from_lengths(self.counted(ids) if self.field.options else ids, lengths)

    def encode(self, piece: Any) -> tuple[Array, Array]:
        """Some rows' ids, end to end, and their lengths."""
        raise NotImplementedError

    def counted(self, ids: Array) -> Array:
        """Note how many of these final ids are unknown."""
        if (unknown := self.field.options["unknown"]) is not None:
            self._unknown += int(np.count_nonzero(ids == unknown))
        return ids

    def settle(self, size: int, marks: Mapping[str, int | None], words: Strings | None) -> None:
        """Fix the field's vocabulary, and with it the type of its ids."""
        options = {"tokenizer": self.tokenizer.kind, "size": size, **marks}
        options |= {"function": self.tokenizer.name} if self.tokenizer.function else {}
        self.field = Field(np.min_scalar_type(max(size - 1, 0)), (None,), "tokens", options, words)

    def columns(self) -> list[Column]:
        return [self.describe(self.target, "list" if self.field.words is None else "text")]

    def statistics(self) -> Statistics:
        return {self.target.name: {"count": self._rows - self._empty, "missing": self._empty}}

    def reports(self) -> Iterator[str]:
        if self._unknown:
            yield (
                f"{self._unknown:,} of the {self._tokens:,} tokens of {quote(self.name)} "
                f"({self._unknown / self._tokens:.1%}) are not among its "
                f"{self.field.options['size']:,} ids, and became unknown."
            )


class Words(Tokens):
    """Words, characters or a function's strings, in a vocabulary that is given or is counted."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.bytes_per_byte = _PYTHON_BYTES if self.tokenizer.function else _NATIVE_BYTES
        self._lexicon: Lexicon | None = None
        given = self.vocabulary
        self._tally = Tally(self.name, given if isinstance(given, int) else None, room)
        self._late = Spool()  # this field's words that the tally had no room for, in order
        if self.known and self.known.words is not None:
            marks = {mark: self.known.options[mark] for mark in MARKS}
            self._lexicon = Lexicon(self.known.words, marks, room, self.name)
        elif isinstance(given, GivenWords):
            self._lexicon = Lexicon(given.words, given.marks, room, self.name)
            self.settle(len(given.words), given.marks, given.words)

    def meet(self, outputs: Sequence[Output]) -> None:
        if self.target.settings.get("shared"):
            self._tally = next(it._tally for it in outputs if isinstance(it, Words))

    def encode(self, piece: Cells) -> tuple[Array, Array]:
        words, lengths = self._split(piece)
        if self._lexicon:
            return self._lexicon.look_up(words), lengths
        codes = self._tally.add(words)
        if codes.min(initial=0) == LATE:
            self._late.write(words[codes == LATE])
        return codes, lengths

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        if self._lexicon:
            return parts
        lexicon, ids_by_code = self._tally.choose()
        coded = self.field
        self.settle(len(lexicon.words), lexicon.marks, lexicon.words)
        table = ids_by_code.astype(self.field.dtype)
        self._late.rewind()

        def recoded(codes: Array) -> Array:
            ids = table.take(codes)
            if len(late := np.flatnonzero(codes == LATE)):
                ids[late] = np.concatenate([*map(lexicon.look_up, self._late.read(len(late)))])
            return self.counted(ids)

        return rewrite(folder, parts, self.name, coded, self.field, recoded)

    def close(self) -> None:
        self._late.close()
        self._tally.close()

    def _split(self, piece: Cells) -> tuple[Cells, Array]:
        if self.tokenizer.function is None:
            by_character = self.tokenizer.kind == "characters"
            starts, ends, lengths = split(piece.text, piece.starts, piece.ends, by_character)
            return Cells(piece.text, starts, ends), lengths
        rows = [tokens_of(self.tokenizer, text) for text in piece.strings()]
        if not all(isinstance(token, str) for row in rows for token in row):
            raise _mixed(self.name)
        return Cells.of([token or EMPTY for row in rows for token in row]), _lengths(rows)


class Ids(Tokens):
    """Ids that the source holds or a function gives. Those past the vocabulary are unknown."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        is_groundhog = self.target.settings.get("groundhog")
        self._marks = groundhog.MARKS if is_groundhog else dict.fromkeys(MARKS)
        self._size = 2 if is_groundhog else 0
        if not self.known and isinstance(given := self.vocabulary, GivenWords):
            self.settle(len(given.words), given.marks, given.words)
        elif not self.known and isinstance(given := self.vocabulary, int):
            self.settle(given, self._marks, None)

    def convert(self, rows: Conversion) -> Any:
        if self.tokenizer.function:
            return super().convert(rows)
        values = rows.column(self.target, has_shape=True)
        if not isinstance(values, Lists) or values.values.dtype.kind not in "iu":
            raise rows.mismatch(self.target, values)
        if rows.plan.drop_empty:
            rows.dropped.append((values.lengths == 0, _DROPPED))
        return values

    def encode(self, piece: Cells | Lists) -> tuple[Array, Array]:
        if isinstance(piece, Cells):
            rows = [tokens_of(self.tokenizer, text) for text in piece.strings()]
            ids = np.array([*chain.from_iterable(rows)])
            lengths = _lengths(rows)
            if ids.size and (ids.dtype.kind not in "iu" or ids.ndim != 1):
                raise _mixed(self.name)
        else:
            ids = piece.values
            lengths = piece.lengths
        size = self.field.options.get("size", 2**31)
        if (outside := (ids < 0) | (ids >= size)).any():
            if (unknown := self.field.options.get("unknown")) is None or ids.min() < 0:
                raise InputError(
                    f"{quote(self.name)} has the id {ids[outside][0]}, but its ids run from 0 to "
                    f"{size - 1:,}.\nPass the number of ids as vocabulary= when it is first packed."
                )
            ids = np.where(outside, unknown, ids)
        self._size = max(self._size, int(ids.max(initial=-1)) + 1)
        return ids.astype(_WIDE), lengths

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        if (wide := self.field).options:
            return parts
        self.settle(self._size, self._marks, None)
        narrowed = partial(np.asarray, dtype=self.field.dtype)
        return rewrite(folder, parts, self.name, wide, self.field, narrowed)

    def reports(self) -> Iterator[str]:
        # The source's own unknown ids are no news.
        return super().reports() if self.vocabulary or self.known else iter(())


class Subwords(Tokens):
    """The ids of a Hugging Face tokenizer, which is kept in the store."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self._engine: Pretrained

    def meet(self, outputs: Sequence[Output]) -> None:
        twins = (it for it in outputs if isinstance(it, Subwords) and it._key == self._key)
        if (first := next(twins)) is not self:
            self._engine = first._engine
            self.field = first.field
            return
        definition = self._definition()
        what = f"The tokenizer of {quote(self.name)}"
        self.room.take(what, what, 4 * MB + _ENGINE_BYTES * len(definition))
        self._engine = Pretrained(definition)
        if not self.known:
            self.settle(len(self._engine), self._engine.marks, Strings.of([definition]))

    def encode(self, piece: Cells) -> tuple[Array, Array]:
        rows = self._engine.encode(piece.strings())
        ids = np.fromiter(chain.from_iterable(rows), _WIDE)
        if (largest := int(ids.max(initial=0))) >= self.field.options["size"]:
            raise InputError(f"The tokenizer gave the id {largest:,}, which its vocabulary lacks.")
        return ids, _lengths(rows)

    def reports(self) -> Iterator[str]:
        yield from super().reports()
        if self._engine.cuts:
            yield (
                f"The tokenizer of {quote(self.name)} is set to truncate, and its longest row has "
                f"{self._longest:,} tokens. Longer texts were cut."
            )

    @property
    def _key(self) -> object:
        return self.known.words if self.known else self.tokenizer

    def _definition(self) -> str:
        if self.known and self.known.words:
            return self.known.words[0]
        if self.tokenizer.definition is None:
            self.room.take("hub", "Downloading a tokenizer", _HUB_BYTES, "Pass its file")
        return self.tokenizer.definition or download(self.tokenizer.name)


def output_for(target: Target) -> type[Tokens]:
    kind = target.settings["tokenizer"].kind
    if kind == "pretrained":
        return Subwords
    return Ids if kind == "ids" or target.settings.get("gives_ids") else Words


def tokens_of(tokenizer: Tokenizer, text: str) -> list[Any]:
    """What a user's function makes of a text."""
    assert tokenizer.function
    try:
        tokens = tokenizer.function(text)
    except Exception as error:
        error.add_note(f"The function for tokenize= raised this on {quote(text)}.")
        raise
    if isinstance(tokens, str | Mapping) or not hasattr(tokens, "__iter__"):
        raise InputError(
            "The function for tokenize= must return a list of strings or of ids, but on "
            f"{quote(text)} it returned a {type(tokens).__name__}."
        )
    return list(tokens.tolist() if hasattr(tokens, "tolist") else tokens)


def drop_empty(rows: Conversion, cells: Cells) -> None:
    """Drop the rows in which this text is blank, if that was asked for."""
    if rows.plan.drop_empty:
        words = [split(it.text, it.starts, it.ends)[2] for it in _pieces(cells)]
        rows.dropped.append((np.concatenate(words) == 0, _DROPPED))


def _pieces(values: Any) -> Iterator[Any]:
    offsets = offsets_of(values.lengths + 1)
    start = 0
    while start < len(values):
        stop = max(int(offsets.searchsorted(offsets[start] + _PIECE)) - 1, start + 1)
        yield values[start:stop]
        start = stop


def _lengths(rows: list[list[Any]]) -> Array:
    return np.fromiter(map(len, rows), np.int64, len(rows))


def _mixed(name: str) -> InputError:
    return InputError(
        f"The function that tokenizes {quote(name)} must return strings throughout, or whole "
        "numbers throughout."
    )
