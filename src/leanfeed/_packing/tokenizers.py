"""What `tokenize=` and `vocabulary=` accept, each as a value that tells when it has changed."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from xxhash import xxh3_128_hexdigest

from leanfeed._digest import digest
from leanfeed._errors import InputError, quote, suggest, whole_number
from leanfeed._packing.first_names import first_name
from leanfeed._schema import Strings
from leanfeed._schema.pretrained import Profile, definition_at, definition_of, profile_of
from leanfeed._schema.vocabulary import EMPTY, FUNCTIONS, MARKS
from leanfeed._sources.binary import groundhog
from leanfeed._sources.opening.listing import open_file

COUNTED_MARKS = {mark: number for number, mark in enumerate(MARKS)}

_PLAIN = ("words", "characters")
_MOST_PICKLE_BYTES = 1 << 28


@dataclass(frozen=True)
class Tokenizer:
    """`kind` is a field's `tokenizer` option. `name` is a name on the Hub, or else a digest."""

    kind: str
    name: str = ""
    function: Callable[[str], Any] | None = field(default=None, repr=False, compare=False)
    definition: str | None = field(default=None, repr=False, compare=False)
    first_name: str = field(default="", compare=False)  # of the function, in older stores
    profile: Profile = field(default=Profile(), repr=False)


@dataclass(frozen=True)
class GivenWords:
    """A vocabulary that is not to be counted."""

    digest: str
    words: Strings = field(repr=False, compare=False)
    marks: Mapping[str, int] = field(repr=False, compare=False)


def checked_tokenizer(given: object) -> Tokenizer:
    if isinstance(given, str) and given in _PLAIN:
        return Tokenizer(given)
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    definition = definition_of(given) if name is None else definition_at(name)
    if definition is not None:
        return Tokenizer(
            "pretrained",
            _hashed(definition),
            definition=definition,
            profile=profile_of(name or given),
        )
    if name is not None and not _is_misspelled(name):
        return Tokenizer("pretrained", name)
    function = getattr(given, "encode", given) if name is None else None
    if not callable(function):
        raise InputError(
            'tokenize takes "words", "characters", a Hugging Face tokenizer or its name, or a '
            f"function, not {quote(given)}. {suggest(given, _PLAIN) if name else ''}".strip()
        )
    tokenizer = Tokenizer("function", digest(function), function, first_name=first_name(function))
    FUNCTIONS[tokenizer.name] = FUNCTIONS[tokenizer.first_name] = function
    return tokenizer


def checked_vocabulary(given: object) -> int | GivenWords:
    """A size, which counts the marks, or the words of a list or of GroundHog's pickle."""
    if isinstance(given, str | os.PathLike):
        with open_file(path := os.fspath(given)) as file:
            content = file.read(_MOST_PICKLE_BYTES)
        words = groundhog.read_vocabulary(content, path)
        marks = groundhog.MARKS
    elif isinstance(given, Iterable) and not isinstance(given, Integral):
        words = sorted(given, key=str) if isinstance(given, set | frozenset) else list(given)
        if not all(isinstance(word, str) for word in words) or len({*words}) < len(words):
            raise InputError("A list for vocabulary= must hold strings, each of them once.")
        words = [*MARKS.values(), *(word or EMPTY for word in words)]
        marks = COUNTED_MARKS
    else:
        return whole_number("vocabulary", given, len(MARKS) + 1)
    return GivenWords(_hashed(ascii(words)), Strings.of(words), marks)


def _is_misspelled(name: str) -> bool:
    """Whether a name is a slip for one of ours, and not worth asking the Hub for."""
    return any(plain.startswith(name.lower().rstrip("s")) for plain in _PLAIN)


def _hashed(text: str) -> str:
    return xxh3_128_hexdigest(text.encode("utf-8", "backslashreplace"))
