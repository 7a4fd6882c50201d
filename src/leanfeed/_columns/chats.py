"""Conversations as tokens. An id is stored doubled, plus 1 where it is part of an answer."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from leanfeed._columns.forms import Arrangement, Batching, Counts, Form, Sequences
from leanfeed._columns.packing.conversion import Conversion, pieces_of
from leanfeed._columns.packing.output import AnyOutput
from leanfeed._columns.packing.plans import AnyTarget, Terms
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._columns.tokenizing import Subwords
from leanfeed._columns.tokens import Tokens
from leanfeed._errors import InputError, quote
from leanfeed._schema import Batch, Ragged
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import BadRow, Lists
from leanfeed._schema.templates import ChatTemplate, Message, Unfit, import_bytes, messages_of
from leanfeed._system import Room

PROMPT = "prompt"
"""The column whose messages go before a conversation that starts with an answer."""

_UNANSWERED = RemarkKind(
    "{count} conversations of {column} have no answer of the assistant, so a loss skips them.",
    adds_up=True,
)
_STRANGE_ROLE = (
    "{{}} conversations of {} have the role {}, which the template doesn't name. Only "
    '"assistant" is learned from, so rename it if it stands for one of the usual roles.'
)


@dataclass(frozen=True, kw_only=True)
class Chat(Tokens):
    """A batch has the ids, and `<name>_answers`, which is true for those of the assistant."""

    name = "chat"

    def writer(self, targets: Sequence[AnyTarget], terms: Terms, room: Room) -> AnyOutput:
        assert self.tokenizing is not None
        return _Conversations(targets, terms, room, self.tokenizing)

    def form(self, name: str, options: Batching) -> Form:
        return _Marked(name, self.stored, options, self.dtype, 2 * self.fill(options.padding))

    def stored_from(self, batch: Batch, name: str) -> Ragged:
        answers = batch.get(f"{name}_answers")
        if answers is None or answers.shape != batch[name].shape:
            raise InputError(
                f"A map has lost which tokens of {quote(name)} are answers.\n"
                f'Return "{name}_answers" too, or give the ids another name.'
            )
        stored = self.to_stored(batch[name] << 1 | answers, batch.get(f"{name}_mask"))
        assert isinstance(stored, Ragged)
        return stored

    def contents(self, names: str) -> str:
        return f"conversations, in {super().contents(names)}"


class _Marked(Sequences):
    has_rows = False

    def mark(self, which: str) -> int | None:
        if (mark := super().mark(which)) is None:
            return None
        return 2 * mark + 1 if which == "end" else 2 * mark

    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        batch = super().make(rows, arrangement)
        batch[f"{self.name}_answers"] = (batch[self.name] & 1).astype(np.bool_)
        batch[self.name] >>= 1
        return batch

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        return 2 * super().cost(rows, items, longest)


class _Conversations(Subwords):
    def meet(self, outputs: Sequence[AnyOutput]) -> None:
        super().meet(outputs)
        saved = self.known.options["template"] if self.known else self.profile().template
        if not saved:
            raise InputError(
                f"The tokenizer of {quote(self.name)} has no chat template.\nUse that of a chat "
                "model, as a transformers object or by its name, or set tokenizer.chat_template."
            )
        self.room.take("transformers", "Applying a chat template", import_bytes())
        self._template = ChatTemplate(saved)
        self._unanswered = 0
        if not self.known:
            dtype = np.min_scalar_type(2 * self.field.options["size"] - 1)
            options = {**self.field.options, "template": saved}
            self.field = replace(self.field, dtype=dtype, kind=Chat.name, options=options)

    def convert(self, rows: Conversion) -> Lists:
        texts = []
        spans = []
        prompts = _cells(rows, PROMPT) if self.target.name != PROMPT else None
        cells = _cells(rows, self.target.name)
        self.require_room(rows, cells)
        for row in range(len(cells)):
            try:
                messages, prompt = self._conversation(cells, prompts, row)
                text, answers = self._template.render(messages, prompt)
                for role in self._template.strange_roles(messages):
                    rows.notes[_STRANGE_ROLE.format(quote(self.name), quote(role))] += 1
            except Unfit as error:
                remedy = 'A conversation is a list such as [{"role": "user", "content": "Hi"}].'
                bad = BadRow(rows.batch.place(row), str(error), remedy, self.target.name)
                rows.bad.setdefault(row, bad)
                text, answers = "", []
            texts.append(text)
            spans.append(answers)
        marked: list[np.ndarray] = []
        for piece in pieces_of(cells):
            some = slice(len(marked), len(marked) + len(piece))
            marked += map(_marked, self.engine.encode_with_places(texts[some]), spans[some])
        ragged = Ragged.from_lengths(np.concatenate(marked), map(len, marked))
        return Lists(ragged.values, ragged.offsets)

    def commit(self, values: Lists) -> Ragged:  # type: ignore[override]
        self.count(values.lengths)
        answers = np.concatenate([[0], np.cumsum(values.values & 1)])[values.offsets]
        self._unanswered += int(np.count_nonzero(np.diff(answers) == 0))
        return Ragged(values.values, values.offsets)

    def remarks(self) -> Iterator[Remark]:
        yield Remark(_UNANSWERED, self.name, self._unanswered)

    @staticmethod
    def _conversation(cells: Cells, prompts: Cells | None, row: int) -> tuple[list[Message], int]:
        """The messages, and how many of them are a prompt that came from its own column."""
        own = _messages(cells, row, "assistant")
        if own[0]["role"] != "assistant":
            return own, 0
        if prompts is not None and prompts.lengths[row]:
            prompt = _messages(prompts, row, "user")
            return prompt + own, len(prompt)
        if len(own) == 1:
            raise Unfit(f"it is a single answer, and there is no column {quote(PROMPT)} for it")
        return own, 0


def _cells(rows: Conversion, name: str) -> Cells:
    cells = rows.batch.column(name)
    return cells if isinstance(cells, Cells) else Cells.of([None] * rows.batch.rows)


def _messages(cells: Cells, row: int, role: str) -> list[Message]:
    """A cell holds messages as JSON, or else the text of one in this role."""
    (text,) = cells[row : row + 1].strings()
    if not text:
        raise Unfit("it is empty")
    if cells.holds == "json" or text.lstrip().startswith('[{"'):
        try:
            return messages_of(json.loads(text))
        except ValueError:
            if cells.holds == "json":
                raise Unfit("it is not JSON") from None
    return [{"role": role, "content": text}]


def _marked(
    encoded: tuple[list[int], list[tuple[int, int]]], answers: list[tuple[int, int]]
) -> np.ndarray:
    ids, places = encoded
    marked = np.array(ids, np.int32) * 2
    starts, stops = np.fromiter(chain.from_iterable(places), np.int64).reshape(-1, 2).T
    for start, stop in answers:
        marked[(np.maximum(stops, starts + 1) > start) & (starts < stop)] |= 1
    return marked
