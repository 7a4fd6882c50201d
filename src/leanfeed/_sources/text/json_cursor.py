"""Walks JSON of any size. Python's parser reads each value that is asked for."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress

from leanfeed._errors import BudgetError, InputError, quote
from leanfeed._sources.source import MOST_NESTING, MOST_ROW_BYTES
from leanfeed._sources.text.blocks import TextFile
from leanfeed._sources.text.encoding import ENCODING_REMEDY
from leanfeed._sources.text.json_rows import OBJECT_BYTES
from leanfeed._system import Room

_MARK = re.compile(r"[^ \t\r\n\ufeff]")  # files that were joined bring their byte-order marks
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_LONGEST_WORD = 32  # a number, a constant or an escape that ends this near the edge may be cut
_STEP = 1 << 15


class JsonCursor:
    """A place in a file's text, of which little more than the present value is held."""

    def __init__(self, text: TextFile, room: Room) -> None:
        self.name = text.name
        self._file = text
        self._room = room
        self._pieces = codecs.iterdecode(text.pieces(_STEP), "utf-8")
        self._decode = json.JSONDecoder().raw_decode
        self._text = ""
        self._at = 0
        self._dropped = 0  # characters before `_text`
        self._line = 1  # at which `_text` starts

    @property
    def position(self) -> int:
        return self._dropped + self._at

    def peek(self) -> str:
        """The next character that is no space, or "" at the end."""
        while not (found := _MARK.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_on():
                return ""
        self._at = found.start()
        return found[0]

    def value(self) -> object:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                fault = error.pos - self._at
                if not (self._may_be_cut(error.pos) and self._read_on()):
                    self._at += fault
                    raise self._not_json(error.msg) from None
            except RecursionError:
                raise self.too_deep() from None
            except ValueError as error:  # a number of thousands of digits
                raise self._not_json(str(error)) from None
            else:
                size = end - self._at
                if end + _LONGEST_WORD < len(self._text) or not self._read_on():
                    self._at += size
                    return value

    def members(self) -> Iterator[str | int]:
        """The keys of the next object, or the positions in the next array.

        The caller takes each member's value before it asks for the next.
        """
        closing = "}" if self.peek() == "{" else "]"
        self._at += 1
        count = 0
        while self.peek() != closing:
            if count:
                self._expect(",")
            yield self._key() if closing == "}" else count
            count += 1
        self._at += 1

    def skip(self) -> None:
        """Pass a value of which only the members need to fit in memory."""
        if self.peek() in ("[", "{"):
            for _ in self.members():
                self.value()
        else:
            self.value()

    def too_deep(self) -> InputError:
        return InputError(f"{self._where()}: nested deeper than the limit of {MOST_NESTING}.")

    def _key(self) -> str:
        if self.peek() != '"':
            raise self._not_json("Expecting a name in double quotes")
        key = str(self.value())
        self._expect(":")
        return key

    def _expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._not_json(f"Expecting '{mark}'")
        self._at += 1

    def _may_be_cut(self, at: int) -> bool:
        is_open_string = self._text.startswith('"', at) and not _STRING.match(self._text, at)
        return is_open_string or at + _LONGEST_WORD > len(self._text)

    def _read_on(self) -> bool:
        """Double what is held, which keeps the work on a long value in step with its length."""
        held = len(self._text) - self._at
        if held > MOST_ROW_BYTES:
            raise InputError(
                f"{self._where()}: a row is longer than the limit of {MOST_ROW_BYTES >> 20} MiB."
                "\nCheck that a quote or a bracket isn't left open."
            )
        if (2 * held - self._room.block) * OBJECT_BYTES // 2 > max(self._room.spare, 0):
            raise self._refusal(held)
        self._line += self._text.count("\n", 0, self._at)
        self._dropped += self._at
        self._text = self._text[self._at :]
        self._at = 0
        pieces = [self._text]
        size = 0
        try:
            while size <= held and (piece := next(self._pieces, "")):
                pieces.append(piece)
                size += len(piece)
        except UnicodeDecodeError as error:
            before = sum(piece.count("\n") for piece in pieces)
            line = self._line + before + error.object.count(b"\n", 0, error.start)
            problem = f"{self.name}, line {line:,}: {self._file.encoding_problem}"
            raise InputError(f"{problem}.\n{ENCODING_REMEDY}") from None
        self._text = "".join(pieces)
        return size > 0

    def _refusal(self, size: int) -> BudgetError:
        """Only parsing would tell where the value ends, so all that is left is allowed for."""
        with suppress(UnicodeDecodeError):
            while size < MOST_ROW_BYTES and (piece := next(self._pieces, "")):
                size += len(piece)
        what = f"{self._where()}: this long value"
        return self._room.refusal(what, size * OBJECT_BYTES, row=size)

    def _where(self) -> str:
        line = self._line + self._text.count("\n", 0, self._at)
        return f"{self.name}, line {line:,}"

    def _not_json(self, cause: str) -> InputError:
        rest = self._text[self._at : self._at + 41]
        place = f"at {quote(rest, 40)}" if rest else "where the file ends"
        return InputError(
            f"{self._where()}: not JSON {place} ({cause}).\nMend it, or copy the file again if it "
            'is cut off. If it has one object a line, pass format="jsonl".'
        )
