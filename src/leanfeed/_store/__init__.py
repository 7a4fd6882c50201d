"""The format on disk: a manifest, and parts that are plain `.npy` files."""

from leanfeed._store.beside import (
    Annexed,
    Copied,
    Index,
    ViewFile,
    ViewFileWriter,
    remembered_index,
    views_folder,
)
from leanfeed._store.draft import Draft, clear_leftovers, drafting
from leanfeed._store.manifest import Manifest, Part, Piece, storable
from leanfeed._store.reading import Destination, Reader
from leanfeed._store.store import Store, is_store, open_store
from leanfeed._store.writer import RowWriter, rewrite

__all__ = [
    "Annexed",
    "Copied",
    "Destination",
    "Draft",
    "Index",
    "Manifest",
    "Part",
    "Piece",
    "Reader",
    "RowWriter",
    "Store",
    "ViewFile",
    "ViewFileWriter",
    "clear_leftovers",
    "drafting",
    "is_store",
    "open_store",
    "remembered_index",
    "rewrite",
    "storable",
    "views_folder",
]
