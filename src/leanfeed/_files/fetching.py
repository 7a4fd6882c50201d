"""Remote files, fetched into the cache by a few threads in large requests."""

import os
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
from xxhash import xxh3_128_hexdigest

from leanfeed._errors import StoreError, is_out_of_room, printable
from leanfeed._files.cache import LIMIT_VARIABLE, Cache, LocalCopy
from leanfeed._files.folder import File, Offsets, removed_while_read
from leanfeed._files.frames import Download, Frames, inflating
from leanfeed._files.scratch import scratch_path
from leanfeed._files.volume import RemoteEntry
from leanfeed._system.threads import Threads

REQUEST_BYTES = 2 << 20
_THREADS = 20
_PIECE_BYTES = 5 << 18  # the most that is asked for at once: a block of the shuffle, in whole pages
_FIRST_BYTES = 1 << 14

_BLOCK_BYTES = 1 << 20
_LEAST_SHARE = 1 << 19
_WASTE = 0.1  # of the bytes that are wanted
_WIDEST_GAP = 1 << 18
Range = tuple[int, int]

_threads = Threads("leanfeed-fetch", _THREADS, idle_seconds=0)
os.register_at_fork(after_in_child=_threads.forget)


class RangeJoiner:
    """Turns byte ranges into requests.

    A folder's files share one allowance of unwanted bytes. So the wide fields' ranges pay for
    joining up the tiny ones of a label. Where requests `are_cheap`, small ones let all threads
    share the inflating.
    """

    def __init__(self, are_cheap: bool = False) -> None:
        self._most = _LEAST_SHARE if are_cheap else _PIECE_BYTES
        self._allowance = float(_WIDEST_GAP)
        self._is_unused = True

    def requests(
        self,
        starts: Offsets,
        stops: Offsets,
        page: int,
        room: int = _PIECE_BYTES,
        is_ahead: bool = False,
    ) -> list[Range]:
        if not len(starts):
            return []
        begins_a_scan = is_ahead and self._is_unused and len(starts) == 1 and starts[0] == 0
        self._is_unused = False
        self._allowance += _WASTE * float((stops - starts).sum())
        gaps = starts[1:] - stops[:-1]
        narrowest = np.argsort(gaps, kind="stable")[: np.count_nonzero(gaps <= _WIDEST_GAP)]
        bridged = narrowest[np.cumsum(gaps[narrowest]) <= self._allowance]
        self._allowance -= float(gaps[bridged].sum())
        joined = np.delete(starts, bridged + 1).tolist(), np.delete(stops, bridged).tolist()
        most = max(min(self._most, room), page)
        if begins_a_scan:
            return _growing_pieces(int(stops[0]), page, most)
        return [piece for run in zip(*joined, strict=True) for piece in _pieces(*run, page, most)]


def _pieces(start: int, stop: int, page: int, most: int) -> list[Range]:
    """A long range in equal pieces of whole pages, so that none is left small."""
    count = -(-(stop - start) // most)
    step = -(-(stop - start) // (count * page)) * page
    return [(at, min(at + step, stop)) for at in range(start, stop, step)]


def _growing_pieces(stop: int, page: int, most: int) -> list[Range]:
    """A scan's requests share the line, so in equal pieces its first rows would come with all."""
    small = []
    start = 0
    size = -(-_FIRST_BYTES // page) * page
    while start + size < min(stop, most):
        small.append((start, start + size))
        start += size
        size *= 2
    return small + _pieces(start, stop, page, most)


class RemoteFile(File):
    """Without `shared`, or a version to tell it by, no earlier download of it is trusted."""

    def __init__(
        self,
        download: Download,
        found: RemoteEntry,
        joiner: RangeJoiner,
        shared: bool = True,
        framing: Frames | None = None,
    ) -> None:
        self.size = framing.size if framing else found.size
        self._url = found.url
        self._download = inflating(download, found.size, framing) if framing else download
        self._joiner = joiner
        self._cache = Cache()
        version = found.version if shared and found.version else os.urandom(16).hex()
        key = xxh3_128_hexdigest(f"{found.url} {version}".encode(errors="replace"))
        self._copy = self._cache.copy_of(key, self.size, framing.frame if framing else 0)
        self._is_announced = False
        self._coming: dict[Range, Future[None]] = {}
        self._pid = os.getpid()
        weakref.finalize(self, _cancel, self._coming, self._pid)

    def expect(self, starts: Offsets, stops: Offsets) -> None:
        self._is_announced = True
        with self._explaining():
            starts, stops = self._absent(starts, stops)
        fitting = np.cumsum(stops - starts) <= self._cache.limit // 2
        self._fetch(starts[fitting], stops[fitting], urgent=False)

    @contextmanager
    def holding(self, starts: Offsets, stops: Offsets) -> Iterator[int]:
        with self._explaining():
            for attempt in range(3):
                with self._copy.pinned() as descriptor:
                    absent = self._copy.absent(descriptor, starts, stops)
                    if not len(absent[0]):
                        yield descriptor
                        return
                if attempt == 2 or int((stops - starts).sum()) > self._cache.limit // 2:
                    break
                if not self._is_announced:
                    absent = self._widened(*absent)
                _wait(self._fetch(*absent, urgent=True))
            with self._past_the_cache(starts, stops) as descriptor:
                yield descriptor

    def _absent(self, starts: Offsets, stops: Offsets) -> tuple[Offsets, Offsets]:
        with self._copy.pinned() as descriptor:
            return self._copy.absent(descriptor, starts, stops)

    def _widened(self, starts: Offsets, stops: Offsets) -> tuple[Offsets, Offsets]:
        """Whole blocks, on the guess that neighbours will be wanted too; but a header alone."""
        if stops[-1] <= self._copy.page:
            return starts, stops
        wide = self._absent(starts - starts % _BLOCK_BYTES, stops + -stops % _BLOCK_BYTES)
        return wide if (wide[1] - wide[0]).sum() <= self._cache.limit // 4 else (starts, stops)

    def _fetch(self, starts: Offsets, stops: Offsets, urgent: bool) -> list[Future[None]]:
        """Ask for what isn't on its way yet, and return all the requests that bring the ranges."""
        with _threads.lock:
            if self._pid != os.getpid():  # what was on its way goes to the parent
                self._pid = os.getpid()
                self._coming = {}
            for done in [span for span, future in self._coming.items() if future.done()]:
                del self._coming[done]
            spans = np.array(sorted(self._coming), np.int64).reshape(-1, 2)
            ended_before = np.searchsorted(stops, spans[:, 0], "right")
            touched = ended_before < np.searchsorted(starts, spans[:, 1])
            needed = [(a, b) for a, b in spans[touched].tolist()]
            room = self._cache.limit // 4  # a request is kept whole, even beyond a tiny limit
            unasked = _without(starts, stops, spans)
            fresh = self._joiner.requests(*unasked, self._copy.page, room, is_ahead=not urgent)
            for span in fresh:
                job = partial(_fill, self._cache, self._copy, self._download, *span)
                self._coming[span] = _threads.submit(job, urgent)
            return [self._coming[span] for span in needed + fresh]

    @contextmanager
    def _past_the_cache(self, starts: Offsets, stops: Offsets) -> Iterator[int]:
        """The ranges in a file of their own, for when the cache can't keep them long enough."""
        copy = LocalCopy(scratch_path(), self.size, self._copy.page)

        def fill(start: int, stop: int) -> None:
            with copy.pinned() as own:
                copy.fill(own, start, self._download(start, stop), stamp=1)

        try:
            with copy.pinned() as descriptor:
                spans = self._joiner.requests(*copy.absent(descriptor, starts, stops), copy.page)
                _wait([_threads.submit(partial(fill, *span), urgent=True) for span in spans])
                yield descriptor
        finally:
            copy.path.unlink(missing_ok=True)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise removed_while_read(self._url) from error
        except OSError as error:
            if not is_out_of_room(error):
                raise
            raise StoreError(
                f"{printable(self._url)} can't be cached in {self._cache.folder}: "
                f"{error.strerror}.\nFree some space, set {LIMIT_VARIABLE} lower, "
                "or set LEANFEED_CACHE to a folder on another disk."
            ) from error


def _fill(
    cache: Cache, copy: LocalCopy, download: Callable[[int, int], bytes], start: int, stop: int
) -> None:
    # Processes that want the same range take turns, and the later ones find it there.
    with cache.turn(f"{copy.path.stem}.{start}"):
        with copy.pinned() as descriptor:
            starts, stops = copy.absent(descriptor, np.array([start]), np.array([stop]))
        if len(starts):
            first = int(starts[0])
            cache.keep(copy, first, download(first, int(stops[-1])))


def _without(starts: Offsets, stops: Offsets, spans: Offsets) -> tuple[Offsets, Offsets]:
    """What is left of some disjoint ranges outside of `spans`, which may overlap."""
    edges = np.unique(np.concatenate([starts, stops, spans.ravel()]))

    def covered(firsts: Offsets, ends: Offsets) -> Offsets:
        begun = np.searchsorted(np.sort(firsts), edges[:-1], "right")
        return begun - np.searchsorted(np.sort(ends), edges[:-1], "right")

    left = (covered(starts, stops) > 0) & (covered(spans[:, 0], spans[:, 1]) == 0)
    return edges[:-1][left], edges[1:][left]


def _wait(futures: list[Future[None]]) -> None:
    try:
        for future in futures:
            with suppress(CancelledError):
                future.result()
    except BaseException:
        for future in futures:
            future.cancel()
        raise


def _cancel(coming: dict[Range, Future[None]], owner: int) -> None:
    if os.getpid() == owner:
        for future in list(coming.values()):
            future.cancel()
