"""Decides whether a store is reused, added to or written anew, and publishes it."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from leanfeed._columns.packing.figures import merged
from leanfeed._columns.tags import Tags
from leanfeed._data import Dataset
from leanfeed._errors import InputError, StoreError, printable, quote
from leanfeed._files import cache_folder, folder_at
from leanfeed._packing import history, saving
from leanfeed._packing.attempts import Attempts
from leanfeed._packing.blueprint import Blueprint, Planned
from leanfeed._packing.budget import Budget
from leanfeed._packing.fingerprints import fingerprints
from leanfeed._packing.options import PackOptions, Request
from leanfeed._packing.planning.planner import Planner
from leanfeed._packing.writing.packer import Packed
from leanfeed._packing.writing.rejects import Rejects, beside
from leanfeed._progress import Activity, progress_bar
from leanfeed._sources import Source, open_source
from leanfeed._store import Draft, Manifest, Store, clear_leftovers, drafting, is_store, open_store
from leanfeed._system import trim
from leanfeed._views.replaying import store_like


@dataclass(frozen=True)
class Outcome:
    location: str
    summary: str = ""  # how the source was read; empty if nothing had to be
    reports: tuple[str, ...] = ()


def fulfil(request: Request, used: int = 0) -> Outcome:
    """`used` is the memory that is spent already."""
    data = saving.dataset_in(request.source)
    if data is None:
        return _pack_source(request, used)
    is_as_it_is = not request.options.changed and request.like is None
    if is_as_it_is and (outcome := _save_view(request, data)):
        return outcome
    has_model = request.like is not None or (request.append and _sound_store(str(request.path)))
    roles = {} if has_model else saving.roles_of(data._view, request)
    return _pack_source(request.with_checked({"source": data, **roles}), used)


def _save_view(request: Request, data: Dataset) -> Outcome | None:
    """None if it is to join a store of another form, which it then does as a table."""
    from leanfeed._digest import digest

    recipe = digest(data, request.compression) if request.compression else digest(data)
    location = folder_at(request.path or cache_folder("stores") / f"{recipe}.lf").location

    def is_saved_in(store: Store | None) -> bool:
        return notes_of(store, "view").get("recipe") == recipe and _is_stored_as(store, request)

    is_new = request.overwrite or request.append
    if not is_new and is_saved_in(_sound_store(location)):
        return Outcome(location)
    with drafting(location) as draft:
        old = open_store(location) if draft.exists and not request.overwrite else None
        if old is None:
            draft.publish(saving.saved(data._view, draft.folder, request, recipe))
        elif request.append:
            if (rows := saving.continuing(old, data._view)) is None:
                return None
            draft.publish(saving.appended(rows, old, draft.folder, request))
        elif not is_saved_in(old):
            raise _in_the_way(location)
    return Outcome(location, "rows")


def _in_the_way(location: str) -> StoreError:
    return StoreError(
        f"{location} is a store already, packed from other data or with other options."
        "\nPass overwrite=True to replace it, or append=True to add to it."
    )


def _pack_source(request: Request, used: int) -> Outcome:
    like = None if request.like is None else store_of(request.like)
    prints = fingerprints(request.options, like.schema if like else None)
    remembered: dict[str, object] = {}
    source = open_source(request.source, replace(request.options.reading, remembered=remembered))
    with closing(source):
        location = _location(request, source, prints)
        # Looking needs no lock, so a store that can't be written to is reused too.
        if not request.overwrite and _holds(_sound_store(location), source, prints, request):
            clear_leftovers(location)
            return Outcome(location)
        with drafting(location) as draft:
            old = open_store(location) if draft.exists and not request.overwrite else None
            if _holds(old, source, prints, request):
                return Outcome(location)
            if old and not request.append:
                raise _in_the_way(location)
            earlier = _packed_from(old)
            if old:
                earlier = history.skip_packed(earlier, source)
                if source.listing is not None and not len(source.listing):
                    return Outcome(location, reports=tuple(source.reports))
            remembered.update(notes_of(old or like, "reading"))
            packed_from = partial(history.extended, earlier, source, prints[0])
            outcome = _write(request, source, draft, location, old, like, packed_from, used)
    if request.path is None and source.listing is None:
        return replace(outcome, location=_named_by_content(location))
    return outcome


def planner_for(
    source: Source, options: PackOptions, model: Store | None, appending: bool = False
) -> Planner:
    """`model` is the store to be like, or to add to."""
    known = notes_of(model, "reading")
    options = options.inheriting(known.get("options", {}))
    planner = Planner(source, options, model.schema if model else None, appending)
    planner.left_out_before = known.get("left_out", ())
    return planner


def _write(
    request: Request,
    source: Source,
    draft: Draft,
    location: str,
    old: Store | None,
    like: Store | None,
    packed_from: Callable[[], history.PackedFrom],
    used: int,
) -> Outcome:
    planner = planner_for(source, request.options, old or like, appending=old is not None)
    compression = request.compression_for(draft.folder, old)
    planner.compression = compression or "none"
    show = request.progress
    if show is None:
        show = sys.stderr is not None and sys.stderr.isatty()
    source.prepare()
    budget = Budget.of(request.memory, source, request.threads, used, show, draft.folder.remote)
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
        reading = (
            notes_of(old, "reading") if old else _reading_notes(source, planner, plan, summary)
        )
        statistics = merged(notes_of(old, "statistics"), packed.statistics)
        if old and old.rows and not notes_of(old, "statistics"):  # as a saved view has none
            statistics = {}
        notes = {
            "statistics": statistics,
            "source": packed_from(),
            "reading": reading,
        }
        if past := notes_of(old, "view"):
            notes["view"] = {**past, "recipe": None}
        parts = (*old.manifest.parts, *packed.parts) if old else packed.parts
        if old:
            _check_fields(old, packed)
        side_file = Path(request.bad_rows_file or beside(location, draft.folder.remote))
        skipped = rejects.save(side_file, append=old is not None)
        trim()  # the notes of many files take megabytes
        draft.publish(Manifest(packed.schema, parts, notes, compression))
    if show and summary and not used:
        print(f"{printable(source.name)}: {summary}", file=sys.stderr)
    reports = [skipped, *packed.reports] if skipped else [*packed.reports]
    if not packed.parts:
        reports.append(f"{printable(source.name)} gave no rows.")
    return Outcome(location, summary or "rows", (*source.reports, *reports))


def _attempts(request: Request, source: Source) -> Callable[..., Attempts]:
    if request.cluster is None and not source.is_spread:
        return Attempts
    from leanfeed._packing.cluster.driver import ClusterAttempts

    return partial(ClusterAttempts, cluster=request.cluster, threads=request.threads or 1)


def _summary(source: Source, plan: Blueprint) -> str:
    """How the source was read, in one line."""
    found = [source.summary]
    if plan.spelling.decimal == ",":
        found.append("decimal commas")
    if plan.spelling.thousands:
        found.append(f"thousands marked by {quote(plan.spelling.thousands)}")
    orders = {target.type.day_first for target in plan.targets} - {None}
    found += [f"dates with the {'day' if order else 'month'} first" for order in orders]
    if plan.markers_seen:
        found.append(f"{' and '.join(map(quote, plan.markers_seen))} for missing")
    return ", ".join(filter(None, found))


def _reading_notes(
    source: Source, planner: Planner, plan: Blueprint, summary: str
) -> dict[str, object]:
    """What a later pack needs, to read more of the same."""
    return {
        "summary": summary,
        "names": planner.names,
        "labels": [target.name for target in plan.of_role("y")],
        "left_out": sorted(plan.ignored),
        "encoded": [t.name for t in plan.targets if t.type.is_binary],
        "media": [t.name for t in plan.targets if t.type.is_medium],
        "worded": [t.name for t in plan.targets if _is_worded(t)],
        "options": planner.options.heritage,
        **source.remember,
    }


def _is_worded(target: Planned) -> bool:
    kind = target.type
    if isinstance(kind, Tags):
        return not all(tag.isdecimal() for tag in (*kind.positive, *kind.negative))
    return kind.has_words or kind.is_text


def _check_fields(old: Store, packed: Packed) -> None:
    for name, field in old.schema.fields.items():
        new = packed.schema.fields[name]
        if (new.dtype, new.shape) != (field.dtype, field.shape):
            raise InputError(
                f"The new rows need {new.dtype} for {quote(name)}, but the store has "
                f"{field.dtype}.\nPack everything anew with overwrite=True."
            )


def notes_of(store: Store | None, topic: str) -> Mapping[str, Any]:
    notes: Mapping[str, Any] = store.manifest.notes.get(topic, {}) if store else {}
    return notes


def _packed_from(store: Store | None) -> history.PackedFrom:
    return cast(history.PackedFrom, notes_of(store, "source"))


def _holds(store: Store | None, source: Source, prints: list[str], request: Request) -> bool:
    return history.is_same(_packed_from(store), source, prints) and _is_stored_as(store, request)


def _is_stored_as(store: Store | None, request: Request) -> bool:
    if store is None or request.compression is None or request.append:
        return True
    return request.compression == (store.manifest.compression or "none")


def _sound_store(location: str) -> Store | None:
    with suppress(StoreError):
        return open_store(location) if is_store(folder_at(location)) else None
    return None


def store_of(like: object) -> Store:
    if isinstance(like, str | os.PathLike):
        return open_store(like)
    if not isinstance(like, Dataset):
        raise InputError(f"like takes a Dataset or a store's path, not a {type(like).__name__}.")
    return store_like(like._view)


def _location(request: Request, source: Source, prints: list[str]) -> str:
    if request.path is not None:
        return folder_at(request.path).location
    cache = cache_folder("stores")
    if request.compression:
        prints = [f"{it} {request.compression}" for it in prints]
    if not (stamps := history.stamps_of(source)):
        return str(cache / f"new-{os.urandom(8).hex()}.lf")
    newest, *older = (cache / f"{history.digest(stamps, it)}.lf" for it in prints)
    return str(next(filter(Path.exists, (newest, *older)), newest))


def _named_by_content(location: str) -> str:
    """Rows from memory are packed on every run; the cache should hold them only once."""
    folder = Path(location)
    target = folder.with_name(f"{history.digest((folder / 'manifest.json').read_bytes())}.lf")
    if target.exists() and _sound_store(str(target)) is None:
        shutil.rmtree(target, ignore_errors=True)
    try:
        folder.rename(target)
    except OSError:
        if not target.exists():  # a mounted bucket renames no folder
            return location
        shutil.rmtree(folder)
    return str(target)
