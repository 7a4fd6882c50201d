"""Running totals of leanfeed's own activities, where the job uses leanfeed."""

from __future__ import annotations

import sys
import time
from collections import Counter, deque
from typing import Any

from . import hooks

_MODULE = "leanfeed._progress.activity"


class Activities:
    """Adds up passes of feeds, including those that begin and end between two reports."""

    def __init__(self) -> None:
        self._begun: deque[Any] = deque(maxlen=10_000)
        self.forget()

    def attach(self) -> None:
        hooks.listen(_MODULE, "Activity", {"__enter__": self._begun.append})

    def forget(self) -> None:
        self._begun.clear()
        self._counted: dict[Any, dict[str, float]] = {}
        self._totals: Counter[str] = Counter()
        self._feed: dict[str, Any] = {}
        self._epoch: object = None
        self._time = time.monotonic()

    def progress(self) -> dict[str, Any]:
        under_way: list[Any] = getattr(sys.modules.get(_MODULE), "activities", list)()
        begun = [self._begun.popleft() for _ in range(len(self._begun))]
        recent = list(dict.fromkeys([*self._counted, *begun, *under_way]))
        counted = {activity: self._count(activity) for activity in recent}
        self._counted = {activity: counted[activity] for activity in under_way}
        feeds = [activity for activity in under_way if activity.kind == "feed"]
        self._note_feeds([activity for activity in recent if activity.kind == "feed"], feeds)
        # `fit` knows training from validation; a feed knows only that it is read.
        speaker = [a for a in under_way if a.kind != "feed"] or feeds
        return {
            "steps": self._totals["steps"],
            "other_ticks": self._totals["other_ticks"],
            "epoch": self._epoch,
            "phase": speaker[-1].phase if speaker else None,
            "in_pass": bool(feeds),
            "feed_is_new": bool(feeds) and feeds[-1].done <= 1,
            "filling": any(activity.kind in ("pack", "scan") for activity in under_way),
            "feed": self._feed or None,
        }

    def _count(self, activity: Any) -> dict[str, float]:
        now = {"steps" if activity.kind == "feed" else "other_ticks": activity.done}
        now.update({wait: activity.facts.get(wait, 0) for wait in ("read_wait", "map_wait")})
        before = self._counted.get(activity, {})
        self._totals.update({key: abs(now[key] - before.get(key, 0)) for key in now})
        return now

    def _note_feeds(self, recent: list[Any], still_open: list[Any]) -> None:
        before = self._time
        self._time = time.monotonic()
        if not recent:
            return
        longest = max(recent, key=lambda feed: feed.total or 0)  # training, and not validation
        if (longest.total or 0) >= self._feed.get("steps", 0) / 2:
            self._epoch = longest.facts.get("epoch")
        self._feed = {
            "steps": max(longest.total or 0, self._feed.get("steps", 0)),
            "open": len(still_open),
            "bytes": sum(feed.facts.get("bytes", 0) for feed in still_open or recent[-1:]),
            "shapes": recent[-1].facts.get("shapes") or self._feed.get("shapes"),
            "seconds": self._feed.get("seconds", 0) + self._time - before,
            "read_wait": self._totals["read_wait"],
            "map_wait": self._totals["map_wait"],
        }
