"""The writers of token ids: counted, looked up, given by a tokenizer, or ids already."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Protocol

import numpy as np

from leanfeed._columns.packing.conversion import PIECE, Conversion, as_cells, pieces_of
from leanfeed._columns.packing.frequent import Spool
from leanfeed._columns.packing.output import AnyOutput, Output
from leanfeed._columns.packing.plans import AnyTarget, Terms
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._columns.packing.tally import LATE, Lexicon, Tally
from leanfeed._columns.packing.word_lists import WordLists, are_words, as_words, from_json
from leanfeed._columns.settings import TypeSettings
from leanfeed._errors import InputError, quote
from leanfeed._files import Folder
from leanfeed._kernels.words import split
from leanfeed._schema import Array, Column, Field, Ragged, Strings
from leanfeed._schema.cells import Cells, offsets_of
from leanfeed._schema.nested import is_masked
from leanfeed._schema.pretrained import Pretrained, Profile, download, download_profile
from leanfeed._schema.raw import Lists
from leanfeed._schema.vocabulary import EMPTY, MARKS
from leanfeed._store import Part, rewrite
from leanfeed._system import MB, Room

_WIDE = np.dtype(np.int32)  # of codes and ids, until it is known how many there are
_NATIVE_BYTES = 24  # that tokenizing takes, for each byte of text
_PYTHON_BYTES = 120
_ENGINE_BYTES = 36  # of a Hugging Face tokenizer, for each byte of its definition
_HUB_BYTES = 30 * MB
_UNKNOWN = RemarkKind(
    "{count} of the {total} tokens of {column} ({share}) are not among its {about} ids, and "
    "became unknown.",
    adds_up=True,
)
_TRUNCATED = RemarkKind(
    "The tokenizer of {column} is set to truncate, and its longest row has {count} tokens. "
    "Longer texts were cut."
)


class Splitter(Protocol):
    """What `tokenize=` was given."""

    @property
    def kind(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def function(self) -> Callable[[str], Any] | None: ...
    @property
    def definition(self) -> str | None: ...
    @property
    def profile(self) -> Profile: ...


@dataclass(frozen=True)
class Tokenizing:
    """How a column becomes tokens. Its vocabulary is of the given `words`, or up to `size`."""

    tokenizer: Splitter
    size: int | None = None
    words: Strings | None = None
    marks: Mapping[str, int | None] | None = None
    is_shared: bool = False  # with the other fields of words
    gives_ids: bool = False  # whether the tokenizer's function returns ids, and not strings

    def writer(self, targets: Sequence[AnyTarget], terms: Terms, room: Room) -> AnyOutput:
        if self.tokenizer.kind == "pretrained":
            return Subwords(targets, terms, room, self)
        has_ids = self.tokenizer.kind == "ids" or self.gives_ids
        return (_Ids if has_ids else _Words)(targets, terms, room, self)


class _Tokenized(Output[TypeSettings, Cells | Lists]):
    """What all fields of tokens share.

    Text is tokenized in small pieces, which bounds the memory. As a rule that happens as it is
    committed, on one thread, so that a user's function needn't be safe on several.
    """

    bytes_per_byte = _PYTHON_BYTES

    def __init__(self, targets: Sequence[AnyTarget], terms: Terms, room: Room, how: Tokenizing):
        self.how = how
        self.tokenizer = how.tokenizer
        super().__init__(targets, terms, room)

    def start(self) -> None:
        self.known = self.type.field
        self.field = self.known or Field(_WIDE, (None,), "tokens")
        self._tokens = 0
        self._unknown = 0
        self._longest = 0
        if self.how.words is not None and self.how.marks is not None:
            self.settle(len(self.how.words), self.how.marks, self.how.words)

    def convert(self, rows: Conversion) -> Cells | Lists:
        cells = as_cells(rows, self.target)
        rows.drop_empty(cells)
        self.require_room(rows, cells)
        return cells

    def require_room(self, rows: Conversion, cells: Cells) -> None:
        row = int(cells.lengths.argmax())
        size = self.bytes_per_byte * (int(cells.lengths[row]) - PIECE)
        self.room.require(f"{rows.batch.where(rows.batch.place(row))}: this long text", size)

    def commit(self, values: Any) -> Ragged:
        pieces = [self.encode(piece) for piece in pieces_of(values)]
        ids, lengths = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
        self.count(lengths)
        self._tokens += len(ids)
        self._longest = max(self._longest, int(lengths.max()))
        return Ragged.from_lengths(self.counted(ids) if self.field.options else ids, lengths)

    @abstractmethod
    def encode(self, piece: Any) -> tuple[Array, Array]:
        """Some rows' ids, end to end, and their lengths."""

    def counted(self, ids: Array) -> Array:
        """Note how many of these final ids are unknown."""
        if (unknown := self.field.options["unknown"]) is not None:
            self._unknown += int(np.count_nonzero(ids == unknown))
        return ids

    def settle(self, size: int, marks: Mapping[str, int | None], words: Strings | None) -> None:
        """Fix the field's vocabulary, and with it the type of its ids."""
        options = {"tokenizer": self.tokenizer.kind, "size": size, **marks}
        if self.tokenizer.function:
            options["function"] = self.tokenizer.name
        self.field = Field(np.min_scalar_type(max(size - 1, 0)), (None,), "tokens", options, words)

    def columns(self) -> list[Column]:
        column = self.column(self.type)
        return [column if self.field.words is None else replace(column, kind="text")]

    def remarks(self) -> Iterator[Remark]:
        size = f"{self.field.options['size']:,}"
        yield Remark(_UNKNOWN, self.name, self._unknown, self._tokens, size)


class _Words(_Tokenized):
    """Words, characters or a function's strings, in a vocabulary that is given or is counted."""

    def start(self) -> None:
        super().start()
        self.bytes_per_byte = _PYTHON_BYTES if self.tokenizer.function else _NATIVE_BYTES
        self._lexicon: Lexicon | None = None
        self._tally = Tally(self.name, self.how.size, self.room)
        self._late = Spool()  # this field's words that the tally had no room for, in order
        if self.field.words is not None:
            marks = {mark: self.field.options[mark] for mark in MARKS}
            self._lexicon = Lexicon(self.field.words, marks, self.room, self.name)

    def meet(self, outputs: Sequence[AnyOutput]) -> None:
        if self.how.is_shared:
            self._tally = next(it._tally for it in outputs if isinstance(it, _Words))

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
        if piece.holds == "json" and self.tokenizer.kind == "words":
            values = from_json(piece)
            if all(map(are_words, values)):  # which are split already
                lists = WordLists.of([[[*filter(None, as_words(it) or [])] for it in values]])
                return lists.words, lists.lengths
        if self.tokenizer.function is None:
            by_character = self.tokenizer.kind == "characters"
            starts, ends, lengths = split(piece.text, piece.starts, piece.ends, by_character)
            return Cells(piece.text, starts, ends), lengths
        rows = [tokens_of(self.tokenizer, text) for text in piece.strings()]
        if not all(isinstance(token, str) for row in rows for token in row):
            raise _mixed(self.name)
        return Cells.of([token or EMPTY for row in rows for token in row]), _lengths(rows)


class _Ids(_Tokenized):
    """Ids that the source holds or a function gives. Those past the vocabulary are unknown."""

    def start(self) -> None:
        super().start()
        self._marks = self.how.marks or dict.fromkeys(MARKS)
        self._size = max((it + 1 for it in self._marks.values() if it is not None), default=0)
        if self.how.size is not None:
            self.settle(self.how.size, self._marks, None)

    def convert(self, rows: Conversion) -> Cells | Lists:
        if self.tokenizer.function:
            return super().convert(rows)
        values = rows.column(self.target, has_shape=True)
        if not isinstance(values, Lists) or values.values.dtype.kind not in "iu":
            raise rows.mismatch(self.target, values)
        if is_masked(values.values):
            gaps = np.flatnonzero(np.ma.getmaskarray(values.values))
            is_faulty = np.zeros(len(values), np.bool_)
            is_faulty[values.offsets.searchsorted(gaps, "right") - 1] = True
            rows.fault(is_faulty, self.target, "ids without gaps")
        rows.drop_empty(values)
        return Lists(np.asarray(values.values), values.offsets)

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

    def remarks(self) -> Iterator[Remark]:
        # The source's own unknown ids are no news.
        if self.how.size or self.how.words or self.known:
            yield from super().remarks()


class Subwords(_Tokenized):
    """The ids of a Hugging Face tokenizer, which is kept in the store. Any thread may encode."""

    engine: Pretrained

    def meet(self, outputs: Sequence[AnyOutput]) -> None:
        twins = (it for it in outputs if isinstance(it, Subwords) and it._key == self._key)
        definition = self._definition()
        if (first := next(twins)) is self:
            what = f"The tokenizer of {quote(self.name)}"
            self.room.take(what, what, 4 * MB + _ENGINE_BYTES * len(definition))
            self.engine = Pretrained(definition)
        self.engine = first.engine
        if not self.known:
            self.settle(
                len(self.engine), self.engine.marks(self.profile()), Strings.of([definition])
            )

    def profile(self) -> Profile:
        tokenizer = self.tokenizer
        return tokenizer.profile if tokenizer.definition else download_profile(tokenizer.name)

    def convert(self, rows: Conversion) -> Lists:
        cells = super().convert(rows)
        assert isinstance(cells, Cells)
        ids, lengths = map(np.concatenate, zip(*map(self._ids_of, pieces_of(cells)), strict=True))
        return Lists(ids, offsets_of(lengths))

    def encode(self, piece: Lists) -> tuple[Array, Array]:
        return piece.values, piece.lengths

    def _ids_of(self, piece: Cells) -> tuple[Array, Array]:
        rows = self.engine.encode(piece.strings())
        ids = np.fromiter(chain.from_iterable(rows), _WIDE)
        if (largest := int(ids.max(initial=0))) >= self.field.options["size"]:
            raise InputError(f"The tokenizer gave the id {largest:,}, which its vocabulary lacks.")
        return ids, _lengths(rows)

    def remarks(self) -> Iterator[Remark]:
        yield from super().remarks()
        if self.engine.cuts:
            yield Remark(_TRUNCATED, self.name, self._longest)

    @property
    def _key(self) -> object:
        return self.known.words if self.known else self.tokenizer

    def _definition(self) -> str:
        if self.known and self.known.words:
            return self.known.words[0]
        if self.tokenizer.definition is None:
            self.room.take("hub", "Downloading a tokenizer", _HUB_BYTES, "Pass its file")
        return self.tokenizer.definition or download(self.tokenizer.name)


def tokens_of(tokenizer: Splitter, text: str) -> list[Any]:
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


def _lengths(rows: list[list[Any]]) -> Array:
    return np.fromiter(map(len, rows), np.int64, len(rows))


def _mixed(name: str) -> InputError:
    return InputError(
        f"The function that tokenizes {quote(name)} must return strings throughout, or whole "
        "numbers throughout."
    )
