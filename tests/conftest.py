import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["engines", "storage"]

os.environ.update(
    SPARK_LOCAL_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_OFFLINE="1",
    TF_CPP_MIN_LOG_LEVEL="3",
    # Tests run more processes than there are cores, so idle threads must sleep and not spin.
    OMP_WAIT_POLICY="PASSIVE",
    OPENBLAS_THREAD_TIMEOUT="4",
    JDK_JAVA_OPTIONS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # for short lives
)
os.environ.setdefault("KERAS_BACKEND", "torch")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that takes an engine or a server is marked by that, also through a parameter."""
    servers = {"spark", "dask", "dask_client", "s3_server"}
    for item in items:
        given = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if servers & {*item.fixturenames, *(it for it in given if isinstance(it, str))}:
            item.add_marker("cluster")


@pytest.fixture(scope="module", autouse=True)
def imports_set_aside():
    """Or every full collection walks through all the frameworks that tests have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def own_cache():
    """Keep stores without a path, view indexes and remote blocks out of the user's cache."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEANFEED_CACHE", folder)
        yield Path(folder)


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """The folder of real files, which are not ours to ship, or else generated ones like them."""
    if folder := os.environ.get("LEANFEED_TEST_DATA"):
        return Path(folder)
    pytest.importorskip("pandas")
    import stand_ins

    folder = tmp_path_factory.mktemp("stand-ins")
    stand_ins.write_all(folder)
    return folder
