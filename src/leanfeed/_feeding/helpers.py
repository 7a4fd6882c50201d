"""Threads that join in on the rows of one batch, so that all cores are busy with few batches."""

from collections.abc import Callable

from leanfeed._system.threads import Threads


class Helpers:
    def __init__(self, count: int) -> None:
        self._count = count
        self._threads = Threads("leanfeed-help", count)

    def close(self) -> None:
        self._threads.close(tidy=True)

    def each_row(self, work: Callable[[int], None], rows: int) -> None:
        """Of several errors, the first row's is raised, as it would be on one thread."""
        places = iter(range(rows))
        errors: dict[int, Exception] = {}

        def work_off() -> None:
            while not errors and (place := next(places, None)) is not None:
                try:
                    work(place)
                except Exception as error:
                    errors[place] = error

        shares = [self._threads.submit(work_off) for _ in range(min(self._count, rows - 1))]
        work_off()
        for share in shares:
            if not share.cancel():
                share.result()
        if errors:
            raise errors[min(errors)]
