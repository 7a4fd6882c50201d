"""Batches on their way to a GPU."""

from collections.abc import Callable, Iterator
from typing import Any

from leanfeed._errors import InputError, printable, quote, require
from leanfeed._schema import Batch

torch = require("torch", "torch")

Device = Any
"""A `torch.device`, or what one is made from, such as "cuda:1"."""


def device_for(asked: Device) -> Device:
    """The device that was asked for, if it exists; or else the GPU that there is, or the CPU."""
    if asked is None:
        if torch.cuda.is_available():
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        device = torch.empty(0, device=asked).device
    except (AssertionError, RuntimeError, TypeError, ImportError) as error:
        reason = printable(str(error).partition("\n")[0])
        raise InputError(
            f"device={quote(asked)} can't be used here ({reason}).\n"
            'Pass device="cpu", or leave it out.'
        ) from None
    return device


def on_device(batch: Batch, device: Device, pinned: bool = False) -> Batch:
    """Tensors are copied there. From `pinned` memory, the copies go on after this returns."""

    def moved(tensor: Any) -> Any:
        if device.type == "mps" and tensor.dtype == torch.float64:  # which it doesn't have
            tensor = tensor.float()
        if pinned and tensor.layout == torch.strided:
            return tensor.pin_memory().to(device, non_blocking=True)
        return tensor.to(device)

    return {name: moved(it) if torch.is_tensor(it) else it for name, it in batch.items()}


def conveyed(batches: Iterator[Batch], device: Device) -> Iterator[Batch]:
    """Each batch's copy starts before the batch before it is handed out, on a stream of its own."""
    copy = _copier(device)
    coming = None
    try:
        for batch in batches:
            ready, coming = coming, copy(batch)
            if ready:
                yield ready()
    except Exception:
        if coming:  # an error comes where its batch would have
            yield coming()
        raise
    if coming:
        yield coming()


def _copier(device: Device) -> Callable[[Batch], Callable[[], Batch]]:
    """It starts a copy, and gives a function that hands the result to the caller's stream."""
    if device.type != "cuda":
        return lambda batch: on_device(batch, device).copy
    stream = torch.cuda.Stream(device)

    def copy(batch: Batch) -> Callable[[], Batch]:
        with torch.cuda.stream(stream):
            moved = on_device(batch, device, pinned=True)
        done = stream.record_event()

        def handed_over() -> Batch:
            current = torch.cuda.current_stream(device)
            current.wait_event(done)
            for tensor in filter(torch.is_tensor, moved.values()):
                parts = [tensor]
                if tensor.layout != torch.strided:
                    parts = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
                for part in parts:
                    part.record_stream(current)  # or its memory could be reused too soon
            return moved

        return handed_over

    return copy
