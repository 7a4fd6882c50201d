"""Pure order arithmetic: which rows make each step, from sizes, a seed and an epoch."""

from leanfeed._kernels.padding import TO_THE_END
from leanfeed._kernels.sorting import in_order
from leanfeed._order.choosing import grouped_schedule
from leanfeed._order.dealing import Dealer, spread
from leanfeed._order.grouping import Grouping, Sequenced, Tabulation, runs
from leanfeed._order.keys import Ints, derive, draw
from leanfeed._order.orders import STRETCHES, VERSION, InRuns, Order, Shuffle, order_for
from leanfeed._order.schedule import EvenSchedule, Likeness, Rank, Schedule, Steps

__all__ = [
    "STRETCHES",
    "TO_THE_END",
    "VERSION",
    "Dealer",
    "EvenSchedule",
    "Grouping",
    "InRuns",
    "Ints",
    "Likeness",
    "Order",
    "Rank",
    "Schedule",
    "Sequenced",
    "Shuffle",
    "Steps",
    "Tabulation",
    "derive",
    "draw",
    "grouped_schedule",
    "in_order",
    "order_for",
    "runs",
    "spread",
]
