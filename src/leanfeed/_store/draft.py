"""Writing a store: whatever happens, the old one or the new one opens whole."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from leanfeed._errors import StoreError, is_out_of_room
from leanfeed._files import Folder, Location, folder_at
from leanfeed._schema import Strings
from leanfeed._store import manifest as manifests
from leanfeed._store.arrays import FILE_NAME, PARTS
from leanfeed._store.beside import VIEWS
from leanfeed._store.manifest import TEXT, Manifest, Piece
from leanfeed._store.store import is_store
from leanfeed._store.writer import PieceWriter


class Draft:
    """The sole right to change a store. Write parts into `folder`, then `publish`.

    `exists` says whether a store, perhaps a damaged one, is there already.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.exists = manifests.NAME in folder.names()

    def publish(self, manifest: Manifest) -> None:
        """Make `manifest` the store's. To append, list the old parts before the new."""
        text = manifests.dump(manifest, self._store_strings)
        old = _published(self.folder)
        with self.folder.writing(manifests.NAME) as file:
            file.write(text)
        if self.exists and (old is None or manifest.parts[: len(old.parts)] != old.parts):
            for name in self.folder.names(f"{VIEWS}/{PARTS}"):
                with suppress(PermissionError):
                    self.folder.remove(f"{VIEWS}/{PARTS}/{name}")

    def _store_strings(self, strings: Strings) -> Piece:
        with PieceWriter(self.folder, TEXT) as writer:
            writer.write(strings.ragged)
            return writer.finish()


@contextmanager
def drafting(location: Location) -> Iterator[Draft]:
    """Wait for other writers of a store, and clear away all files that it doesn't name after.

    Anything at `location` that is not a store is refused, and left as it is.
    """
    target = folder_at(location)
    if not is_store(target) and not _is_vacant(target):
        raise StoreError(
            f"{target.location} exists and is not a store, so it is left alone.\n"
            "Choose another path, or remove it yourself."
        )
    try:
        with target.editing() as folder:
            _sweep(folder)
            try:
                yield Draft(folder)
            finally:
                _sweep(folder)
    except OSError as error:
        if not is_out_of_room(error):
            raise
        raise StoreError(
            f"{target.location} can't be written: {error.strerror}. Nothing there has changed.\n"
            "Free some space, or pack to another disk."
        ) from error


def clear_leftovers(location: Location) -> None:
    """Clear up after a writer that was killed once it had published."""
    if folder_at(location).abandoned():
        with drafting(location):
            pass


def _is_vacant(folder: Folder) -> bool:
    """Whether a folder is missing, empty, or holds only what a killed first pack left."""
    try:
        return folder.names() in ([], [PARTS]) and all(
            map(FILE_NAME.fullmatch, folder.names(PARTS))
        )
    except NotADirectoryError:
        return False


def _published(folder: Folder) -> Manifest | None:
    try:
        return manifests.load(folder)
    except (StoreError, FileNotFoundError):
        return None


def _sweep(folder: Folder) -> None:
    manifest = _published(folder)
    if manifest is None and manifests.NAME in folder.names():
        return  # a damaged or newer store keeps its files until it is replaced
    named = {array.name for array in manifest.arrays(folder)} if manifest else set()
    for name in folder.names(PARTS):
        if FILE_NAME.fullmatch(name) and name not in named:
            with suppress(PermissionError):
                folder.remove(f"{PARTS}/{name}")
