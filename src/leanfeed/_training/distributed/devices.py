"""A GPU for each rank of a group that leanfeed didn't start, and so shows all of a machine's."""

import os
import sys
from contextlib import suppress

from leanfeed._errors import require
from leanfeed._system.gpus import visible_gpus


def count_gpus() -> int:
    """A PyTorch that is there only for its process group may be a build without CUDA."""
    cuda = require("torch", "torch").cuda
    return int(cuda.device_count()) if cuda.is_available() else len(visible_gpus())


def take_own_gpu(local_rank: int) -> None:
    """Make it the default of each framework, unless the script has chosen one."""
    if (count := count_gpus()) < 2:
        return
    own = local_rank % count
    cuda = sys.modules["torch"].cuda
    if cuda.is_available() and not (cuda.is_initialized() and cuda.current_device()):
        cuda.set_device(own)
    if _is_used("jax"):
        config = require("jax", "keras").config
        if config.read("jax_cuda_visible_devices") == "all":
            config.update("jax_cuda_visible_devices", str(own))
    if _is_used("tensorflow"):
        config = require("tensorflow", "tensorflow").config
        if len(gpus := config.get_visible_devices("GPU")) == count:
            with suppress(RuntimeError):  # it has started on them, and they are fixed
                config.set_visible_devices(gpus[own], "GPU")


def _is_used(framework: str) -> bool:
    return framework in sys.modules or os.environ.get("KERAS_BACKEND") == framework
