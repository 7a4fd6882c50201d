"""Train a small translation model on two text files whose lines pair up.

    python examples/translate.py train.en.gz train.de.gz --valid val.en.gz val.de.gz

Kill it at any time. The same command goes on from its latest checkpoint, at the very next batch.
"""

import argparse
import re
import time
from pathlib import Path

import torch
from torch import nn

import leanfeed as lf

LONGEST = 50


def words_of(line):
    return re.findall(r"\w+|[^\w\s]", line.lower())


class Translator(nn.Module):
    """Two recurrent networks, with attention from the second to the first."""

    def __init__(self, sources, targets, width=128):
        super().__init__()
        self.source = nn.Embedding(sources, width)
        self.target = nn.Embedding(targets, width)
        self.encoder = nn.GRU(width, width, batch_first=True, bidirectional=True)
        self.decoder = nn.GRU(width, 2 * width, batch_first=True)
        self.merge = nn.Sequential(nn.Linear(4 * width, width), nn.LayerNorm(width))
        self.scores = nn.Linear(width, targets)

    def encode(self, source):
        return self.encoder(self.source(source))[0]

    def decode(self, memory, mask, previous, state=None):
        queries, state = self.decoder(self.target(previous), state)
        seen = nn.functional.scaled_dot_product_attention(queries, memory, memory, mask[:, None])
        return self.merge(torch.cat([queries, seen], dim=-1)), state

    def loss(self, batch):
        """The sum over a batch's words, and their number."""
        target, real = batch["target"], batch["target_mask"][:, 1:]
        outputs, _ = self.decode(self.encode(batch["source"]), batch["source_mask"], target[:, :-1])
        scores = self.scores(outputs[real])
        return nn.functional.cross_entropy(scores, target[:, 1:][real], reduction="sum"), len(
            scores
        )

    def translate(self, source, words):
        """The likeliest next word, again and again, for one sentence."""
        memory, mask = self.encode(source), torch.ones_like(source, dtype=torch.bool)
        ids, state = [words.start], None
        while ids[-1] != words.end and len(ids) < LONGEST:
            output, state = self.decode(memory, mask, torch.tensor([ids[-1:]]), state)
            scores = self.scores(output[0, 0])
            scores[words.unknown] = -torch.inf
            ids.append(int(scores.argmax()))
        return words.decode(ids)


def datasets(given):
    """Packs on the first run. Later runs find the stores, and go on at once."""
    options = {"tokenize": words_of, "empty_lines": "drop", "memory": "128MB"}
    files = {"source": given.source, "target": given.target}
    data = lf.pack(files, given.folder / "train.lf", vocabulary=given.vocabulary, **options)
    if given.valid is None:
        held_out = min(0.05, 1000 / len(data))
        return data.split(1 - held_out, held_out)
    files = dict(zip(files, given.valid, strict=True))
    return data, lf.pack(files, given.folder / "valid.lf", like=data, **options)


def feed_of(data, tokens, shuffle):
    marks = {"add_start": True, "add_end": True, "max_length": LONGEST}
    return data.batches(tokens=tokens, shuffle=shuffle, memory="64MB", **marks)


@torch.no_grad()
def validation_loss(model, feed):
    losses, counts = zip(*map(model.loss, feed.torch()), strict=True)
    return float(sum(losses)) / sum(counts)


@torch.no_grad()
def show_translations(model, valid):
    source, target = valid.vocabulary("source"), valid.vocabulary("target")
    for batch in valid[:2].batches(1, shuffle=False, add_start=True, add_end=True).torch():
        print(f"    {source.decode(batch['source'][0])}")
        print(f"    -> {model.translate(batch['source'], target)}", flush=True)


def save(path, step, parts):
    """Write beside the checkpoint and rename, so that a kill can't leave half of one."""
    states = {name: part.state_dict() for name, part in parts.items()}
    torch.save({"step": step, **states}, path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)


def resume(path, parts):
    if not path.exists():
        return 0
    saved = torch.load(path)
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    print(f"Resuming after step {saved['step']:,}.", flush=True)
    return saved["step"]


def train(given):
    torch.manual_seed(0)
    given.folder.mkdir(parents=True, exist_ok=True)
    data, valid = datasets(given)
    feed, valid_feed = feed_of(data, given.tokens, True), feed_of(valid, given.tokens, False)
    model = Translator(len(data.vocabulary("source")), len(data.vocabulary("target")))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    parts = {"model": model, "optimizer": optimizer, "feed": feed}
    checkpoint, began = given.folder / "checkpoint.pt", time.monotonic()
    step = resume(checkpoint, parts)

    def report(when):
        save(checkpoint, step, parts)
        loss, seconds = validation_loss(model, valid_feed), time.monotonic() - began
        print(f"{when}, step {step:,}: validation loss {loss:.4f} ({seconds:.0f} s)")
        show_translations(model, valid)

    for epoch in range(feed.epoch, given.epochs):
        for batch in feed.torch():
            loss, count = model.loss(batch)
            optimizer.zero_grad()
            (loss / count).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            step += 1
            if step % given.every == 0:
                report(f"Epoch {epoch + 1}")
    report("Done")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source", help="a text file, a sentence a line")
    parser.add_argument("target", help="its translation")
    parser.add_argument("--valid", nargs=2, help="a second pair; by default, some of the first")
    parser.add_argument("--folder", type=Path, default="translate", help="for stores and weights")
    parser.add_argument("--vocabulary", type=int, default=4000, help="ids for each language")
    parser.add_argument("--tokens", type=int, default=1024, help="cells in a batch's side")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--every", type=int, default=100, help="steps between checkpoints")
    train(parser.parse_args())


if __name__ == "__main__":
    main()
