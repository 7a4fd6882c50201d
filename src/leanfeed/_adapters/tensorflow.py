"""A feed as a `tf.data.Dataset`."""

from collections.abc import Iterator

from leanfeed._adapters.roles import Arguments, Names, Roles
from leanfeed._errors import require, warn
from leanfeed._feeding import Passes
from leanfeed._schema import Array

tf = require("tensorflow", "tensorflow")


def dataset_of(feed: Passes, inputs: Names, label: Names, weight: str | None) -> object:
    sample = feed.sample()
    roles = Roles.of(sample, inputs, label, weight)

    def element(parts: Arguments) -> object:
        return parts if len(parts) > 1 else parts[0]

    def one_pass() -> Iterator[object]:
        return (element(roles(batch)) for batch in feed)

    samples = element(roles(sample)), element(roles(feed.sample(other=True)))
    free_axes = 2 if any(it.time_major for it in feed.options.padding.each) else 1  # with the rows'

    def spec(one: Array, other: Array) -> object:
        shape = [a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)]
        shape[:free_axes] = [None] * min(free_axes, one.ndim)
        return tf.TensorSpec(shape, tf.string if one.dtype.kind in "OUS" else one.dtype)

    signature = tf.nest.map_structure(spec, *samples)
    dataset = tf.data.Dataset.from_generator(one_pass, output_signature=signature)
    if feed.length_varies or feed.cursor.place.step:
        warn(
            "This feed's passes differ in length, so the dataset has no cardinality, and Keras "
            "would cut each epoch to the length of the first. For Keras, use feed.keras()."
        )
    else:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(feed)))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # it would hold 32 more batches
    return dataset.with_options(options)
