import pytest

pytest.importorskip("sklearn")


@pytest.fixture(scope="module")
def one_thread():
    """BLAS and OpenMP threads only slow tiny fits down, and greatly so on a busy machine."""
    with pytest.importorskip("threadpoolctl").threadpool_limits(1):
        yield


@pytest.fixture
def log(tmp_path):
    """A file in which probes note their fits."""
    return str(tmp_path / "log")


@pytest.fixture(scope="session")
def wine(real_data):
    pd = pytest.importorskip("pandas")
    table = pd.read_csv(real_data / "tabular/winequality-red.csv", sep=";")[:600]
    return table.drop(columns="quality"), table["quality"] > 5


@pytest.fixture(scope="session")
def bank(real_data):
    pd = pytest.importorskip("pandas")
    table = pd.read_csv(real_data / "tabular/bank.csv", sep=";")[:1200]
    return table.drop(columns="y"), table["y"]
