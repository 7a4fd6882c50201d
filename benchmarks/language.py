"""Pretraining blocks and a chat fine-tune, beside Hugging Face's usual ways.

    python benchmarks/language.py blocks FILE.jsonl [--copies N]
    python benchmarks/language.py chat FILE.jsonl

FILE has "question" and "answer", as GSM8K does. Tokenizers come from the Hub, and files go in
LEANFEED_BENCH_DIR. Both sides get all cores, and their imports aren't timed.
"""

import argparse
import itertools
import json
import os
import shutil
import time
from pathlib import Path

import datasets
import numpy as np
import torch
import transformers

import leanfeed as lf

FOLDER = Path(os.environ.get("LEANFEED_BENCH_DIR", ".bench")) / "language"
LENGTH = 1024
BATCH = 16


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def blocks(rows, copies):
    random = np.random.default_rng(0)
    texts = [f"{row['question']}\n{row['answer']}" for row in rows]
    file = FOLDER / "corpus.jsonl"
    with file.open("w") as out:
        for _ in range(copies * len(texts) // 8):
            chosen = random.integers(len(texts), size=random.geometric(1 / 8))
            print(json.dumps({"text": "\n\n".join(texts[at] for at in chosen)}), file=out)
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    tokenizer.model_max_length = 10**9

    def grouped(batch):
        encoded = tokenizer(batch["text"], return_attention_mask=False)["input_ids"]
        ids = list(itertools.chain.from_iterable([*it, tokenizer.eos_token_id] for it in encoded))
        return {
            "input_ids": [ids[at : at + LENGTH] for at in range(0, len(ids) - LENGTH + 1, LENGTH)]
        }

    def theirs(processes):
        cache = FOLDER / f"cache-{processes}"
        raw = datasets.load_dataset("json", data_files=str(file), split="train", cache_dir=cache)
        return raw.map(grouped, batched=True, remove_columns="text", num_proc=processes)

    def ours():
        data = lf.pack(file, FOLDER / "corpus.lf", tokenize=tokenizer)
        feed = data.batches(BATCH, shuffle=True, pack_length=LENGTH, too_long="split", add_end=True)
        return data, feed, len(feed)

    settings = [None, len(os.sched_getaffinity(0))]
    their_seconds, prepared = min(
        (timed(lambda n=n: theirs(n)) for n in settings), key=lambda it: it[0]
    )
    our_seconds, (data, feed, _) = timed(ours)
    print(
        f"{file.stat().st_size / 1e6:.0f} MB. "
        f"Preparing: {their_seconds:.1f} s against {our_seconds:.1f} s"
    )

    def epoch(batches):
        return min(timed(lambda: sum(1 for _ in batches))[0] for _ in range(3))

    loaders = (
        torch.utils.data.DataLoader(
            prepared.with_format("torch"), BATCH, shuffle=True, num_workers=n or 0
        )
        for n in settings
    )
    print(f"An epoch: {min(map(epoch, loaders)):.3f} s against {epoch(feed.torch()):.3f} s")
    tokens = sum(len(row["text"]) + 1 for row in data)
    masks = [batch["text_mask"] for batch in feed]
    fed = sum(int(mask.sum()) for mask in masks)
    print(
        f"Of {tokens:,} tokens, lost: {tokens - len(prepared) * LENGTH:,} against {tokens - fed:,}"
    )
    print(f"Padding: {1 - fed / sum(mask.size for mask in masks):.3%}")


def chat(rows):
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    chats = [
        [
            {"role": "user", "content": row["question"]},
            {"role": "assistant", "content": row["answer"]},
        ]
        for row in rows[:32]
    ]

    def usual(messages):
        ids = tokenizer.apply_chat_template(messages)["input_ids"]
        prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)[
            "input_ids"
        ]
        return {"input_ids": ids, "labels": [-100] * len(prompt) + ids[len(prompt) :]}

    def losses(dataset, collator=None):
        torch.manual_seed(0)
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
        config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
        options = {
            "logging_steps": 1,
            "num_train_epochs": 1,
            "learning_rate": 0.01,
            "use_cpu": True,
        }
        settings = transformers.TrainingArguments(
            FOLDER, train_sampling_strategy="sequential", **options
        )
        trainer = transformers.Trainer(
            transformers.LlamaForCausalLM(config), settings, collator, dataset
        )
        trainer.train()
        return np.array([it["loss"] for it in trainer.state.log_history if "loss" in it])

    data = lf.pack([{"messages": it} for it in chats], tokenize=tokenizer, chat="messages")
    theirs = losses(list(map(usual, chats)), transformers.DataCollatorForSeq2Seq(tokenizer))
    ours = losses(data.batches(8, shuffle=False).transformers())
    print(
        f"Losses: {theirs} against {ours}, which differ by at most {abs(theirs - ours).max():.1e}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["blocks", "chat"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--copies", type=int, default=40)
    given = parser.parse_args()
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    datasets.disable_progress_bars()
    rows = list(map(json.loads, given.file.read_text().splitlines()))
    if given.what == "blocks":
        blocks(rows, given.copies)
    else:
        chat(rows)
