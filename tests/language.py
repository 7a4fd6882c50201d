"""A tiny tokenizer and model of Hugging Face's, built on the spot."""

import json

import pytest

WORDS = ["<pad>", "<end>", "<user>", "<assistant>", "<system>", "?", *map(str, range(58))]
TEMPLATE = (
    "{% for it in messages %}<{{ it.role }}> {{ it.content }} {{ eos_token }} {% endfor %}"
    "{% if add_generation_prompt %}<assistant> {% endif %}"
)


def tokenizer(template=TEMPLATE):
    pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    engine = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, unk_token="?"))
    engine.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    made = PreTrainedTokenizerFast(tokenizer_object=engine, pad_token="<pad>", eos_token="<end>")
    made.chat_template = template
    return made


def model(kind="ForCausalLM", **options):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS), num_attention_heads=2, initializer_range=0.5, **sizes, **options
    )
    return getattr(transformers, f"Llama{kind}")(config)


def conversation(number):
    """Of one or two rounds."""
    said = [
        " ".join(str((number + n * turn) % 58) for n in range(1 + (number + turn) % 5))
        for turn in range(4)
    ]
    roles = ["user", "assistant"] * (1 + number % 2)
    return [{"role": role, "content": text} for role, text in zip(roles, said, strict=False)]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
