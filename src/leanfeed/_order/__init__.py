"""Pure order arithmetic: which rows make each step, from sizes, a seed and an epoch."""

from leanfeed._kernels.sorting import in_order
from leanfeed._order.dealing import Dealer, spread
from leanfeed._order.grouping import GroupedSchedule, Grouping
from leanfeed._order.keys import Ints, derive, draw
from leanfeed._order.orders import VERSION, Order, Shuffle, order_for
from leanfeed._order.schedule import EvenSchedule, Rank, Schedule, Steps

__all__ = [
    "VERSION",
    "Dealer",
    "EvenSchedule",
    "GroupedSchedule",
    "Grouping",
    "Ints",
    "Order",
    "Rank",
    "Schedule",
    "Shuffle",
    "Steps",
    "derive",
    "draw",
    "in_order",
    "order_for",
    "spread",
]
