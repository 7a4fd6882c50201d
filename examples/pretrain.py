"""Pretrain a small GPT-2 on JSON Lines of text. Run it again to resume, or under torchrun.

python examples/pretrain.py corpus.jsonl --tokenizer openai-community/gpt2
"""

import argparse
import os

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import leanfeed as lf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help='a file, folder or pattern of rows with a "text"')
parser.add_argument("--tokenizer", default="openai-community/gpt2")
parser.add_argument("--length", type=int, default=256)
parser.add_argument("--output", default="pretrained")
given = parser.parse_args()

corpus = lf.pack(given.corpus, columns="text", tokenize={"text": given.tokenizer})
blocks = {"pack_length": given.length, "too_long": "split", "add_end": True, "world_size": 1}
train, valid = corpus.split(0.95, 0.05)

ids = len(corpus.vocabulary("text"))
config = GPT2Config(vocab_size=ids, n_positions=given.length, n_embd=128, n_layer=2, n_head=4)
settings = TrainingArguments(
    given.output, num_train_epochs=1, learning_rate=1e-3, use_cpu=not torch.cuda.is_available()
)
trainer = Trainer(
    GPT2LMHeadModel(config),
    settings,
    train_dataset=train.batches(8, shuffle=True, **blocks).transformers(),
    eval_dataset=valid.batches(8, shuffle=False, **blocks).transformers(),
)
os.makedirs(given.output, exist_ok=True)
trainer.train(resume_from_checkpoint=get_last_checkpoint(given.output))
print(f"validation loss: {trainer.evaluate()['eval_loss']:.3f}")
