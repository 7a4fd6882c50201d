"""The splits and features of a Hugging Face folder, by the files that describe it."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import filter as matching
from typing import Any, TypeAlias

from leanfeed._errors import InputError, printable
from leanfeed._sources.opening.listing import read_if_there

Parsed: TypeAlias = Any  # JSON or YAML, as someone else wrote it
Found = Mapping[str, str]  # a folder's paths, by what follows the folder in them

_MOST_BYTES = 1 << 20  # of a description
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)


@dataclass
class Split:
    """Files that make one table."""

    name: str
    paths: Sequence[str]
    config: str = ""
    is_default: bool = True  # whether its config is the one to take where none is named
    features: Mapping[str, object] = field(default_factory=dict)  # that its files may lack
    columns: Sequence[str] | None = None  # that its format shows


def saved_splits(found: Found) -> list[Split]:
    """What `save_to_disk` wrote. A later `map` leaves other Arrow files beside it."""
    splits = []
    for name in found:
        folder, base = posixpath.split(name)
        state = _json(found[name]) if base == "state.json" else {}
        if "_data_files" not in state:
            continue
        names = [posixpath.join(folder, str(it["filename"])) for it in state["_data_files"]]
        if lacking := [it for it in names if it not in found]:
            raise InputError(
                f"{printable(found[name])} lists {printable(lacking[0])}, which is not there.\n"
                "Copy or save the dataset again."
            )
        columns = None if state.get("_output_all_columns") else state.get("_format_columns")
        splits.append(Split(folder, [found[it] for it in names], columns=columns))
    return splits


def cached_splits(found: Found) -> list[Split]:
    """A folder of the cache that `load_dataset` keeps."""
    info = _json(found["dataset_info.json"]) if "dataset_info.json" in found else {}
    splits = []
    for name in info.get("splits") or ():
        shard = re.compile(rf"[^/]*-{re.escape(str(name))}(-\d+-of-\d+)?\.arrow")
        if paths := [path for it, path in found.items() if shard.fullmatch(it)]:
            splits.append(Split(str(name), paths))
    return splits


def card_of(found: Found) -> Parsed:
    """The YAML at the top of a repository's README, or else an empty dict."""
    text = read_if_there(found["README.md"], _MOST_BYTES) if "README.md" in found else None
    front = _FRONT_MATTER.match((text or b"").decode("utf-8-sig", "replace"))
    if not front or not re.search("^(configs|dataset_info):", front[1], re.MULTILINE):
        return {}
    import yaml

    try:
        return yaml.load(front[1], yaml.BaseLoader)  # which makes only strings, lists and dicts
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def card_splits(card: Parsed, found: Found) -> list[Split]:
    """Those of which some files were downloaded."""
    configs = [it for it in _listed(card.get("configs")) if isinstance(it, dict)]
    splits = []
    for config in configs:
        name = config.get("config_name", "default")
        is_default = name == "default" or config.get("default", "").lower() == "true"
        for split, patterns in _data_files(config):
            within = (posixpath.join(config.get("data_dir", ""), it) for it in patterns)
            names = {
                it for pattern in within for it in _matches(posixpath.normpath(pattern), found)
            }
            if paths := [path for it, path in found.items() if it in names]:
                splits.append(Split(split, paths, name, is_default, card_features(card, name)))
    return splits


def card_features(card: Parsed, config: str = "default") -> dict[str, object]:
    """Class names, which text files can't hold, as features in JSON have them."""
    for info in _listed(card.get("dataset_info")):
        if info.get("config_name", config) == config:
            return {it["name"]: _feature(it) for it in _listed(info.get("features"))}
    return {}


def _feature(entry: Parsed) -> object:
    if not isinstance(entry, dict):
        return None
    if "class_label" in entry:
        names = entry["class_label"].get("names", [])
        names = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
        return {"_type": "ClassLabel", "names": names}
    if items := entry.get("list") or entry.get("sequence"):
        return {"_type": "List", "feature": _feature(items)}
    return _feature(entry.get("dtype"))


def _data_files(config: Parsed) -> Iterator[tuple[str, list[str]]]:
    """Each split with its patterns. Files that no split is given for have the split ""."""
    entries = config.get("data_files") or "**"
    if isinstance(entries, dict):
        entries = [{"split": split, "path": path} for split, path in entries.items()]
    entries = _listed(entries)
    yield from ((it["split"], _listed(it["path"])) for it in entries if isinstance(it, dict))
    if patterns := [it for it in entries if isinstance(it, str)]:
        yield "train" if config.get("data_files") else "", patterns


def _matches(pattern: str, found: Found) -> list[str]:
    if "**" in pattern:
        return matching(found, pattern.replace("**/", "*"))
    return [it for it in matching(found, pattern) if it.count("/") == pattern.count("/")]


def _listed(value: Parsed) -> list[Parsed]:
    return value if isinstance(value, list) else [value] if value else []


def _json(path: str) -> Parsed:
    with suppress(ValueError):
        if isinstance(parsed := json.loads(read_if_there(path, _MOST_BYTES) or b""), dict):
            return parsed
    return {}
