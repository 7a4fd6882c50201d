"""Printing what holds a user's text."""

import sys


def show(text: str) -> None:
    """A letter that the terminal lacks becomes a question mark."""
    encoding = sys.stdout.encoding or "ascii"
    print(text.encode(encoding, "replace").decode(encoding))
