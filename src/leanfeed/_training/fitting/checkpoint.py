"""A run's state in one file, which is replaced whole. docs/workers.md specifies it."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from leanfeed._errors import InputError, StoreError, printable, too_new
from leanfeed._files import Folder, Location, folder_at
from leanfeed._training.nests import Tree

_NAME = "checkpoint.npz"
_FORMAT = "leanfeed checkpoint"
_VERSION = 2
_DAMAGE = (zipfile.BadZipFile, EOFError, LookupError, MemoryError, OSError, RuntimeError, TypeError)


class Checkpoint:
    """The state is a nest of dicts, lists and tuples, of NumPy arrays and JSON's values."""

    def __init__(self, location: Location) -> None:
        self._folder = folder_at(location)

    def __str__(self) -> str:
        return printable(self._folder.location)

    def load(self) -> dict[str, Tree] | None:
        """The last state saved. Also clears a killed write away, and proves the place writable."""
        with self._editing() as folder:
            if _NAME not in folder.names():
                return None
        with self._folder.stream(_NAME) as file:
            try:
                with np.load(file, allow_pickle=False) as arrays:
                    # NumPy stops short of the checksum if it is an array's header that is damaged.
                    if name := arrays.zip.testzip():
                        raise ValueError(f"{name} fails its checksum")
                    return self._read(arrays)
            except StoreError:
                raise
            except (*_DAMAGE, ValueError) as error:
                raise StoreError(
                    f"The checkpoint in {self} is damaged: {printable(error)}.\n"
                    f"Restore {_NAME} from a copy, or delete it to start afresh."
                ) from error

    def save(self, state: Mapping[str, Tree]) -> None:
        arrays: dict[str, Tree] = {}
        document = {"format": _FORMAT, "version": _VERSION, "state": _encode(state, arrays)}
        arrays["document"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
        with self._editing() as folder, folder.writing(_NAME) as file:
            np.savez(file, **arrays)

    def _read(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Tree]:
        document = json.loads(arrays["document"].tobytes())
        if document["format"] != _FORMAT:
            raise ValueError("it is not leanfeed's")
        if document["version"] not in range(1, _VERSION + 1):
            raise StoreError(too_new(f"The checkpoint in {self}", document["version"], _VERSION))
        return dict(_decode(document["state"], arrays))

    @contextmanager
    def _editing(self) -> Iterator[Folder]:
        try:
            with self._folder.editing() as folder:
                yield folder
        except OSError as error:
            raise StoreError(
                f"Can't write a checkpoint in {self}: {printable(error)}.\n"
                "Any earlier one is intact. Free some space or name another folder, and run again."
            ) from error


def _encode(value: Tree, arrays: dict[str, Tree]) -> Tree:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        name = str(len(arrays))
        arrays[name] = value
        return {"array": name}
    if isinstance(value, Mapping):
        return {"dict": [_encode(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    raise InputError(
        f"The state of the model or its optimizer holds a {type(value).__name__}, which a "
        "checkpoint can't store. Keep only tensors, numbers, text, lists and dicts there."
    )


def _decode(value: Tree, arrays: Mapping[str, np.ndarray]) -> Tree:
    match value:
        case {"array": name}:
            return arrays[name]
        case {"dict": pairs}:
            return dict(_decode(pairs, arrays))
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case list():
            return [_decode(item, arrays) for item in value]
    return value
