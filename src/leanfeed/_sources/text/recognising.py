"""Tells text from other bytes, and its formats apart, by a file's start and name."""

import codecs
import re

from leanfeed._sources.opening.inputs import HEAD, OpenedFile

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_CONTROLS = bytes([*range(0x04, 0x09), *range(0x0E, 0x1A)])  # exports separate by the others
_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)
_LINES_NAME = re.compile(r"(\.(jsonl|ndjson)|\bpart-\d[^/]*)(\.\w+)?$", re.IGNORECASE)
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*("[^"\n]*"\s*:|\})|\s*\[\s*\[\s*[-\d"]')
_ARFF_START = re.compile(rb"(?:\s*+%.*+)*+\s*@relation\s", re.IGNORECASE)
_LIBSVM_LINE = re.compile(rb"[-+.,\w]+(?:[ \t]+(?:qid|\d+):[-+.\w]*)+[ \t]*(?:#.*)?")


def marked_encoding(head: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS if head.startswith(mark)), None)


def ascii_start(head: bytes) -> bytes:
    """A file's start, in which ASCII can be looked for whatever its encoding is."""
    mark = next((mark for mark, _ in _MARKS if head.startswith(mark)), b"")
    return head[len(mark) :].replace(b"\0", b"")


def is_binary(head: bytes, separator: str | None = None) -> bool:
    """Whether a file has control bytes as no text does. Lone zeros are UTF-16's."""
    if marked_encoding(head):
        return False
    sample = head[: 1 << 16].replace((separator or ",").encode(), b",")
    controls = len(sample) - len(sample.translate(None, _CONTROLS)) + sample.count(b"\0\0")
    share = 0.01 if _decodes(sample) else 0.001
    return b"\0\0" in sample[:64] or controls > max(2, share * len(sample))


def is_wide(head: bytes) -> bool:
    """Whether text has the zeros of UTF-16."""
    return 4 * head.count(0, 0, 512) > len(head[:512])


def needs_guess(head: bytes) -> bool:
    """Whether text has no byte-order mark and isn't UTF-8. A few damaged lines leave it UTF-8."""
    if marked_encoding(head):
        return False
    if is_wide(head):
        return True
    if len(head) < HEAD:  # then no character is cut
        head += b"\n"
    lines = [] if _decodes(head) else [it for it in head.splitlines(True) if not it.isascii()]
    return 2 * sum(map(_decodes, lines)) < len(lines)


def is_json(file: OpenedFile) -> bool:
    return bool(_JSON_NAME.search(file.name) or _JSON_START.match(ascii_start(file.head[:4096])))


def is_json_lines(file: OpenedFile) -> bool:
    if not is_json(file):
        return False
    start = ascii_start(file.head).lstrip()
    first, _, rest = start.partition(b"\n")
    if start.startswith(b"["):  # a list on each line, such as a chat, must not be run together
        is_one_of_many = first.rstrip().endswith(b"]") and rest.lstrip().startswith(b"[")
        return is_one_of_many and bool(_LINES_NAME.search(file.name))
    goes_on = first.rstrip().endswith((b"[", b",")) or first.rstrip() == b"{"
    is_followed = rest.lstrip().startswith(b"{") and not goes_on
    return is_followed or not start.startswith(b"{") or bool(_LINES_NAME.search(file.name))


def is_arff(file: OpenedFile) -> bool:
    is_named = re.search(r"\.arff(\.\w+)?$", file.name, re.IGNORECASE)
    return bool(is_named or _ARFF_START.match(ascii_start(file.head)))


def is_libsvm(file: OpenedFile) -> bool:
    lines = [line.strip() for line in re.split(rb"[\r\n]", ascii_start(file.head[:4096]))]
    lines = [line for line in lines[:-1] or [lines[0].rpartition(b" ")[0] or lines[0]] if line]
    rows = [line for line in lines[:50] if line[:1] != b"#" and len(line.split(None, 1)) > 1]
    fitting = [row for row in rows if _LIBSVM_LINE.fullmatch(row)]
    # "2024-01-31 10:00" has the same form, but never two pairs.
    plain = any(row.count(b":") > 1 or re.match(rb"[-+]?[\d.]+\s", row) for row in fitting)
    return 2 * len(fitting) > len(rows) and plain


def _decodes(start: bytes) -> bool:
    """Whether this is UTF-8, of which the last character may be cut."""
    try:
        codecs.utf_8_decode(start, None, False)
    except UnicodeDecodeError:
        return False
    return True
