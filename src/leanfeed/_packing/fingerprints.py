"""What tells whether a store was packed with the same options. Stores and cache paths hold it.

Version 3 is written. Version 2 ignored a tokenizer's own marks and its template.
Version 1 knew a function by `first_name`, and said more about the fields of
`like`; with neither of those, the two are equal. What is hashed here must never change for options
that exist: a new way is a new version, beside the old.
"""

from leanfeed._packing import history
from leanfeed._packing.options import PackOptions
from leanfeed._packing.tokenizers import GivenWords, Tokenizer
from leanfeed._schema import Schema
from leanfeed._schema.pretrained import Profile

_VERSIONS = (3, 2, 1)


def fingerprints(options: PackOptions, like: Schema | None) -> list[str]:
    """One for each version, the newest first. An option that is left unset is no part of them."""
    return [
        history.digest(_settings(options, version), _codes(like, version) if like else "")
        for version in _VERSIONS
    ]


def _settings(options: PackOptions, version: int) -> str:
    entries = []
    for name, value in sorted(options.changed.items()):
        text = ascii(value)
        if isinstance(value, dict):
            pairs = sorted(f"({key!r}, {_setting(it, version)})" for key, it in value.items())
            text = f"[{', '.join(pairs)}]".encode("ascii", "backslashreplace").decode()
        entries.append(f"({name!r}, {text})")
    return f"[{', '.join(entries)}]"


def _setting(value: object, version: int) -> str:
    if isinstance(value, Tokenizer):
        name = value.first_name if version == 1 and value.function else value.name
        has_profile = version > 2 and value.profile != Profile()
        profile = f", {history.digest(ascii(vars(value.profile)))}" if has_profile else ""
        return f"Tokenizer(kind={value.kind!r}, name={name!r}{profile})"
    if isinstance(value, GivenWords):
        return f"GivenWords(digest={value.digest!r})"
    return repr(value)


def _codes(like: Schema, version: int) -> str:
    """Changes with a store's columns and codes, but not with its rows."""
    columns = [
        {
            "name": column.name,
            "kind": column.kind,
            "field": column.field,
            "index": column.index,
            "values": column.values and column.values.key,
            "options": column.options,
        }
        for column in like.columns
    ]
    fields: dict[str, dict[str, object]] = {}
    for name, field in like.fields.items():
        fields[name] = {
            "dtype": field.dtype,
            "shape": field.shape,
            "kind": field.kind,
            "options": {key: it for key, it in field.options.items() if key != "largest"},
            "words": field.words and field.words.key,
        }
        if version == 1:
            fields[name] |= {"item_shape": field.item_shape, "item_bytes": field.item_bytes}
    return ascii((columns, fields))
