"""A tokenizer's own marks and its chat template."""

import language
import pytest

import leanfeed as lf

pytest.importorskip("transformers")
pytestmark = pytest.mark.framework

MESSAGES = [
    {"role": role, "content": content}
    for role, content in [
        ("system", "9"),
        ("user", "1 2"),
        ("assistant", "3"),
        ("user", "3"),
        ("assistant", "4 5"),
    ]
]
FORGETFUL = language.TEMPLATE.replace(
    "{{ it.content }}", "{% if loop.last and it.role == 'assistant' %}? {% endif %}{{ it.content }}"
)
MARKED = language.TEMPLATE.replace(
    "{{ it.content }} {{ eos_token }}",
    "{% if it.role == 'assistant' %}{% generation %}{{ it.content }}{% endgeneration %}"
    "{% else %}{{ it.content }}{% endif %} {{ eos_token }}",
)


def answers(row, name="messages"):
    return " ".join(language.WORDS[it] for it in row[name][row[f"{name}_answers"]])


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (language.TEMPLATE, "3 <end> 4 5 <end>"),
        (FORGETFUL, "3 <end> ? 4 5 <end>"),
        (MARKED, "3 4 5"),
    ],
    ids=["plain", "rewriting earlier turns", "with its own marks"],
)
def test_the_ids_are_the_templates_and_the_answers_are_marked(template, expected):
    tokenizer = language.tokenizer(template)
    (row,) = lf.pack([{"messages": MESSAGES}], tokenize=tokenizer, chat="messages")
    assert row["messages"].tolist() == tokenizer.apply_chat_template(MESSAGES)["input_ids"]
    assert answers(row) == expected


def test_roles_are_read_in_any_case_and_strange_ones_are_reported():
    typed = [it | {"role": f" {it['role'].title()}"} for it in MESSAGES]
    strange = [*MESSAGES[:-1], {"role": "bot {0}", "content": "4 5"}]
    rows = [{"messages": it} for it in (MESSAGES, typed, strange, strange)]
    with pytest.warns(lf.DataWarning, match=r'2 conversations .* have the role "bot \{0\}"'):
        data = lf.pack(rows, tokenize=language.tokenizer(), chat="messages")
    assert data[1]["messages"].tolist() == data[0]["messages"].tolist()
    assert [answers(row) for row in data[1:3]] == ["3 <end> 4 5 <end>", "3 <end>"]


def test_a_folder_gives_the_marks_and_the_template_and_a_store_keeps_them(tmp_path):
    language.tokenizer().save_pretrained(tmp_path / "model")
    options = {"tokenize": str(tmp_path / "model"), "chat": "messages"}
    file = language.write_lines(tmp_path / "a.jsonl", [{"messages": MESSAGES, "source": "a"}])
    data = lf.pack(file, tmp_path / "s", **options)
    assert (data.vocabulary("messages").end, data.vocabulary("messages").pad) == (1, 0)
    shared = [{"from": "human", "value": "7"}, {"from": "gpt", "value": "8"}]
    more = lf.pack([{"messages": shared, "source": "b"}], tmp_path / "s", append=True)
    assert answers(lf.pack(more[::-1])[0]) == "8 <end>"
    lf.pack(file, tmp_path / "t", **options)
    language.tokenizer(MARKED).save_pretrained(tmp_path / "model")
    with pytest.raises(lf.StoreError, match="other options"):
        lf.pack(file, tmp_path / "t", **options)


@pytest.mark.filterwarnings("error::leanfeed.DataWarning")
@pytest.mark.parametrize("form", ["texts", "messages", "whole"])
def test_preference_pairs_follow_their_prompt(form, tmp_path):
    prompt = [{"role": "user", "content": "1 2"}]
    row = {"prompt": "1 2", "chosen": "3", "rejected": "4 5"}
    if form != "texts":
        before = prompt if form == "whole" else []
        sides = {
            it: [*before, {"role": "assistant", "content": row[it]}]
            for it in ("chosen", "rejected")
        }
        row = {"prompt": prompt, **sides}
    file = language.write_lines(tmp_path / "pairs.jsonl", [row] * 3)
    data = lf.pack(file, tokenize=language.tokenizer(), chat=["chosen", "rejected"])
    batch = next(iter(data.batches(1, shuffle=False).transformers()))
    assert batch["chosen_input_ids"].tolist() == [[2, 7, 8, 1, 3, 9, 1]]
    assert batch["rejected_labels"].tolist() == [[-100] * 5 + [10, 11, 1]]


def test_answers_stay_with_their_tokens_when_rows_are_split_and_packed():
    rows = [{"messages": language.conversation(number)} for number in range(20)]
    data = lf.pack(rows, tokenize=language.tokenizer(), chat="messages")
    feed = data.batches(2, shuffle=False, pack_length=7, too_long="split")
    assert " ".join(filter(None, map(answers, feed))) == " ".join(map(answers, data))


@pytest.mark.parametrize(
    ("options", "second", "message"),
    [
        ({"tokenize": "words"}, MESSAGES, 'holds conversations.*\nPass chat="messages"'),
        ({"tokenize": "words", "chat": "messages"}, MESSAGES, "needs tokenize="),
        ({"template": None}, MESSAGES, "has no chat template"),
        ({}, [{"content": "1"}], 'line 2, column "messages": a message lacks its role'),
        ({}, None, "line 2.*it is empty"),
        ({"template": "{{ raise_exception('no system') }}"}, MESSAGES, "line 1.*no system"),
    ],
)
def test_what_is_no_chat_is_explained(options, second, message, tmp_path):
    rows = [{"messages": it, "source": "a b"} for it in (MESSAGES, second)]
    if "tokenize" not in options:
        options = {"tokenize": language.tokenizer(**options), "chat": "messages"}
    with pytest.raises(lf.InputError, match=message):
        lf.pack(language.write_lines(tmp_path / "chats.jsonl", rows), **options)


def test_a_cut_keeps_the_closing_token():
    from tokenizers.processors import TemplateProcessing

    tokenizer = language.tokenizer()
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        "$A <end>", special_tokens=[("<end>", 1)]
    )
    data = lf.pack({"text": ["1 2 3 4 5 6 7", "1"]}, tokenize={"text": tokenizer})
    with pytest.warns(lf.DataWarning, match=r"1 of 2 rows .* loses 40\.0% of the tokens"):
        (batch,) = data.batches(2, shuffle=False, max_length=4)
    assert batch["text"].tolist() == [[7, 8, 9, 1], [7, 1, 0, 0]]
