"""Hugging Face's tokenizers, before and after version 1 of their library."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from leanfeed._errors import InputError, printable, quote, require

_MARKS = {
    "pad": ("<pad>", "[PAD]", "<|pad|>", "<|padding|>"),
    "unknown": ("<unk>", "[UNK]"),
    "start": ("<s>", "[CLS]", "<bos>", "[BOS]", "<|begin_of_text|>", "<|startoftext|>"),
    "end": ("</s>", "[SEP]", "<eos>", "[EOS]", "<|end_of_text|>", "<|endoftext|>"),
}
_FILE = "tokenizer.json"


class Pretrained:
    """A tokenizer made from the text of its `tokenizer.json`. It never pads: a feed does that."""

    def __init__(self, definition: str) -> None:
        library = require("tokenizers", "tokenizers")
        try:
            tokenizer = library.Tokenizer.from_str(definition)
            self.cuts = tokenizer.truncation is not None
            _turn_off(tokenizer, "padding")
            self._engine = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # before version 1, the library raises nothing narrower
            raise InputError(
                f"tokenizers {library.__version__} can't load this tokenizer: {quote(error, 200)}."
                "\nCheck its file, or upgrade tokenizers."
            ) from None

    def __len__(self) -> int:
        size: int = self._engine.get_vocab_size()
        while self._engine.id_to_token(size) is not None:  # ids may have gaps
            size += 1
        return size

    @property
    def marks(self) -> dict[str, int | None]:
        """The ids of the special tokens, known by their usual spellings."""
        found = {mark: map(self._engine.token_to_id, names) for mark, names in _MARKS.items()}
        return {mark: next((n for n in ids if n is not None), None) for mark, ids in found.items()}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._engine.encode(text).ids for text in texts]

    def decode(self, ids: list[int]) -> str:
        return str(self._engine.decode(ids))


def definition_of(tokenizer: Any) -> str | None:
    """The `tokenizer.json` of an object from `tokenizers` or `transformers`, if it is one."""
    if (backend := getattr(tokenizer, "backend_tokenizer", None)) is not None:
        # transformers leaves the settings of its latest call behind.
        text = definition_of(backend)
        tokenizer = require("tokenizers", "tokenizers").Tokenizer.from_str(text)
        _turn_off(tokenizer, "truncation")
    if not type(tokenizer).__module__.startswith("tokenizers"):
        return None
    if hasattr(tokenizer, "to_str"):
        return str(tokenizer.to_str())
    (compiled_from,) = tokenizer.__reduce__()[1]  # the only way to a compiled tokenizer's JSON
    return str(compiled_from.decode())


def definition_at(path: str) -> str | None:
    """The `tokenizer.json` at a path or in a folder, if there is one."""
    file = Path(path, _FILE) if os.path.isdir(path) else Path(path)
    return file.read_text("utf-8", "replace") if os.path.isfile(file) else None


def download(name: str) -> str:
    """The `tokenizer.json` of a model on the Hugging Face Hub, through the Hub's own cache."""
    hub = require("huggingface_hub", "tokenizers")
    try:
        return Path(hub.hf_hub_download(name, _FILE)).read_text("utf-8")
    except Exception as error:  # the Hub's errors share no base
        reason = printable(str(error).partition("\n")[0])
        raise InputError(
            f'tokenize={quote(name)} is not "words", "characters" or a file, and the Hugging Face '
            f"Hub gave no tokenizer of that name ({reason}).\nCheck the name and the connection."
        ) from error


def _turn_off(tokenizer: Any, setting: str) -> None:
    if hasattr(tokenizer, f"no_{setting}"):
        getattr(tokenizer, f"no_{setting}")()
    else:
        setattr(tokenizer, setting, None)
