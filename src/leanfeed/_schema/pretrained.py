"""Hugging Face's tokenizers, before and after version 1 of their library."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leanfeed._errors import InputError, printable, quote, require

_MARKS = {
    "pad": ("<pad>", "[PAD]", "<|pad|>", "<|padding|>"),
    "unknown": ("<unk>", "[UNK]"),
    "start": ("<s>", "[CLS]", "<bos>", "[BOS]", "<|begin_of_text|>", "<|startoftext|>"),
    "end": ("</s>", "[SEP]", "<eos>", "[EOS]", "<|end_of_text|>", "<|endoftext|>"),
}
_ROLES = {"pad": "pad_token", "unknown": "unk_token", "start": "bos_token", "end": "eos_token"}
_FILE = "tokenizer.json"
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")
_TEMPLATE = "chat_template.jinja"


@dataclass(frozen=True)
class Profile:
    """What transformers knows of a tokenizer, and its `tokenizer.json` doesn't."""

    tokens: Mapping[str, str] = field(default_factory=dict)  # by role, such as "eos_token"
    chat_template: str = ""

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Profile":
        tokens = {role: it for role, it in sorted(settings.items()) if role.endswith("_token")}
        tokens = {
            role: it["content"] if isinstance(it, dict) else it for role, it in tokens.items()
        }
        template = settings.get("chat_template") or ""
        if isinstance(template, list):
            template = {it["name"]: it["template"] for it in template}
        text = template.get("default", "") if isinstance(template, dict) else template
        return cls({role: it for role, it in tokens.items() if isinstance(it, str)}, text)

    @property
    def template(self) -> dict[str, object] | None:
        """As a store keeps it."""
        return (
            {"text": self.chat_template, "tokens": dict(self.tokens)}
            if self.chat_template
            else None
        )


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

    def marks(self, profile: "Profile") -> dict[str, int | None]:
        """The ids of the special tokens: the tokenizer's own, or else those of usual spellings."""
        marks = {}
        for mark, usual in _MARKS.items():
            own = profile.tokens.get(_ROLES[mark])
            found = map(self._engine.token_to_id, [own, *usual] if own else usual)
            marks[mark] = next((number for number in found if number is not None), None)
        return marks

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Unlike `encode`, the library's calls for batches release the GIL."""
        encode = getattr(self._engine, "encode_batch_fast", self._engine.encode_batch)
        return [encoded.ids for encoded in encode(texts)]

    def encode_with_places(
        self, texts: Sequence[str]
    ) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """The ids of texts that have their special tokens already, and each id's characters."""
        found = self._engine.encode_batch(texts, add_special_tokens=False)
        return [(encoded.ids, encoded.offsets) for encoded in found]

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


def profile_of(given: Any) -> Profile:
    """That of an object from `transformers`, or of the files beside a `tokenizer.json`."""
    if not isinstance(given, str):
        settings = getattr(given, "special_tokens_map", {})
        return Profile.of({**settings, "chat_template": getattr(given, "chat_template", "")})
    folder = Path(given) if os.path.isdir(given) else Path(given).parent
    return _profile_in(lambda name: folder / name if (folder / name).is_file() else None)


def download_profile(name: str) -> Profile:
    hub = require("huggingface_hub", "tokenizers")

    def fetched(file: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(name, file))
        except hub.errors.EntryNotFoundError:
            return None

    return _profile_in(fetched)


def _profile_in(find: Callable[[str], Path | None]) -> Profile:
    settings: dict[str, object] = {}
    for file in filter(None, map(find, reversed(_SETTINGS))):
        try:
            settings |= json.loads(file.read_bytes())
        except (ValueError, TypeError) as error:
            raise InputError(f"{printable(file)} is not a tokenizer's settings: {error}.") from None
    if template := find(_TEMPLATE):
        settings["chat_template"] = template.read_text("utf-8")
    return Profile.of(settings)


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
