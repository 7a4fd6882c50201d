"""The format on disk: a manifest, and parts that are checked as they are read."""

from leanfeed._store.beside import (
    Annexed,
    Copied,
    Index,
    ViewFile,
    ViewFileWriter,
    remembered_index,
    views_folder,
)
from leanfeed._store.coding import Compression
from leanfeed._store.draft import Draft, clear_leftovers, drafting
from leanfeed._store.manifest import Manifest, Part, Piece, storable
from leanfeed._store.reading import OPEN_FILES, Destination, Reader
from leanfeed._store.slots import Slots
from leanfeed._store.store import Store, is_store, open_store
from leanfeed._store.transcoding import joined, rewrite, runs_to_join
from leanfeed._store.writer import RowWriter

__all__ = [
    "OPEN_FILES",
    "Annexed",
    "Compression",
    "Copied",
    "Destination",
    "Draft",
    "Index",
    "Manifest",
    "Part",
    "Piece",
    "Reader",
    "RowWriter",
    "Slots",
    "Store",
    "ViewFile",
    "ViewFileWriter",
    "clear_leftovers",
    "drafting",
    "is_store",
    "joined",
    "open_store",
    "remembered_index",
    "rewrite",
    "runs_to_join",
    "storable",
    "views_folder",
]
