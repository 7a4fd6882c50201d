import functools
import sys
import types

from lineup import BATCH_SIZE
from torch.utils.data import DataLoader
from workloads import SIDES

from loaders import converted_files, count, row
from loaders.torch import collate_tensors, shuffled_rows

# Its image datasets aren't used here, and need a torchvision that is built for this very PyTorch.
sys.modules["streaming.vision"] = types.ModuleType("streaming.vision")
import streaming  # noqa: E402

files = functools.partial(converted_files, "mosaic")


def convert(workload, data, folder):
    if workload == "pairs":
        columns = dict.fromkeys(SIDES, "ndarray:int32")
    else:
        columns = {"x": f"ndarray:float32:{data['x'].shape[1]}", "y": "int"}
    with streaming.MDSWriter(out=str(folder), columns=columns) as writer:
        for number in range(count(data)):
            writer.write(row(data, number))


def batches(workload, seed, workers, streamed=False):
    folder, size = str(files(workload)), BATCH_SIZE[workload]
    if not streamed:
        return shuffled_rows(streaming.LocalDataset(folder), workload, seed, workers)
    dataset = streaming.StreamingDataset(
        local=folder, shuffle=True, shuffle_seed=seed, batch_size=size
    )
    return DataLoader(dataset, size, num_workers=workers, collate_fn=collate_tensors)
