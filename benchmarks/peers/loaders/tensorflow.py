import functools

import numpy as np
import tensorflow as tf
from lineup import BATCH_SIZE
from workloads import SIDES, TABLES

from loaders import converted_files, count, row

files = functools.partial(converted_files, "tensorflow")
FILES = 16


def convert(workload, data, folder):
    """A table's row is stored as its raw bytes, which parse faster than an `Example`."""
    folder.mkdir()
    for part, numbers in enumerate(np.array_split(np.arange(count(data)), FILES)):
        with tf.io.TFRecordWriter(str(folder / f"{part:02}.tfrecord")) as writer:
            for record in (_examples if workload == "pairs" else _raw_rows)(data, numbers):
                writer.write(record)


def _raw_rows(data, numbers):
    table = np.column_stack([data["x"][numbers], data["y"][numbers].astype(np.float32)])
    return map(np.ndarray.tobytes, table)


def _examples(data, numbers):
    for number in numbers:
        example = tf.train.Example()
        for side, ids in row(data, number).items():
            example.features.feature[side].int64_list.value.extend(ids.tolist())
        yield example.SerializeToString()


def batches(workload, seed):
    tuned = {"num_parallel_calls": tf.data.AUTOTUNE}
    paths = tf.data.Dataset.list_files(str(files(workload) / "*.tfrecord"), seed=seed)
    records = paths.interleave(tf.data.TFRecordDataset, cycle_length=FILES)
    records = records.shuffle(10_000, seed=seed).batch(BATCH_SIZE[workload])
    parse = _parse_pairs if workload == "pairs" else functools.partial(_parse_table, workload)
    return records.map(tf.autograph.experimental.do_not_convert(parse), **tuned).prefetch(
        tf.data.AUTOTUNE
    )


def _parse_table(workload, records):
    table, columns = tf.io.decode_raw(records, tf.float32), TABLES[workload][1]
    return {"x": table[:, :columns], "y": tf.cast(table[:, columns], tf.int64)}


def _parse_pairs(records):
    padded = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)
    batch = tf.io.parse_example(records, dict.fromkeys(SIDES, padded))
    return batch | {f"{side}_mask": batch[side] != 0 for side in SIDES}
