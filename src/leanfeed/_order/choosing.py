"""The schedule for a feed's options."""

from leanfeed._order.buckets import Bucketed, TokenSchedule
from leanfeed._order.first_grouping import FirstGroupedSchedule
from leanfeed._order.grouping import Grouping, Sequenced
from leanfeed._order.packing import PackedSchedule, SplitSchedule
from leanfeed._order.schedule import EvenSchedule, Rank, Schedule


def grouped_schedule(
    data: Sequenced, grouping: Grouping, version: int, rank: Rank, drop_last: bool
) -> Schedule:
    if version == 1:
        return FirstGroupedSchedule(data, grouping, rank, drop_last)
    if grouping.split:
        return SplitSchedule(data, grouping, rank, drop_last)
    if grouping.pack_length:
        return PackedSchedule(data, grouping, rank)
    if grouping.tokens:
        return TokenSchedule(data, grouping.tokens, grouping.reorder, rank)
    return EvenSchedule(Bucketed(data, grouping.step_rows), rank, drop_last)
