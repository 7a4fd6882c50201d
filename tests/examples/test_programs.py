"""The programs for pretraining, chats and photos, run here on small files."""

import re
import runpy
import sys
from pathlib import Path

import language
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = [pytest.mark.framework, pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")]


@pytest.fixture
def last_figure(tmp_path, monkeypatch, capsys):
    pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return float(re.findall(r"[\d.]+", capsys.readouterr().out)[-1])

    return run


def test_pretraining_learns_and_a_second_run_resumes(last_figure):
    language.tokenizer().save_pretrained("tokenizer")
    texts = (" ".join(str((first + n) % 58) for n in range(40)) for first in range(200))
    language.write_lines(Path("corpus.jsonl"), ({"text": it} for it in texts))
    command = "pretrain.py", "corpus.jsonl", "--tokenizer=tokenizer/tokenizer.json", "--length=32"
    loss = last_figure(*command)
    assert loss < 0.7 * np.log(len(language.WORDS))
    assert last_figure(*command) == loss


def test_a_chat_model_is_changed_and_saved(last_figure):
    from transformers import AutoModelForCausalLM

    language.tokenizer().save_pretrained("model")
    language.model().save_pretrained("model")
    chats = ({"messages": language.conversation(number)} for number in range(40))
    language.write_lines(Path("chats.jsonl"), chats)
    assert last_figure("chat.py", "chats.jsonl", "--model=model", "--length=64") > 0
    tuned = AutoModelForCausalLM.from_pretrained("fine-tuned").lm_head.weight
    assert 0 < (tuned - language.model().lm_head.weight).abs().max() < 0.01


def test_photos_are_told_apart(last_figure):
    from PIL import Image

    for number, colour in enumerate(["red", "blue"] * 40):
        Path("photos", colour).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (30 + number % 7, 24), colour).save(f"photos/{colour}/{number}.jpg")
    assert last_figure("photos.py", "photos", "--size=16") == 100
