"""A two-tower Keras recommender, from a Spark DataFrame through two epochs with validation.

    pip install "leanfeed[keras,spark,torch]"
    KERAS_BACKEND=torch python examples/two_towers.py

Spark's tasks write the store, and its slots then train on it. On a real cluster, `path` must be
one that every machine sees, such as "s3://bucket/views.lf".
"""

import os
import sys
import tempfile
from functools import partial

from pyspark.sql import SparkSession

import leanfeed as lf


def made_up_views(spark, rows):
    """Users like the films of one of four genres, and their taste moves on in July."""
    views = spark.range(rows, numPartitions=4).selectExpr(
        "pmod(hash(id, 1), 200) AS u",
        "pmod(hash(id, 2), 100) AS f",
        "pmod(hash(id, 3), 365) AS day",
    )
    return views.selectExpr(
        "concat('user ', u) AS user",
        "concat('film ', f) AS film",
        "timestamp_seconds(1735689600 + day * 86400) AS watched",
        "int((u + int(day > 181)) % 4 = f % 4) AS liked",
    )


def build(sizes):
    """`sizes` has the number of codes of each column of `categories`, in their order."""
    import keras
    from keras import layers

    codes = keras.Input([len(sizes)], dtype="int32")
    embedded = {
        name: layers.Embedding(size, 16)(codes[:, column])
        for column, (name, size) in enumerate(sizes.items())
    }
    query = layers.Concatenate()([embedded["user"], embedded["watched"]])
    query = layers.Dense(16)(layers.Dense(64, activation="relu")(query))
    candidate = layers.Dense(16)(embedded["film"])
    model = keras.Model(codes, layers.Dot(axes=1)([query, candidate]))
    model.compile(
        keras.optimizers.Adam(0.02),
        keras.losses.BinaryCrossentropy(from_logits=True),
        weighted_metrics=[keras.metrics.AUC(from_logits=True, name="auc")],
    )
    return model


def train(spark, path, rows=60_000, workers=2):
    views = made_up_views(spark, rows)
    data = lf.pack(views, path, label="liked", types={"user": "category", "film": "category"})
    train, valid = data.split(0.9, 0.1)
    encode = lf.Encoder(categories="codes", times=("bin_codes", 12)).fit(train)
    return lf.fit(
        partial(build, encode.sizes),
        train.map(encode),
        valid=valid.map(encode),  # it ends by itself: there are no step counts to give
        inputs="categories",
        epochs=2,
        batch_size=256,
        workers=workers,
        cluster=spark,
    )


if __name__ == "__main__":
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    local = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    with local.getOrCreate() as spark, tempfile.TemporaryDirectory() as folder:
        for epoch in train(spark, f"{folder}/views.lf").history:
            print("epoch {epoch}: loss {loss:.3f}, validation AUC {val_auc:.3f}".format(**epoch))
