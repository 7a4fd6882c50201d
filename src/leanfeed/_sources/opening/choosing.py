"""Which files of a folder or an archive are the data, to judge by their names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from leanfeed._errors import InputError, printable, quote

EVERYTHING = "*"
# Tables that keep the files of deleted rows, and a pattern of what their folders hold.
DELTA = "a Delta table", "_delta_log"
ICEBERG = "an Iceberg table", "metadata/[v0-9][0-9]*.metadata.json*"
HUDI = "a Hudi table", ".hoodie"

_COMPRESSED = re.compile(r"(\.(gz|gzip|zst|zstd|bz2|xz|lz4|zip))+$", re.IGNORECASE)
_ARCHIVED = re.compile(r"\.(zip|tgz|tar(\.\w+)?)$", re.IGNORECASE)
_SHARD = re.compile(r"-[0-9]+-of-[0-9]+$")
_NOTE = re.compile(
    r"([\w -]*[_ -])?(read[_ -]?me|licen[cs]e|changelog)([_ -][\w -]*)?(\.txt|\.md|\.rst)?"
    r"|(copying|notice|citation|authors|terms|index|version|md5sums?|sha\d+sums?)(\.txt)?"
    r"|(about|info|notes|description|requirements|makefile)(\.txt)?|(schema|config|features)\.json"
    r"|(dataset[_-](infos?|dict|metadata)|state|datapackage|metadata|croissant)\.json"
    r"|(.*data[_ -]?(dictionary|description)|(.*[_ -])?code_?book|dictionary)\.\w+"
    r"|metadata([_ -][a-z].*)?\.\w+"
    r"|thumbs\.db|desktop\.ini|~\$.*|.*\.(db|sqlite)3?-(wal|shm|journal)"
)
_DOCUMENTS = (
    *(".md", ".rst", ".pdf", ".doc", ".docx", ".rtf", ".html", ".htm", ".bib", ".cff"),
    *(".yaml", ".yml", ".toml", ".py", ".ipynb", ".r", ".sh", ".do", ".names", ".info"),
    *(".md5", ".sha256", ".sql", ".ini", ".cfg", ".png", ".jpg", ".jpeg", ".svg", ".gif"),
)
_TABLES = (
    *(".csv", ".tsv", ".parquet", ".arrow", ".feather", ".orc", ".avro", ".xlsx", ".xls"),
    *(".sqlite", ".dta", ".sav", ".sas7bdat", ".arff", ".tfrecord", ".safetensors"),
    *(".jsonl", ".ndjson", ".npy", ".npz", ".h5", ".hdf5", ".db", ".tfrecords", ".xpt", ".data"),
)
_ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["validation", "valid", "val", "dev", "eval", "evaluation"], "validation"),
    **dict.fromkeys(["submission", "submissions"], "submission"),
    **dict.fromkeys(["holdout", "heldout"], "holdout"),
}
_MOST_DOCUMENTS = 10  # more of them than of tables are a corpus
_MOST_OTHERS = 16  # among more names than this, "train" is just a word
_MOST_FAMILIES = 40  # whose columns are compared
_SHOWN = 8


@dataclass
class FileChoice:
    """The files to read. A `refusal` waits until they are read, so a store is reused before it."""

    kept: Sequence[str]
    reports: list[str] = field(default_factory=list)
    refusal: str = ""
    roles: str = ""  # the files that are refused for their roles
    has_table: bool = False  # whether `table` named files, and so needn't name a sheet

    def check(self) -> None:
        if self.refusal:
            raise InputError(self.refusal)


def choose(origin: str, paths: Sequence[str], root: int, table: str | None) -> FileChoice:
    """Leave out notes, and take the files that `table` names. Paths count from `root`."""
    choice = FileChoice(paths)
    for find, what in ((_unpacked_among, "lies unpacked"), (_notes_among, "is taken for notes")):
        if found := find(choice.kept):
            names = listed(path[root:] for path in choice.kept if path in found)
            choice.kept = [path for path in choice.kept if path not in found]
            choice.reports.append(
                f"Left out what {what} in {printable(origin)}: {names}. "
                "To pack any of it, name it in table=."
            )
    if table and (named := _named(choice.kept, root, table)):
        return FileChoice(named, choice.reports, has_table=True)
    if table and (named := _named(paths, root, table)):
        return FileChoice(named, has_table=True)
    if groups := _by_role(choice.kept):
        shown = [_group_name(role, some, root) for role, some in groups.items()]
        choice.roles = listed(shown)
        example = "train" if "train" in groups else next(iter(groups.values()))[0][root:]
        choice.refusal = several_tables(origin, "files with different roles", shown, example)
    return choice


def choose_by_columns(
    origin: str,
    paths: Sequence[str],
    columns_of: Callable[[str], Collection[str]],
    labels: Collection[str],
) -> FileChoice:
    """Of files whose names and columns show them to be different tables, the one with the label."""
    families = _grouped(paths, _family)
    if not 1 < len(families) <= _MOST_FAMILIES:
        return FileChoice(paths)
    columns = {family: {*columns_of(some[0])} for family, some in families.items()}
    labelled = [family for family, names in columns.items() if labels and {*labels} <= names]
    main = max(labelled or columns, key=lambda family: len(columns[family]))
    widest = columns[main]
    strangers = [
        family
        for family, names in columns.items()
        if _are_strangers(names, widest, lacks_label=bool(labelled) and family not in labelled)
    ]
    if not strangers:
        return FileChoice(paths)
    root = shared_root(paths)
    if len(labelled) == 1:
        kept = families[labelled[0]]
        others = listed(some[0][root:] for some in families.values() if some is not kept)
        report = f"Left out the tables in {printable(origin)} that lack the label: {others}."
        return FileChoice(kept, [report])
    shown = [some[0][root:] for some in families.values()]
    example = families[main][0][root:]
    return FileChoice(paths, refusal=several_tables(origin, "different tables", shown, example))


def refuse_tables_in(archive: str, names: Iterable[str]) -> None:
    paths = [f"/{name}/" for name in names]
    for what, marker in (DELTA, ICEBERG, HUDI):
        if any(fnmatchcase(path, f"*/{marker}/*") for path in paths):
            raise InputError(f"{printable(archive)} holds {what}.\nUnpack it first.")


def several_tables(origin: str, what: str, names: Iterable[str], example: str) -> str:
    return (
        f"{printable(origin)} holds {what}: {listed(names)}.\n"
        f'Choose with table={quote(example)}, or pass table="{EVERYTHING}" to join them all.'
    )


def listed(names: Iterable[str]) -> str:
    every = list(names)
    shown = ", ".join(map(printable, every[:_SHOWN]))
    return f"{shown} and {len(every) - _SHOWN:,} more" if len(every) > _SHOWN else shown


def role_of(path: str) -> str:
    """Such as "test" for data/X_test.csv, or else "". A partition keeps its role in a column."""
    plain = re.sub(r"[^/]*=[^/]*/", "", path)
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", plain)
    stems = {re.sub(r"(set|data)$", "", word.lower()) for word in words}
    return " and ".join(sorted({_ROLES[stem] for stem in stems if stem in _ROLES}))


def names_role(table: str, path: str) -> bool:
    return table.lower() in _ROLES and role_of(path) == _ROLES[table.lower()]


def shared_root(paths: Sequence[str]) -> int:
    """The length of the folders that all paths start with."""
    return posixpath.commonprefix([min(paths), max(paths)]).rfind("/") + 1 if paths else 0


def is_table(path: str) -> bool:
    return plain_name(path).lower().endswith(_TABLES)


def plain_name(path: str) -> str:
    """A file's name as it was before it was compressed."""
    return _COMPRESSED.sub("", posixpath.basename(path))


def _family(path: str) -> str:
    """What the parts of one table share: their name without its numbers and its endings."""
    return re.sub(r"[0-9a-f-]{16,}|[0-9]+", "", posixpath.basename(path).partition(".")[0])


def _unpacked_among(paths: Sequence[str]) -> set[str]:
    """Such as a.csv.gz beside a.csv, and a.zip beside a.csv or the folder a."""
    packed = {path for path in paths if _COMPRESSED.search(path) or _ARCHIVED.search(path)}
    plain = {*paths} - packed if packed else set()
    stems = {*map(posixpath.dirname, plain)}
    stems |= {stem for stem, ending in map(posixpath.splitext, plain) if ending in _TABLES}
    return {
        it for it in packed if _COMPRESSED.sub("", it) in plain or _ARCHIVED.sub("", it) in stems
    }


def _notes_among(paths: Sequence[str]) -> set[str]:
    def ending_in(*endings: str) -> list[str]:
        names = ((it, _SHARD.sub("", plain_name(it)).lower()) for it in paths if it not in notes)
        return [path for path, name in names if name.endswith(endings)]

    notes = {path for path in paths if _NOTE.fullmatch(plain_name(path).lower())}
    tables = ending_in(*_TABLES)
    documents = ending_in(*_DOCUMENTS)
    others = len(paths) - len(notes) - len(documents)
    if others and len(documents) <= max(len(tables), _MOST_DOCUMENTS):
        notes.update(documents)
    if tables and (loose := ending_in(".txt", ".json", ".xml")):
        families = set(map(_family, tables))
        loose = [path for path in loose if not role_of(posixpath.basename(path))]
        notes |= {path for path in loose if _family(path) not in families}
    return notes if len(notes) < len(paths) else set()


def _named(paths: Sequence[str], root: int, table: str) -> list[str]:
    """The files that have `table` for a name, a folder or a pattern; or else for a role."""

    def is_named(path: str) -> bool:
        *folders, name = path.split("/")
        names = (path, name, plain_name(name), name.partition(".")[0], *folders)
        return any(it == table or fnmatchcase(it, table) for it in names)

    named = [path for path in paths if is_named(path[root:])]
    if table.lower() not in _ROLES:
        return named
    # Parts such as train.csv and train-2.csv go together, and train_labels.csv doesn't.
    parts = [path for path in paths if _family(path).strip("-_ ").lower() == table.lower()]
    if found := {*named, *parts}:
        return [path for path in paths if path in found]
    return [path for path in paths if names_role(table, path[root:])]


def _by_role(paths: Sequence[str]) -> dict[str, list[str]]:
    """Files by their role, if they have several."""
    root = shared_root(paths)
    groups = _grouped(paths, lambda path: role_of(path[root:]))
    others = len(set(map(_family, groups.get("", ()))))
    roles = groups.keys() - {""}
    # Beside files that name no role, as with adult.data and adult.test, a held-out one is enough.
    held_out = roles - ({"train"} if others == 1 else {"train", "validation"})
    has_several = len(roles) > 1 or (others and held_out)
    return groups if has_several and others <= _MOST_OTHERS else {}


def _grouped(paths: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return dict(groups)


def _group_name(role: str, paths: Sequence[str], root: int) -> str:
    names = listed(path[root:] for path in paths[:3])
    return f"{names} and {len(paths) - 3:,} more {role or 'other'} files" if paths[3:] else names


def _are_strangers(one: set[str], other: set[str], lacks_label: bool) -> bool:
    """Parts of a table may lack some columns, or have no header and so share no name."""
    if one and (_are_nameless(one) or _are_nameless(other)):
        return len(one) != len(other)
    if one <= other or other <= one:
        return False
    if lacks_label:
        return True
    may_lack_header = len(one) == len(other) and not one & other
    return not may_lack_header and 2 * len(one & other) <= len(one | other)


def _are_nameless(names: set[str]) -> bool:
    return names == {f"c{number}" for number in range(len(names))}
