"""A feed as Hugging Face's models and their Trainer take it.

The Trainer would make batches of these batches, and share them out again. No argument turns that
off, so two of its methods are wrapped. They act as before on any other dataset.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from leanfeed._adapters.language import ModelInputs, real_rows
from leanfeed._adapters.torch import to_tensors
from leanfeed._errors import InputError, require, warn
from leanfeed._feeding import Passes
from leanfeed._feeding.state import State
from leanfeed._progress import Activity
from leanfeed._schema import Batch

torch = require("torch", "transformers")
transformers = require("transformers", "transformers")

Trainer = Any
_DEFAULT_ROWS = 8  # of `per_device_train_batch_size`


class TransformersFeed(torch.utils.data.IterableDataset):  # type: ignore[name-defined,misc]
    """Dicts of tensors, for `model(**batch)`. It shares the feed's epoch and state."""

    def __init__(self, feed: Passes, inputs: str | Sequence[str] | None, label: str | None) -> None:
        self.feed = feed
        self.arguments = ModelInputs.of(feed.sample(), inputs, label, feed.options.padding)
        _wrap_trainer()

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        _wrap_trainer()

    def __len__(self) -> int:
        return len(self.feed)

    def __iter__(self) -> Iterator[Batch]:
        if torch.utils.data.get_worker_info() is not None:
            raise InputError(
                "Each of the DataLoader's workers would give every batch.\n"
                "Loop over feed.transformers() itself, and pass workers= to batches()."
            )
        return (to_tensors(self.arguments(batch)) for batch in self.feed)

    def set_epoch(self, epoch: int) -> None:
        self.feed.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.feed.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.feed.load_state_dict(state)


class _Loader:
    """One process's batches, in place of the Trainer's own loader."""

    def __init__(self, source: TransformersFeed, trainer: Trainer) -> None:
        self._trainer = trainer
        self._arguments = source.arguments
        self._feed = _ranked(source.feed, trainer)
        if not _only_pads(trainer.data_collator):
            warn(
                "The Trainer's data_collator isn't used, since the feed makes the batches. "
                "Do its work in map_rows or map."
            )

    def _made(self, batch: Batch) -> Batch:
        made = to_tensors(self._arguments(batch))
        if "use_cache" in made:
            made["use_cache"] = False  # DataParallel can't scatter a tensor without rows
        return made


class _TrainingLoader(_Loader):
    """The Trainer takes all epochs to be as long as this, which is as long as the longest.

    A shorter one just ends early. The count of steps taken tells where a resumed run stands.
    """

    def __init__(self, source: TransformersFeed, trainer: Trainer) -> None:
        super().__init__(source, trainer)
        settings = trainer.args
        self._first = self._feed.cursor.place.epoch
        self._epoch = 0
        self._steps = functools.cache(lambda epoch: self._feed.steps_of(self._first + epoch))
        self._longest = self._steps(0)
        epoch = updates = 0
        while self._feed.length_varies and (
            updates < settings.max_steps
            if settings.max_steps > 0
            else epoch < settings.num_train_epochs
        ):
            self._longest = max(self._longest, self._steps(epoch))
            updates += max(self._updates(epoch), 1)
            epoch += 1
        asked = settings.per_device_train_batch_size
        options = self._feed.options
        if asked != _DEFAULT_ROWS and asked * options.share.of != options.batch_size:
            warn(
                f"per_device_train_batch_size={asked} isn't used: the feed decides a step's rows, "
                "which count over all processes."
            )

    def __len__(self) -> int:
        return self._longest

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __iter__(self) -> Iterator[Batch]:
        epoch, step = self._standing()
        if epoch > self._epoch:
            return
        place = self._feed.cursor.start_of(self._first + self._epoch)
        place = place._replace(step=step if epoch == self._epoch else 0)
        activity = Activity("feed", "feeding", self._steps(self._epoch), "batches", place.step)
        yield from map(self._made, self._feed.batches(place, activity))

    def _standing(self) -> tuple[int, int]:
        settings = self._trainer.args
        left = self._trainer.state.global_step
        if settings.ignore_data_skip:
            return self._epoch, 0
        epoch = 0
        while epoch <= self._epoch and left >= self._updates(epoch):
            left -= self._updates(epoch)
            epoch += 1
        return epoch, left * settings.gradient_accumulation_steps

    def _updates(self, epoch: int) -> int:
        steps = self._steps(epoch if self._feed.length_varies else 0)
        return int(-(-steps // self._trainer.args.gradient_accumulation_steps))


class _EvaluationLoader(_Loader):
    """While it is gone through, what the Trainer gathers from all processes has no filler."""

    def __len__(self) -> int:
        return len(self._feed)

    def __iter__(self) -> Iterator[Batch]:
        trainer = self._trainer
        accelerator = trainer.accelerator
        feed = self._feed
        state = accelerator.gradient_state
        before = trainer.gather_function
        self.end_of_dataloader = False
        self.remainder = -1
        state._add_dataloader(self)  # `batch_eval_metrics` asks it for the last batch
        try:
            activity = Activity("feed", "feeding", len(self), "batches")
            for batch in feed.batches(feed.cursor.place._replace(step=0), activity):
                real = accelerator.gather(
                    torch.tensor([real_rows(batch)], device=accelerator.device)
                )
                trainer.gather_function = _StepValues(trainer, real.tolist())
                self.end_of_dataloader = activity.done == len(self)
                yield self._made(batch)
        finally:
            trainer.gather_function = before
            state._remove_dataloader(self)


class _StepValues:
    """Gathers one step's losses, and then its other values, with one entry for each real row."""

    def __init__(self, trainer: Trainer, real: list[int]) -> None:
        self._trainer = trainer
        self._real = real
        self._has_losses = False

    def __call__(self, values: Any) -> Any:
        from accelerate.utils import recursively_apply

        if self._has_losses:
            return recursively_apply(self._rows, values)
        self._has_losses = True
        trainer = self._trainer
        losses = trainer.accelerator.gather(values[:1])
        if trainer.args.average_tokens_across_devices and trainer.model_accepts_loss_kwargs:
            return losses.mean().repeat(sum(self._real))  # each is its share of the step's loss
        return losses.repeat_interleave(torch.tensor(self._real, device=losses.device))

    def _rows(self, tensor: Any) -> Any:
        accelerator = self._trainer.accelerator
        gathered = accelerator.gather(accelerator.pad_across_processes(tensor))
        each = zip(gathered.chunk(len(self._real)), self._real, strict=True)
        return torch.cat([rows[:real] for rows, real in each])


def _ranked(feed: Passes, trainer: Trainer) -> Passes:
    accelerator = trainer.accelerator
    rank, ranks = accelerator.process_index, accelerator.num_processes
    given = feed.options.share
    sharing = trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size()
    if sharing > 1:  # processes that hold parts of one model must get the same rows
        rank //= sharing
        ranks //= sharing
    if given.of > 1 and given != (rank, ranks):
        raise InputError(
            f"The feed is rank {given.number} of {given.of}, but the Trainer is {rank} of {ranks}."
            "\nPass world_size=1 to batches(), and the Trainer's ranks are used."
        )
    return feed.with_options(rank=rank, world_size=ranks, row_numbers=True)


def _only_pads(collator: object) -> bool:
    padders = transformers.DataCollatorWithPadding, transformers.DefaultDataCollator
    return collator is transformers.default_data_collator or isinstance(collator, padders)


@functools.cache
def _wrap_trainer() -> None:
    trainer = transformers.Trainer
    if not (hasattr(trainer, "_get_dataloader") and hasattr(trainer, "get_resumed_dataloader")):
        raise InputError(
            f"The Trainer of transformers {transformers.__version__} can't take a feed.\n"
            'Install one that can with: pip install "leanfeed[transformers]"'
        )
    make: Callable[..., object] = trainer._get_dataloader
    resume: Callable[..., object] = trainer.get_resumed_dataloader

    @functools.wraps(make)
    def made(self: Trainer, dataset: object, *arguments: object, **options: object) -> object:
        if not isinstance(dataset, TransformersFeed):
            return make(self, dataset, *arguments, **options)
        return (_TrainingLoader if options.get("is_training") else _EvaluationLoader)(dataset, self)

    @functools.wraps(resume)
    def resumed(self: Trainer, dataloader: object, num_batches: int) -> object:
        return (
            dataloader if isinstance(dataloader, _Loader) else resume(self, dataloader, num_batches)
        )

    trainer._get_dataloader = made
    trainer.get_resumed_dataloader = resumed
