"""Between text and the ids of a field of tokens.

Such a field's `options` hold `size`, the ids of the four marks, and `tokenizer`:

- "words", "characters" or "function": `words` has each id's text. It is absent where a function
  gave ids itself. `function` is that function's digest.
- "pretrained": `words` has one entry, the text of Hugging Face's `tokenizer.json`.
- "ids": the source held ids. `words` is there if a vocabulary was given.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from leanfeed._errors import InputError, StoreError, quote
from leanfeed._schema.fields import Field
from leanfeed._schema.pretrained import Pretrained

MARKS = {"pad": "<pad>", "unknown": "<unk>", "start": "<s>", "end": "</s>"}
"""The marks that lead a counted vocabulary, in the order of their ids."""

COUNTED_MARKS = {mark: number for number, mark in enumerate(MARKS)}

EMPTY = "\uffff"
"""Stands for a token of no characters. Unicode keeps this code for a program's own use."""

FUNCTIONS: dict[str, Callable[[str], Any]] = {}
"""The functions that `pack` was given in this process, by digest. A store never holds code."""

_TOKENIZERS = ("words", "characters", "function", "pretrained", "ids")


class Vocabulary:
    """A field's tokens. `pad`, `unknown`, `start` and `end` are ids, or `None` where it lacks one.

    Its words are read on first use; `encode` then keeps about 150 bytes for each.

        words = data.vocabulary("source")
        words.decode(words.encode("a dog runs"))
    """

    def __init__(self, field: Field) -> None:
        if (tokenizer := field.options.get("tokenizer")) not in _TOKENIZERS:
            raise StoreError(
                f"This vocabulary has the tokenizer {quote(tokenizer)}, which this leanfeed "
                "doesn't know.\nUpgrade leanfeed to use it."
            )
        self._field = field
        self._tokenizer: str = field.options["tokenizer"]
        self.pad: int | None = field.options["pad"]
        self.unknown: int | None = field.options["unknown"]
        self.start: int | None = field.options["start"]
        self.end: int | None = field.options["end"]

    def __len__(self) -> int:
        return int(self._field.options["size"])

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} ids>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self._field,)

    def encode(self, text: str | Sequence[str]) -> list[int]:
        """The ids that `pack` gives a text, or a list of its tokens. Feeds add start and end."""
        if self._tokenizer == "pretrained":
            if not isinstance(text, str):
                raise InputError("A Hugging Face tokenizer encodes one text, not a list.")
            return self._pretrained.encode([text])[0]
        tokens = self._split(text) if isinstance(text, str) else text
        if self._field.words is None and self._tokenizer == "function" and isinstance(text, str):
            return [int(token) for token in tokens]
        ids = self._ids
        unknown = self.unknown or 0
        return [ids.get(token or EMPTY, unknown) for token in tokens]

    def decode(self, ids: Any) -> Any:
        """The text of a row of ids, or a list of texts for a batch (rows, width).

        Padding, start and end are left out. Words are joined by single spaces.
        """
        ids = np.asarray(ids.tolist() if hasattr(ids, "cpu") else ids)
        if ids.ndim > 1:
            return [self.decode(row) for row in ids]
        if ids.size and ids.dtype.kind not in "iu":
            raise InputError(f"decode takes whole numbers, not {ids.dtype}.")
        if len(outside := ids[(ids < 0) | (ids >= len(self))]):
            raise InputError(
                f"{outside[0]} is not among this vocabulary's {len(self):,} ids.\n"
                "If it is padding, decode only the ids that the mask marks."
            )
        silent = {self.pad, self.start, self.end}
        spoken = [n for n in ids.reshape(-1).tolist() if n not in silent]
        if self._tokenizer == "pretrained":
            return self._pretrained.decode(spoken)
        words = self._words
        if self._tokenizer == "characters":
            return "".join(words[n] for n in spoken)
        return " ".join("" if words[n] == EMPTY else words[n] for n in spoken)

    def _split(self, text: str) -> Any:
        if self._tokenizer != "function":
            return text if self._tokenizer == "characters" else text.split()
        if (function := FUNCTIONS.get(self._field.options["function"])) is None:
            raise InputError(
                "This field was tokenized by a function, which a store can't keep.\n"
                "Call it yourself, and pass the list of tokens."
            )
        return function(text)

    @cached_property
    def _pretrained(self) -> Pretrained:
        return Pretrained(self._words[0])

    @cached_property
    def _words(self) -> list[str]:
        if self._field.words is None:
            raise InputError(
                "This field was packed from ids, and has no words.\n"
                "Decode them with their own tokenizer, or pack with vocabulary=."
            )
        return list(self._field.words)

    @cached_property
    def _ids(self) -> dict[str, int]:
        # A text that spells a mark is a word like any other.
        marks = {self.pad, self.unknown, self.start, self.end}
        return {word: n for n, word in enumerate(self._words) if n not in marks}
