"""What `tokenize=` and `vocabulary=` accept, each as a value that tells when it has changed."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from types import CodeType, FunctionType, ModuleType
from typing import Any

from xxhash import xxh3_128_hexdigest

from leanfeed._errors import InputError, quote, suggest, whole_number
from leanfeed._schema import Strings
from leanfeed._schema.pretrained import definition_at, definition_of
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


@dataclass(frozen=True)
class GivenWords:
    """A vocabulary that is not to be counted."""

    digest: str
    words: Strings = field(repr=False, compare=False)
    marks: Mapping[str, int] = field(repr=False, compare=False)


def checked_tokenizer(given: Any) -> Tokenizer:
    if isinstance(given, str) and given in _PLAIN:
        return Tokenizer(given)
    is_name = isinstance(given, str | os.PathLike)
    definition = definition_at(os.fspath(given)) if is_name else definition_of(given)
    if definition is not None:
        return Tokenizer("pretrained", _digest(definition), definition=definition)
    if is_name and not _is_misspelled(os.fspath(given)):
        return Tokenizer("pretrained", os.fspath(given))
    function = None if is_name else getattr(given, "encode", given)
    if not callable(function):
        raise InputError(
            'tokenize takes "words", "characters", a Hugging Face tokenizer or its name, or a '
            f"function, not {quote(given)}. {suggest(given, _PLAIN) if is_name else ''}".strip()
        )
    digest = _digest(ascii(_facts(function, [])))
    FUNCTIONS[digest] = function
    return Tokenizer("function", digest, function)


def checked_vocabulary(given: Any) -> int | GivenWords:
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
    return GivenWords(_digest(ascii(words)), Strings.of(words), marks)


def _is_misspelled(name: str) -> bool:
    """Whether a name is a slip for one of ours, and not worth asking the Hub for."""
    return any(plain.startswith(name.lower().rstrip("s")) for plain in _PLAIN)


def _digest(text: str) -> str:
    return xxh3_128_hexdigest(text.encode("utf-8", "backslashreplace"))


def _facts(value: Any, seen: list[Any]) -> Any:
    """What a function does, in terms that are the same in every process and on any line."""
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, ModuleType | type):
        return value.__name__
    if any(value is other for other in seen):
        return "..."
    inner = partial(_facts, seen=[*seen, value])
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, inner(value.co_consts)
    if isinstance(value, FunctionType):
        # Helpers of other modules are known by name, or this would walk whole libraries.
        outer = next((it for it in seen if isinstance(it, FunctionType)), value)
        if outer.__module__ != value.__module__:
            return value.__module__, value.__qualname__, inner(value.__code__)
        used = {n: value.__globals__.get(n) for n in _names(value.__code__)}
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        return inner([value.__code__, value.__defaults__, value.__kwdefaults__, held, used])
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, set | frozenset):
        return sorted(ascii(inner(item)) for item in value)
    if isinstance(value, list | tuple | dict):
        return [inner(item) for item in (value.items() if isinstance(value, dict) else value)]
    return _pickled(value)


def _names(code: CodeType) -> list[str]:
    nested = [it for it in code.co_consts if isinstance(it, CodeType)]
    return [*code.co_names, *(name for it in nested for name in _names(it))]


def _pickled(value: Any) -> str:
    import cloudpickle

    try:
        return xxh3_128_hexdigest(cloudpickle.dumps(value))
    except Exception:  # it can't be compared, so a store of it is not reused by another process
        return repr(value)
