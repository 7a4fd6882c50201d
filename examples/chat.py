"""Fine-tune a chat model on its answers alone, with several conversations in each row.

python examples/chat.py chats.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import leanfeed as lf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("chats", help='a file, folder or pattern of rows with "messages"')
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--length", type=int, default=1024)
parser.add_argument("--output", default="fine-tuned")
given = parser.parse_args()

chats = lf.pack(given.chats, tokenize=AutoTokenizer.from_pretrained(given.model), chat="messages")
feed = chats.batches(
    2, shuffle=True, pack_length=given.length, max_length=given.length, world_size=1
)

settings = TrainingArguments(
    given.output, num_train_epochs=1, use_cpu=not torch.cuda.is_available()
)
model = AutoModelForCausalLM.from_pretrained(given.model)
result = Trainer(model, settings, train_dataset=feed.transformers()).train()
model.save_pretrained(given.output)
print(f"training loss: {result.training_loss:.3f}")
