"""What stores and checkpoints need of the place where they lie."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from leanfeed._errors import StoreError, printable
from leanfeed._files.frames import Frames

Location = str | os.PathLike[str]
Offsets = NDArray[np.int64]


class RefusalError(StoreError, PermissionError):
    """The user lacks a right. What can do without it catches `PermissionError`."""


def removed_while_read(location: str) -> StoreError:
    return StoreError(
        f"{printable(location)} was removed while it was being read.\n"
        "If it was packed or written again, open it anew."
    )


def replaced_while_read(location: str) -> StoreError:
    return StoreError(
        f"{printable(location)} was replaced while it was being read.\n"
        "Try again once whatever writes it has finished."
    )


class File(ABC):
    """An open file that never changes. Any thread may read it; it closes when it is dropped."""

    size: int

    @abstractmethod
    def holding(self, starts: Offsets, stops: Offsets) -> AbstractContextManager[int]:
        """A local descriptor on which these byte ranges, ascending, can be read for now."""

    def expect(self, starts: Offsets, stops: Offsets) -> None:  # noqa: B027
        """Hear that these byte ranges will be read soon, a little at a time."""

    def read(self, start: int, count: int) -> bytes:
        with self.holding(np.array([start]), np.array([start + count])) as descriptor:
            return os.pread(descriptor, max(0, min(count, self.size - start)), start)


class Folder(ABC):
    """A folder, whose files are named relative to it with `/`."""

    location: str
    remote: bool

    @abstractmethod
    def names(self, inside: str = "") -> list[str]:
        """What lies directly in this folder, or in one inside it. Empty if that is missing."""

    @abstractmethod
    def stream(self, name: str) -> BinaryIO:
        """Open a file to read it through, past any cache."""

    @abstractmethod
    def open(self, name: str, size: int | None = None, framing: Frames | None = None) -> File:
        """Open a file to read pieces of it. Its name must never be used for other content.

        With its `size`, that takes no request. With `framing`, it reads as what it inflates to.
        """

    @abstractmethod
    def size(self, name: str) -> int:
        """A file's size in bytes."""

    @abstractmethod
    def scratch(self) -> Path:
        """A new local path to write a file at, until `put` gives it its name."""

    @abstractmethod
    def put(self, scratch: Path, name: str) -> None:
        """Publish a scratch file. It appears whole or not at all, and outlasts a crash."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def is_writable(self) -> bool:
        """Whether files can be put here, found by trying."""

    @abstractmethod
    def editing(self) -> AbstractContextManager["Folder"]:
        """Wait to be the only writer, clear dead writers' scratch files, and give where to write.

        Where the file system allows, a folder that didn't exist appears only if the block ends
        without an error.
        """

    def abandoned(self) -> bool:
        """Whether the last writer died while it was editing, where that can be told."""
        return False

    def read(self, name: str) -> bytes:
        with self.stream(name) as file:
            return file.read()

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Write a file that replaces `name` if the block ends without an error."""
        scratch = self.scratch()
        try:
            with scratch.open("wb") as file:
                yield file
            self.put(scratch, name)
        finally:
            scratch.unlink(missing_ok=True)
