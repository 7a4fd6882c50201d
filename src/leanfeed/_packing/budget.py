"""How a pack's budget is shared out. Its buffers and its least budget come from here alone."""

import sys
from dataclasses import dataclass

from leanfeed._files import REMOTE_BYTES
from leanfeed._sources import IMPORT_BYTES, Source
from leanfeed._system import MB, Room, Size, cores, free_memory, parse_size, too_small

_OWN = 13 * MB  # leanfeed's modules, the sample, and the threads' stacks
_BAR = 6 * MB  # Rich, when it draws the progress bar
_COLUMN = 3000  # for each column's plan, statistics and entry in the manifest
_LEAST_BLOCK = 1 << 16
_BEST_BLOCK = 1 << 21
_COPIES = 6  # of a block's size, in a batch on its way: text, spans, values and their results
_MOST_THREADS = 8
_LEAST_EXTRA = 3 * MB


@dataclass(frozen=True)
class Budget:
    total: int  # 0 where no `memory` was given
    fixed: int  # imports, the list of files, and whatever else doesn't depend on batches
    most_threads: int

    @classmethod
    def of(
        cls,
        memory: Size | None,
        source: Source,
        threads: int | None,
        used: int = 0,
        bar: bool = False,
        remote: bool = False,
    ) -> "Budget":
        """`used` is what is spent already: for the command, its whole process."""
        imports = sum(IMPORT_BYTES[name] for name in {*source.libraries} if name not in sys.modules)
        fixed = used + _OWN + imports + source.held
        if bar:
            fixed += _BAR
        if remote or (source.listing and source.listing.is_remote):
            fixed += REMOTE_BYTES
        total = 0 if memory is None else parse_size(memory)
        return cls(total, fixed, threads or min(cores(), _MOST_THREADS))

    def least(self, columns: int = 0) -> int:
        return self.fixed + columns * _COLUMN + batches_bytes(_LEAST_BLOCK, 1) + _LEAST_EXTRA

    def comfortable(self, columns: int = 0) -> int:
        """The budget beyond which batches and threads don't grow."""
        return self.fixed + columns * _COLUMN + 2 * batches_bytes(_BEST_BLOCK, self.most_threads)

    def share(self, what: str, columns: int = 0, at_most: int = 0) -> tuple[Room, int]:
        """The room for a pass, and its threads. Up to half of what is free goes to batches.

        `columns` are counted as in `Blueprint.width`. A refusal allows for `at_most` of them.
        """
        if not self.total:
            block = _BEST_BLOCK if self.most_threads <= 4 else _BEST_BLOCK // 2
            free = free_memory()
            block = max(_LEAST_BLOCK, min(block, free // 2 // batches_bytes(1, self.most_threads)))
            return Room(block, block // 32, free, free), self.most_threads
        if self.total < self.least(columns):
            raise too_small(what, self.least(max(columns, at_most)), self.total)
        free = self.total - self.fixed - columns * _COLUMN
        threads = self.most_threads
        while threads > 1 and batches_bytes(2 * _LEAST_BLOCK, threads) > free // 2:
            threads -= 1
        block = min(max(free // 2 // batches_bytes(1, threads), _LEAST_BLOCK), _BEST_BLOCK)
        return Room(block, block // 32, free - batches_bytes(block, threads), self.total), threads


def in_flight(threads: int) -> int:
    """How many batches may be between the reader and the disk."""
    return threads + 2


def batches_bytes(block: int, threads: int) -> int:
    return block * (_COPIES * (in_flight(threads) + 1) + 4)  # four are being decompressed
