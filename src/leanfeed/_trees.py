"""Going through trees without recursion, since a loop can make one thousands of nodes deep."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
Answer = TypeVar("Answer")


def bottom_up(root: Node, below: Callable[[Node], Sequence[Node]]) -> dict[Node, Sequence[Node]]:
    """Each node once, with those below it, which come before it."""
    done: dict[Node, Sequence[Node]] = {}
    waiting = [(root, below(root))]
    while waiting:
        node, lower = waiting[-1]
        if missing := [it for it in lower if it not in done]:
            waiting += [(it, below(it)) for it in reversed(missing)]
        else:
            done.setdefault(node, lower)
            waiting.pop()
    return done


def solve(
    root: Node,
    below: Callable[[Node], Sequence[Node]],
    answer: Callable[[Node, list[Answer]], Answer],
) -> Answer:
    """The root's answer, where each node's comes from the answers of those below it."""
    answers: dict[Node, Answer] = {}
    for node, lower in bottom_up(root, below).items():
        answers[node] = answer(node, [answers[it] for it in lower])
    return answers[root]
