"""An encoder that learns from the label must never have seen the rows that are scored."""

from leanfeed._errors import InputError
from leanfeed._trees import solve
from leanfeed._views.mapping import Bound
from leanfeed._views.positions import Choice
from leanfeed._views.view import View, rebuilt

_SEEN = "This data went through an encoder that learns from the label, and "
_LIE = "so it can't be fitted again on each fold's own rows, and the scores would be too good."


def refitted(view: View, train: Choice) -> View:
    """The same rows, with any such encoder fitted on the `train` positions alone."""
    if not view.traits.saw_labels:
        return view
    encoded, inputs = _encoding_in(view)
    assert encoded[0].learner is not None
    encoder = encoded[0].learner._refitted(inputs.take(train))
    return rebuilt(view, lambda it: Bound(it.parents[0], encoder) if it in encoded else None)


def check_refittable(view: View) -> None:
    if view.traits.saw_labels:
        _encoding_in(view)


def _encoding_in(view: View) -> tuple[list[Bound], View]:
    """The nodes that apply the encoder, and the view's rows as they come to it."""
    if any(node.traits.saw_labels for node in view.nodes if not node.parents):
        raise InputError(f"{_SEEN}was then saved, {_LIE}\nUse the view that it was saved from.")
    encoded = [it for it in view.nodes if isinstance(it, Bound) and it.learner]
    first = encoded[0].preparations()[0]
    is_one = all(first.equals(it.preparations()[0]) for it in encoded)
    inputs = _inputs_of(view, encoded)
    if inputs is None or not is_one:
        raise InputError(
            f"{_SEEN}its rows were encoded in several ways, {_LIE}\nJoin the data first, and "
            "then map it with one encoder."
        )
    return encoded, inputs


def _inputs_of(view: View, encoded: list[Bound]) -> View | None:
    """The view's rows as they come to the encoder, if each comes to it once."""

    def answer(node: View, found: list[View | None]) -> View | None:
        if node in encoded:
            return None if node.parents[0].traits.saw_labels else node.parents[0]
        return node.source("", [it for it in found if it]) if all(found) else None

    return solve(view, lambda node: node.parents, answer)
