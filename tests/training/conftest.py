import pytest
from training import zoo


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    return zoo.table(tmp_path_factory.mktemp("train") / "train.lf")


@pytest.fixture(scope="session")
def valid(tmp_path_factory):
    return zoo.table(tmp_path_factory.mktemp("valid") / "valid.lf", rows=101, seed=1)


@pytest.fixture
def here():
    """Make this process a group of one, so that `fit` joins it and starts no worker."""
    distributed = pytest.importorskip("torch.distributed")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    if distributed.is_initialized():
        distributed.destroy_process_group()
