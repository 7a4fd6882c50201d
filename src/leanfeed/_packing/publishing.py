"""Decides whether a store is reused, added to or written anew, and publishes it."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from leanfeed._errors import InputError, StoreError, printable, quote, whole_number
from leanfeed._files import Location, cache_folder, folder_at
from leanfeed._packing import history
from leanfeed._packing.attempts import Attempts
from leanfeed._packing.blueprint import Blueprint
from leanfeed._packing.budget import Budget
from leanfeed._packing.options import PackOptions, fingerprint
from leanfeed._packing.planning.planner import Planner
from leanfeed._packing.writing.packer import Packed
from leanfeed._packing.writing.rejects import Rejects, beside
from leanfeed._packing.writing.statistics import merged
from leanfeed._progress import Activity, progress_bar
from leanfeed._sources import Reading, Source, open_source
from leanfeed._store import Draft, Manifest, Store, clear_leftovers, drafting, is_store, open_store
from leanfeed._system import Size, trim


@dataclass(frozen=True)
class Request:
    """One call of `pack`. `used` is the memory that is spent already."""

    source: Any
    path: Location | None
    options: PackOptions
    reading: Reading
    like: Any = None
    memory: Size | None = None
    append: bool = False
    overwrite: bool = False
    bad_rows_file: Location | None = None
    threads: int | None = None
    cluster: Any = None
    progress: bool | None = None
    used: int = 0

    def __post_init__(self) -> None:
        if self.append and self.overwrite:
            raise InputError("Pass append=True or overwrite=True, not both.")
        if self.append and self.path is None:
            raise InputError("append=True needs the path of the store to add to.")
        if self.threads is not None:
            whole_number("threads", self.threads, 1)
        if self.bad_rows_file is not None and not Path(self.bad_rows_file).parent.is_dir():
            raise InputError(f"There is no folder for {printable(self.bad_rows_file)}.")


@dataclass(frozen=True)
class Outcome:
    location: str
    summary: str = ""  # how the source was read; empty if nothing had to be
    reports: tuple[str, ...] = ()


def fulfil(request: Request) -> Outcome:
    like = None if request.like is None else _store_of(request.like)
    options = history.digest(fingerprint(request.options, request.reading), _identity(like))
    remembered: dict[str, Any] = {}
    source = open_source(request.source, replace(request.reading, remembered=remembered))
    with closing(source):
        location = _location(request, source, options)
        # Looking needs no lock, so a store that can't be written to is reused too.
        if not request.overwrite and _holds(_sound_store(location), source, options):
            clear_leftovers(location)
            return Outcome(location)
        with drafting(location) as draft:
            old = open_store(location) if draft.exists and not request.overwrite else None
            if _holds(old, source, options):
                return Outcome(location)
            if old and not request.append:
                raise StoreError(
                    f"{location} is a store already, packed from other data or with other options."
                    "\nPass overwrite=True to replace it, or append=True to add to it."
                )
            if old:
                history.skip_packed(_notes(old, "source"), source)
                if source.listing is not None and not len(source.listing):
                    return Outcome(location)
            remembered.update(_notes(old or like, "reading"))
            outcome = _write(request, source, draft, location, old, like, options)
    if request.path is None and source.listing is None:
        return replace(outcome, location=_named_by_content(location))
    return outcome


def _write(
    request: Request,
    source: Source,
    draft: Draft,
    location: str,
    old: Store | None,
    like: Store | None,
    fingerprint: str,
) -> Outcome:
    model = old or like
    known = _notes(model, "reading")
    options = request.options.inheriting(known.get("options", {}))
    planner = Planner(source, options, model.schema if model else None, appending=old is not None)
    planner.left_out_before = known.get("left_out", ())
    show = (
        sys.stderr.isatty() if request.progress is None and sys.stderr else bool(request.progress)
    )
    source.prepare()
    budget = Budget.of(
        request.memory, source, request.threads, request.used, show, draft.folder.remote
    )
    activity = Activity(
        "pack", f"Packing {os.path.basename(source.name)}", source.total, source.unit
    )
    with Rejects() as rejects:
        try:
            with progress_bar(activity, show):
                attempts = _attempts(request, source)(planner, budget, draft.folder, activity)
                plan, packed = attempts.pack(rejects)
        finally:
            trim()
        summary = _summary(source, plan)
        notes = {
            "statistics": merged(_notes(old, "statistics"), packed.statistics),
            "source": history.extended(_notes(old, "source"), source, fingerprint),
            "reading": dict(known) if old else _reading_notes(source, planner, plan, summary),
        }
        parts = (*old.manifest.parts, *packed.parts) if old else packed.parts
        if old:
            _check_fields(old, packed)
        side_file = Path(request.bad_rows_file or beside(location, draft.folder.remote))
        skipped = rejects.save(side_file, append=old is not None)
        draft.publish(Manifest(packed.schema, parts, notes))
    if show and summary and not request.used:
        print(f"{printable(source.name)}: {summary}", file=sys.stderr)
    empty = [] if packed.parts else [f"{printable(source.name)} gave no rows."]
    return Outcome(location, summary or "rows", (*filter(None, [skipped]), *packed.reports, *empty))


def _attempts(request: Request, source: Source) -> Callable[..., Attempts]:
    if request.cluster is None and not source.is_spread:
        return Attempts
    from leanfeed._packing.cluster.driver import ClusterAttempts

    return partial(ClusterAttempts, cluster=request.cluster, threads=request.threads or 1)


def _summary(source: Source, plan: Blueprint) -> str:
    """How the source was read, in one line."""
    found = [source.summary]
    found += ["decimal commas"] * (plan.spelling.decimal == ",")
    found += [f"thousands marked by {quote(plan.spelling.thousands)}"] * bool(
        plan.spelling.thousands
    )
    orders = {target.finding.day_first for target in plan.targets} - {None}
    found += [f"dates with the {'day' if order else 'month'} first" for order in orders]
    found += [f"{' and '.join(map(quote, plan.markers_seen))} for missing"] * bool(
        plan.markers_seen
    )
    return ", ".join(filter(None, found))


def _reading_notes(
    source: Source, planner: Planner, plan: Blueprint, summary: str
) -> dict[str, Any]:
    """What a later pack needs, to read more of the same."""
    labels = [target.name for target in plan.of_role("y")]
    known = {"summary": summary, "names": planner.names, "labels": labels}
    return {
        **known,
        "left_out": sorted(plan.ignored),
        "encoded": [t.name for t in plan.targets if t.finding.kind in ("bytes", "image")],
        "options": planner.options.heritage,
        **source.remember,
    }


def _check_fields(old: Store, packed: Packed) -> None:
    for name, field in old.schema.fields.items():
        new = packed.schema.fields[name]
        if (new.dtype, new.shape) != (field.dtype, field.shape):
            raise InputError(
                f"The new rows need {new.dtype} for {quote(name)}, but the store has "
                f"{field.dtype}.\nPack everything anew with overwrite=True."
            )


def _notes(store: Store | None, topic: str) -> Mapping[str, Any]:
    notes: Mapping[str, Any] = store.manifest.notes.get(topic, {}) if store else {}
    return notes


def _holds(store: Store | None, source: Source, options: str) -> bool:
    return store is not None and history.is_same(_notes(store, "source"), source, options)


def _sound_store(location: str) -> Store | None:
    with suppress(StoreError):
        return open_store(location) if is_store(folder_at(location)) else None
    return None


def _store_of(like: Any) -> Store:
    if isinstance(like, str | os.PathLike):
        return open_store(like)
    from leanfeed._data import Dataset

    if not isinstance(like, Dataset):
        raise InputError(f"like takes a Dataset or a store's path, not a {type(like).__name__}.")
    return like._view.rows.leaves[0].store


def _identity(like: Store | None) -> str:
    """Changes with a store's columns and codes, but not with its rows."""
    if like is None:
        return ""
    columns = [{**vars(c), "values": c.values and c.values.key} for c in like.schema.columns]
    fields = {
        n: {**vars(f), "words": f.words and f.words.key} for n, f in like.schema.fields.items()
    }
    return ascii((columns, fields))


def _location(request: Request, source: Source, options: str) -> str:
    if request.path is not None:
        return folder_at(request.path).location
    stamps = history.stamps_of(source)
    name = history.digest(stamps, options) if stamps else f"new-{os.urandom(8).hex()}"
    return str(cache_folder("stores") / f"{name}.lf")


def _named_by_content(location: str) -> str:
    """Rows from memory are packed on every run; the cache should hold them only once."""
    folder = Path(location)
    target = folder.with_name(f"{history.digest((folder / 'manifest.json').read_bytes())}.lf")
    if target.exists() and _sound_store(str(target)) is None:
        shutil.rmtree(target, ignore_errors=True)
    try:
        folder.rename(target)
    except OSError:
        if not target.exists():
            raise
        shutil.rmtree(folder)
    return str(target)
