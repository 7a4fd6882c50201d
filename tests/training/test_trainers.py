"""Feeds under Hugging Face's Trainer, Lightning and Accelerate."""

import collections
import os
import runpy
import sys
from pathlib import Path

import language
import numpy as np
import pytest
from support import run_python

import leanfeed as lf

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
lightning = pytest.importorskip("lightning")
recipes = pytest.importorskip("training.recipes")

pytestmark = [pytest.mark.framework, pytest.mark.filterwarnings("ignore")]
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("recipe", recipes.RECIPES)
def test_the_manuals_recipe_gives_exact_epochs_and_resumes(recipe, tmp_path):
    recipes.check(recipe, tmp_path)


def test_and_so_they_do_on_two_processes_under_torchrun(tmp_path):
    # Torchrun's store would listen on every interface. It takes over this one, on loopback.
    torchrun = """
        import socket, sys, torch.distributed.run
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        store = torch.distributed.TCPStore("127.0.0.1", port, is_master=True, multi_tenant=True,
            wait_for_workers=False, master_listen_fd=listener.detach())
        address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
        torch.distributed.run.main(["--nproc-per-node=2", *address, *sys.argv[1:]])
    """
    run_python(torchrun, recipes.__file__, tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}, timeout=290)
    assert sorted(it.name for it in tmp_path.glob("rank*")) == [
        "rank 0 of 2 is done",
        "rank 1 of 2 is done",
    ]


def settings(folder, **options):
    quiet = {"disable_tqdm": True, "use_cpu": True, "logging_strategy": "no"}
    return transformers.TrainingArguments(folder, **quiet | options)


@pytest.fixture(scope="module")
def changing():
    """A mixture whose epochs have other rows, and so other numbers of steps."""
    rows = [{"ids": np.full(2 + n * n % 29, n % 60)} for n in range(90)]
    feed = lf.mix([lf.pack(rows)], [1], rows=20).batches(
        1, shuffle=True, pack_length=32, row_numbers=True
    )
    assert len({feed.set_epoch(epoch) or len(feed) for epoch in range(4)}) > 1
    return lambda: lf.mix([lf.pack(rows)], [1], rows=20).batches(1, shuffle=True, pack_length=32)


@pytest.mark.parametrize("accumulate", [1, 3])
def test_the_trainer_takes_whole_epochs_of_unequal_length_and_resumes(
    changing, accumulate, tmp_path
):
    def run(checkpoint=None):
        seen = []
        model = language.model()
        model.register_forward_pre_hook(
            lambda _, __, given: seen.append(given["input_ids"].tolist()), with_kwargs=True
        )
        options = {
            "num_train_epochs": 4,
            "save_steps": 2,
            "gradient_accumulation_steps": accumulate,
        }
        trainer = transformers.Trainer(
            model, settings(tmp_path, **options), train_dataset=changing().transformers()
        )
        trainer.train(checkpoint)
        return seen, model.lm_head.weight, trainer.state.global_step

    feed = changing()
    seen, weights, steps = run()
    assert seen == [batch["ids"].tolist() for _ in range(4) for batch in feed]
    for step in range(2, steps, 2 * (steps // 5)):
        later, resumed, _ = run(str(tmp_path / f"checkpoint-{step}"))
        assert later == seen[-len(later) :] and resumed.equal(weights)


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.seen = collections.defaultdict(list)

    def training_step(self, batch):
        self.seen[self.current_epoch].append(batch["ids"].tolist())
        return self.layer.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("how", ["bare", "loader", "workers", "unequal", "bare and unequal"])
def test_lightning_resumes_at_the_next_batch_from_any_checkpoint(changing, how, tmp_path):
    def new_feed():
        return (
            changing()
            if "unequal" in how
            else lf.pack({"ids": np.arange(12)}).batches(4, shuffle=True)
        )

    def run(checkpoint=None, callbacks=()):
        batches = new_feed().torch()
        if "bare" not in how:
            batches = torch.utils.data.DataLoader(
                batches, batch_size=None, num_workers=2 * (how == "workers")
            )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            max_epochs=3,
            accelerator="cpu",
            callbacks=list(callbacks),
            enable_checkpointing=bool(callbacks),
            **quiet,
        )
        trainer.fit(model := Recorder(), batches, ckpt_path=checkpoint)
        return [(epoch, batch) for epoch, some in model.seen.items() for batch in some]

    saver = lightning.pytorch.callbacks.ModelCheckpoint
    whole = run(
        callbacks=[
            saver(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1),
            saver(tmp_path, "{epoch}", save_top_k=-1),
        ]
    )
    feed = new_feed()
    assert whole == [(epoch, batch["ids"].tolist()) for epoch in range(3) for batch in feed]
    first = sum(epoch == 0 for epoch, _ in whole)
    for name, done in {
        "epoch=0": first,
        **{f"step={n}": n for n in (first - 1, first, first + 1)},
    }.items():
        assert run(tmp_path / f"{name}.ckpt") == whole[done:], name


def test_a_trainer_with_the_users_own_loader_resumes_in_its_epoch(tmp_path):
    class Fed(transformers.Trainer):
        def get_train_dataloader(self):
            return torch.utils.data.DataLoader(self.train_dataset, batch_size=None)

    def run(checkpoint=None):
        seen = []

        class Model(torch.nn.Linear):
            def forward(self, ids):
                seen.append(ids.tolist())
                return {"loss": self.weight.sum()}

        feed = lf.pack({"ids": np.arange(12)}).batches(4, shuffle=True)
        Fed(Model(1, 1), settings(tmp_path, save_steps=4), train_dataset=feed.torch()).train(
            checkpoint
        )
        return seen

    assert run()[4:] == run(str(tmp_path / "checkpoint-4"))


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    rows = [{"messages": language.conversation(number)} for number in range(24)]
    file = language.write_lines(tmp_path_factory.mktemp("chats") / "chats.jsonl", rows)
    return lf.pack(file, tokenize=language.tokenizer(), chat="messages")


@pytest.mark.parametrize("options", [{}, {"pack_length": 64}, {"pad_side": "left"}], ids=str)
def test_a_chat_has_the_loss_of_the_usual_collator(chats, options):
    marked = language.TEMPLATE.replace(
        "{{ it.content }} {{ eos_token }} ",
        "{% if it.role == 'assistant' %}"
        "{% generation %}{{ it.content }} {{ eos_token }}{% endgeneration %} "
        "{% else %}{{ it.content }} {{ eos_token }} {% endif %}",
    )
    tokenizer = language.tokenizer(marked)
    rows = []
    for number in range(24):
        found = tokenizer.apply_chat_template(
            language.conversation(number), return_assistant_tokens_mask=True
        )
        labels = np.where(found["assistant_masks"], found["input_ids"], -100).tolist()
        rows.append({"input_ids": found["input_ids"], "labels": labels})
    model = language.model()
    expected = model(**transformers.DataCollatorForSeq2Seq(tokenizer)(rows)).loss.item()
    (batch,) = chats.batches(24, shuffle=True, **options).transformers()
    assert model(**batch).loss.item() == pytest.approx(expected, abs=1e-5)


def test_filler_has_no_labels_and_classes_are_labels():
    data = lf.pack(
        {"text": ["1 2", "3", "4 5 6"], "y": [1, 0, 1]}, tokenize={"text": language.tokenizer()}
    )
    (batch,) = data.batches(4, shuffle=False, rank=0, world_size=2).transformers()
    assert (batch["labels"].tolist(), batch["attention_mask"].tolist()) == ([1, -100], [[1, 1]] * 2)
    (batch,) = data.select("text").batches(4, shuffle=False, rank=0, world_size=2).transformers()
    assert batch["labels"].tolist() == [[7, 8], [-100, -100]]
    with pytest.raises(lf.InputError, match="a label for each token"):
        data.batches(2, shuffle=False, pack_length=8).transformers()


def test_what_the_trainer_would_ignore_is_said(chats, tmp_path):
    collator = transformers.DataCollatorForLanguageModeling(language.tokenizer(), mlm=False)
    feed = chats.batches(8, shuffle=True).transformers()
    given = settings(tmp_path, per_device_train_batch_size=3)
    trainer = transformers.Trainer(language.model(), given, collator, feed)
    with pytest.warns(lf.DataWarning) as told:
        trainer.get_train_dataloader()
    assert "data_collator" in str(told[0].message) and "batch_size=3" in str(told[1].message)
    trainer.train_dataset = chats.batches(8, shuffle=True, rank=1, world_size=2).transformers()
    with pytest.raises(lf.InputError, match="rank 1 of 2, but the Trainer is 0 of 1"):
        trainer.get_train_dataloader()


def run_example(name, *arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return float(capsys.readouterr().out.split()[-1].rstrip("%"))


def test_the_examples_for_language_learn(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    language.tokenizer().save_pretrained("model")
    language.model().save_pretrained("model")
    texts = [{"text": "1 2 3 4 " * (1 + n % 9)} for n in range(80)]
    language.write_lines(tmp_path / "texts.jsonl", texts)
    language.write_lines(tmp_path / "chats.jsonl", [{"messages": language.conversation(1)}] * 9)
    tools = {"monkeypatch": monkeypatch, "capsys": capsys}
    assert (
        run_example("pretrain.py", "texts.jsonl", "--tokenizer=model", "--length=16", **tools) < 3
    )
    assert 0 < run_example("chat.py", "chats.jsonl", "--model=model", "--length=64", **tools) < 10
    assert os.path.exists("fine-tuned/model.safetensors")


def test_the_example_for_photos_learns(here, tmp_path, monkeypatch, capsys):
    from PIL import Image

    for number in range(40):
        colour = ["red", "blue"][number % 2]
        (tmp_path / colour).mkdir(exist_ok=True)
        Image.new("RGB", (30 + number, 24), colour).save(tmp_path / colour / f"{number}.jpg")
    arguments = tmp_path, "--size=16", "--epochs=25"
    assert run_example("photos.py", *arguments, monkeypatch=monkeypatch, capsys=capsys) == 100
