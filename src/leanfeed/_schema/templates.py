"""A tokenizer's chat template, and where the assistant's answers stand in what it writes."""

import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from leanfeed._errors import printable, quote, require

Message = dict[str, Any]
Span = tuple[int, int]

_MODULE = "transformers.utils.chat_template_utils"
_ROLES = ("system", "developer", "user", "assistant", "tool")
_SPEAKERS = {"human": "user", "gpt": "assistant"}  # as ShareGPT has them


class Unfit(Exception):
    """A conversation can't be written out. The argument says why."""


def import_bytes() -> int:
    """That module imports torch, if it is there."""
    if _MODULE in sys.modules:
        return 0
    return 350_000_000 if "torch" not in sys.modules and find_spec("torch") else 80_000_000


def messages_of(value: object) -> list[Message]:
    if not isinstance(value, list) or not value or not all(isinstance(it, dict) for it in value):
        raise Unfit("it is no list of messages")
    messages = []
    for given in value:
        message = {key: it for key, it in given.items() if it is not None}  # Arrow adds those
        if "role" not in message and {"from", "value"} <= message.keys():
            speaker = str(message["from"])
            message = {"role": _SPEAKERS.get(speaker.lower(), speaker), "content": message["value"]}
        if "role" not in message or not message.keys() & {"content", "tool_calls"}:
            raise Unfit(f"a message lacks its role or its content: {quote(given)}")
        messages.append({"content": "", **message, "role": _as_usual(str(message["role"]))})
    return messages


def _as_usual(role: str) -> str:
    plain = role.strip().lower()
    return plain if plain in _ROLES else role


class ChatTemplate:
    """`saved` has the template's `text`, and the `tokens` that it may name, such as `eos_token`."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        self._library = require(_MODULE, "transformers")
        self._text: str = saved["text"]
        self._tokens: Mapping[str, str] = saved["tokens"]
        self._has_marks = "endgeneration" in self._text

    def strange_roles(self, messages: list[Message]) -> set[str]:
        """Those that aren't usual, and that the template doesn't name."""
        unusual = {it["role"] for it in messages if it["role"] not in _ROLES}
        return {it for it in unusual if f"'{it}'" not in self._text and f'"{it}"' not in self._text}

    def render(self, messages: list[Message], prompt: int) -> tuple[str, list[Span]]:
        """The text, and the characters of each answer after the first `prompt` messages."""
        text, marked = self._written(messages, return_assistant_tokens_mask=self._has_marks)
        answers = [n for n, it in enumerate(messages) if it["role"] == "assistant"]
        if self._has_marks:
            return text, marked[sum(number < prompt for number in answers) :]
        spans: list[Span] = []
        for number in answers:
            spans.append(self._answer(messages, number, text, spans[-1][1] if spans else 0))
        return text, [span for span, number in zip(spans, answers, strict=True) if number >= prompt]

    def _answer(self, messages: list[Message], number: int, text: str, earliest: int) -> Span:
        """What the model would write after the prompt for it, up to the next message."""
        before = self._written(messages[:number], add_generation_prompt=True)[0] if number else ""
        after = text if number == len(messages) - 1 else self._written(messages[: number + 1])[0]
        if (
            number
            and text.startswith(before)
            and text.startswith(after)
            and len(before) < len(after)
        ):
            return len(before), len(after)
        # Some templates write a message in another way once a later one follows.
        asked = str(messages[number - 1]["content"]).strip() if number else ""
        if (at := text.find(asked, earliest)) >= 0:
            earliest = at + len(asked)
        content = str(messages[number]["content"]).rpartition("</think>")[2].strip()
        start = text.find(content, earliest)
        if not content or start < 0:
            raise Unfit(f"the template hides where message {number + 1} stands in its text")
        stop = start + len(content)
        end = self._tokens.get("eos_token", "")
        rest = text[stop:].lstrip()
        if end and rest.startswith(end):
            stop = len(text) - len(rest) + len(end)
        return (
            len(before) if after == text and number and text.startswith(before) else start
        ), stop

    def _written(self, messages: list[Message], **options: bool) -> tuple[str, list[Span]]:
        try:
            texts, marks = self._library.render_jinja_template(
                [messages], chat_template=self._text, **options, **self._tokens
            )
        except Exception as error:  # a template may raise anything
            raise Unfit(f"the chat template refuses it ({printable(error)})") from error
        return texts[0], marks[0] if marks else []
