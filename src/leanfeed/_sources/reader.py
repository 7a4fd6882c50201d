"""What a reader of one file format offers."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.source import Jobs, Reading, SourceFacts
from leanfeed._system import Room


class FormatReader(SourceFacts, ABC):
    """Reads the files of one source in turn, and may carry what it learns from one to the next."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.remember: dict[str, Any] = {}

    @abstractmethod
    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        """A file's rows, as in `Source.read`."""


Reader = FormatReader
