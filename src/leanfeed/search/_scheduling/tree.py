"""The work of a search as a tree that grows as it is walked: folds, shared steps, then fits."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from leanfeed.search._scheduling.shared import Shared


@dataclass(eq=False, slots=True)
class TaskNode:
    """A task, and the nodes that read its output.

    `children` may yield None for "no more yet". Tasks of one `kind` are expected to cost alike.
    `expected` is a guess at the task's peak bytes, and `subject` ties it to an earlier one that
    is a better guide than its kind. A node without a `task` only groups its children.
    """

    task: Any = None
    kind: Hashable = None
    children: Iterator["TaskNode | None"] | None = None
    expected: int = 0
    subject: Hashable = None
    one_at_a_time: bool = False

    parent: "TaskNode | None" = None
    open: list["TaskNode"] = field(default_factory=list)
    output: Shared | None = None
    peak: int = 0
    running: bool = False
    alone: bool = False
    exhausted: bool = False

    @property
    def built(self) -> bool:
        return self.task is None or self.output is not None

    def startable(self) -> Iterator["TaskNode"]:
        """The tasks at or under this node that could start now, in depth-first order."""
        if self.running:
            return
        if self.children is None:
            yield self
            return
        for child in self._children():
            for found in child.startable():
                if found is child and not self.built:
                    yield self
                    return
                yield found
        self.settle()

    def leaves(self) -> Iterator["TaskNode"]:
        """The unfinished leaves at or under this node that are not running."""
        if self.children is None and not self.running:
            yield self
        elif self.children is not None:
            for child in self._children():
                yield from child.leaves()

    def outputs(self) -> Iterator["TaskNode"]:
        """The nodes at or under this one that hold an output."""
        if self.output is not None:
            yield self
        for child in self.open:
            yield from child.outputs()

    def add_sibling(self, sibling: "TaskNode") -> None:
        """Before this node finishes, add one more that reads the same output."""
        assert self.parent is not None
        sibling.parent = self.parent
        self.parent.open.append(sibling)

    def finish(self) -> None:
        """Take this node out of the tree, and with it whatever only it still needed."""
        self.drop_output()
        if self.parent is not None and self in self.parent.open:
            self.parent.open.remove(self)
            self.parent.settle()

    def settle(self) -> None:
        """Drop the output after its last use, and the node after its last child."""
        if self.running:
            return
        if all(child.built for child in self.open) and self._grow() is None and self.exhausted:
            self.drop_output()
            if not self.open:
                self.finish()

    def drop_output(self) -> None:
        """Free the output. If a child turns out to need it, the task is simply run again."""
        if self.output is not None:
            self.output.free()
            self.output = None

    def _children(self) -> Iterator["TaskNode"]:
        seen: set[TaskNode] = set()
        while True:  # children come and go while this generator waits
            fresh = [child for child in self.open if child not in seen]
            if not fresh:
                if (grown := self._grow()) is None:
                    return
                fresh = [grown]
            seen.update(fresh)
            yield from fresh

    def _grow(self) -> "TaskNode | None":
        if self.children is None or self.exhausted:
            return None
        try:
            child = next(self.children)
        except StopIteration:
            self.exhausted = True
            return None
        if child is not None:
            child.parent = self
            self.open.append(child)
        return child
