"""Reading Linux's files under /proc and /sys. What can't be read is absent, and never a 0."""

import os
import re
import sys
from pathlib import Path

LINUX = sys.platform == "linux"
_PAGE = 4096
_NUMBER = re.compile(rb"^(\w+):?\s+(\d+)", re.MULTILINE)


def read(path: str | Path) -> bytes:
    """A file's content, or nothing."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(descriptor, _PAGE), b""))
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def number(path: Path) -> int | None:
    """The count that is all of a file."""
    text = read(path).strip()
    return int(text) if text.isdigit() else None


def numbers(path: str | Path, unit: int = 1, lines: re.Pattern[bytes] = _NUMBER) -> dict[str, int]:
    """The counts in a file that names one on each line."""
    return {key.decode(): int(value) * unit for key, value in lines.findall(read(path))}
