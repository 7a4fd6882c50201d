"""A feed as a `tf.data.Dataset`."""

from collections.abc import Iterator
from typing import Any

from leanfeed._adapters.roles import Names, Roles
from leanfeed._errors import require, warn
from leanfeed._feeding.feed import Feed
from leanfeed._schema import Array

tf = require("tensorflow", "tensorflow")


def dataset_of(feed: Feed, inputs: Names, label: Names, weight: str | None) -> Any:
    sample = feed._sample()
    roles = Roles.of(sample, inputs, label, weight)

    def element(parts: tuple[Any, ...]) -> Any:
        return parts if len(parts) > 1 else parts[0]

    def one_pass() -> Iterator[Any]:
        return (element(roles(batch)) for batch in feed)

    samples = element(roles(sample)), element(roles(feed._sample(other=True)))
    free_axes = 2 if feed._options.padding.time_major else 1  # the rows' axis is among them

    def spec(one: Array, other: Array) -> Any:
        shape = [a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)]
        shape[:free_axes] = [None] * min(free_axes, one.ndim)
        return tf.TensorSpec(shape, tf.string if one.dtype.kind in "OUS" else one.dtype)

    signature = tf.nest.map_structure(spec, *samples)
    dataset = tf.data.Dataset.from_generator(one_pass, output_signature=signature)
    if feed._length_varies or feed._cursor.place.step:
        warn(
            "This feed's passes differ in length, so the dataset has no cardinality, and Keras "
            "would cut each epoch to the length of the first. For Keras, use feed.keras()."
        )
    else:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(feed)))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # it would hold 32 more batches
    return dataset.with_options(options)
