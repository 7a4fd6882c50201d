"""What a reader of one file format offers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from leanfeed._sources.opening.inputs import Opened
from leanfeed._sources.source import Jobs, Reading
from leanfeed._system import Room


class Reader(ABC):
    """Reads the files of one source in turn, and may carry what it learns from one to the next."""

    summary = ""
    named = False
    label: str | None = None
    types: Mapping[str, str] = {}
    passed_over: Collection[str] = ()

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.remember: dict[str, Any] = {}

    @abstractmethod
    def read(self, file: Opened, room: Room, wanted: Collection[str] | None) -> Jobs:
        """A file's rows, as in `Source.read`."""
