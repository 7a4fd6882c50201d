"""`Feed`: the public face of a dataset's passes, and the way to each framework."""

from collections.abc import Generator, Mapping
from typing import Any

from leanfeed._adapters.roles import Names
from leanfeed._feeding import FeedPlan, Passes
from leanfeed._schema import Batch
from leanfeed._views.view import View


class Feed:
    """Batches of a dataset, as dicts of NumPy arrays. Made by `Dataset.batches`.

    Each pass is one epoch: `for batch in feed` gives every row once, and the next pass gives them
    in a new order. A look at the first batch alone, as in `next(iter(feed))`, changes nothing.
    """

    __module__ = "leanfeed"

    def __init__(self, passes: Passes, view: View) -> None:
        self._passes = passes
        self._nodes = view.nodes  # for `pack`; in this order, a deep view pickles too

    def __len__(self) -> int:
        """The steps of the epoch under way, or else of the coming one."""
        return len(self._passes)

    def __iter__(self) -> Generator[Batch, None, None]:
        return self._passes.__iter__()

    def __repr__(self) -> str:
        size = f"{len(self._passes.rows):,} rows in {len(self):,} batches"
        return f"<leanfeed.Feed: {size}, epoch {self.epoch}>"

    @property
    def epoch(self) -> int:
        """The epoch under way, or else the coming one."""
        return self._passes.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. If a loaded state stands in it, the pass goes on there."""
        self._passes.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The next batch's place, as a few JSON values. It is the same on every rank."""
        return self._passes.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass finish the saved epoch, with any budget and number of ranks."""
        self._passes.load_state_dict(state)

    def plan(self) -> FeedPlan:
        """The memory that a pass will add (`peak`, `parts`), and how often it reads each byte."""
        return self._passes.plan()

    def torch(self, device: Any = None) -> Any:
        """An `IterableDataset` of dicts of tensors, which shares this feed's epoch and state.

        Loop over it, or give it to `DataLoader(..., batch_size=None)` with any number of workers.
        With a `device`, each batch is copied there from pinned memory while the last step runs.
        """
        from leanfeed._adapters.torch import TorchFeed

        return TorchFeed(self._passes, device)

    def transformers(self, inputs: Names = None, label: str | None = None) -> Any:
        """Batches for a Hugging Face model, to loop over or to give its `Trainer` as a dataset.

        Each has `input_ids`, `labels`, and `attention_mask` or, for packed rows, `position_ids`.
        Labels are -100 at padding, prompts and filler. The Trainer's processes become the ranks.

        Args:
            inputs: The field of ids, if there are several. A list of them, or a pair of chats,
                gives names such as `chosen_input_ids`.
            label: The field for `labels`. By default "labels" or "y", or else the ids themselves.
        """
        from leanfeed._adapters.transformers import TransformersFeed

        return TransformersFeed(self._passes, inputs, label)

    def keras(self, inputs: Names = None, label: Names = "y", weight: str | None = "weight") -> Any:
        """A `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`, on any backend.

        The model gets one array for a name, and a dict for a list of names. `label=None` leaves
        the label out, and so do data without `y`.
        """
        from leanfeed._adapters.keras import KerasFeed

        return KerasFeed(self._passes, inputs, label, weight)

    def tensorflow(
        self, inputs: Names = None, label: Names = "y", weight: str | None = "weight"
    ) -> Any:
        """A finite `tf.data.Dataset` of known cardinality. The arguments are those of `keras`."""
        from leanfeed._adapters.tensorflow import dataset_of

        return dataset_of(self._passes, inputs, label, weight)

    def _sample(self) -> Batch:
        return self._passes.sample()

    @property
    def _used(self) -> bool:
        return not self._passes.warns_of_repeat

    @_used.setter
    def _used(self, used: bool) -> None:
        self._passes.warns_of_repeat = not used
