"""Real clusters on loopback, started once for the whole session. Each has three slots."""

import os
import sys

import pytest
from support import system_program


@pytest.fixture(scope="session")
def spark(own_cache, tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql")
    system_program("java")
    os.environ["PYSPARK_PYTHON"] = sys.executable
    session = (
        sql.SparkSession.builder.master("local[3]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "3")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .getOrCreate()
    )
    yield session
    session.stop()


@pytest.fixture(scope="session")
def dask_client(own_cache):
    distributed = pytest.importorskip("distributed")
    before = dict(os.environ)
    with (
        # It idles through most tests, and by default wakes a hundred times a second.
        pytest.importorskip("dask").config.set(
            {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}
        ),
        distributed.LocalCluster(
            n_workers=3,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its HTTP routes listen anyway
        ) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        for name in os.environ.keys() - before.keys():  # Dask sets thread counts in this process
            del os.environ[name]
        yield client


@pytest.fixture(params=["local", "spark", "dask"])
def cluster(request):
    """Each value of `cluster=` in turn."""
    fixture = {"spark": "spark", "dask": "dask_client"}.get(request.param)
    return fixture and request.getfixturevalue(fixture)


def frame_on(engine, tables):
    """A DataFrame with one partition for each table, and the options that it needs."""
    if hasattr(engine, "sparkContext"):
        from pyspark.sql.pandas.types import from_arrow_schema

        def rows(numbers):
            for batch in numbers:
                yield from tables[batch[0][0].as_py()].to_batches()

        numbers = engine.range(len(tables), numPartitions=len(tables))
        return numbers.mapInArrow(rows, from_arrow_schema(tables[0].schema)), {}
    import dask.dataframe
    import pyarrow as pa

    frame = dask.dataframe.from_map(pa.Table.to_pandas, tables, meta=tables[0].to_pandas())
    return frame, {"cluster": engine}
