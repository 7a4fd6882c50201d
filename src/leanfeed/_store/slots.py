"""The form in which a fixed field's rows wait in memory: packed, if its parts are."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import numpy as np

from leanfeed._kernels.bits import PLAN_BYTES, Unpacker
from leanfeed._kernels.pool import Lease
from leanfeed._schema import Array, DType, Field
from leanfeed._store.arrays import StoredArray
from leanfeed._store.blocked import BlockedArray
from leanfeed._store.store import Store


class Slots:
    """For a field of some stores. Where parts differ in their plans, a row ends with a tag."""

    def __init__(self, stores: Iterable[Store], name: str, field: Field) -> None:
        self._field = field
        self._by_coding: dict[str, StoredArray] = {}
        for store in stores:
            self._by_coding |= store.codings(name)
        self.tags: Mapping[str, int] = {coding: tag for tag, coding in enumerate(self._by_coding)}
        self.is_packed = any(self.tags)
        self.tag_bytes = ((len(self.tags) - 1).bit_length() + 7) // 8 if self.is_packed else 0
        units = (array.unit for array in self._by_coding.values())
        self.stride = self.tag_bytes + max(units, default=field.item_bytes)
        """The bytes of one row."""

    @property
    def form(self) -> tuple[DType, tuple[int, ...]]:
        """The type and the shape of one row."""
        if self.is_packed:
            return np.dtype(np.uint8), (self.stride,)
        return self._field.dtype, self._field.item_shape

    @property
    def plan_bytes(self) -> int:
        columns = self._field.item_bytes // self._field.dtype.itemsize
        return len(self.tags) * (columns + 8) * PLAN_BYTES if self.is_packed else 0

    @cached_property
    def array(self) -> Callable[[Lease, int], Array]:
        """Gives so many of a block's rows, as the field has them."""
        if not self.is_packed:
            return Lease.array
        plans = [
            it.plan if isinstance(it, BlockedArray) else None for it in self._by_coding.values()
        ]
        return Unpacker(plans, self._field.dtype, self._field.item_shape).leased
