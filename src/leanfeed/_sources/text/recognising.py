"""Tells the formats of text apart, by a file's start and name."""

import re

from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.text.encoding import ascii_start

_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)
_LINES_NAME = re.compile(r"(\.(jsonl|ndjson)|\bpart-\d[^/]*)(\.\w+)?$", re.IGNORECASE)
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*("[^"\n]*"\s*:|\})')
_ARFF_START = re.compile(rb"(?:\s*+%.*+)*+\s*@relation\s", re.IGNORECASE)
_LIBSVM_LINE = re.compile(rb"[-+.,\w]+(?:[ \t]+(?:qid|\d+):[-+.\w]*)+[ \t]*(?:#.*)?")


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
    lines = [line.strip() for line in ascii_start(file.head[:4096]).split(b"\n")]
    lines = [line for line in lines[:-1] or [lines[0].rpartition(b" ")[0] or lines[0]] if line]
    rows = [line for line in lines[:50] if line[:1] != b"#" and len(line.split(None, 1)) > 1]
    fitting = [row for row in rows if _LIBSVM_LINE.fullmatch(row)]
    # "2024-01-31 10:00" has the same form, but never two pairs.
    plain = any(row.count(b":") > 1 or re.match(rb"[-+]?[\d.]+\s", row) for row in fitting)
    return 2 * len(fitting) > len(rows) and plain
