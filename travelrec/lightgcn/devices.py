"""Selection of the torch device, and translation of its out-of-memory errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from travelrec.errors import UnavailableError, require


def select_device(name: str) -> torch.device:
    """Return the device for `name`, which is auto, cpu, cuda or cuda:N.

    auto selects CUDA only if every local process has a usable GPU, so that all processes select the same device type.
    """
    if name == "auto":
        process_count = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        has_enough_gpus = process_count <= torch.cuda.device_count() and all(map(_is_gpu_usable, range(process_count)))
        name = "cuda" if has_enough_gpus else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    device_type, _, index = name.partition(":")
    index = index or os.environ.get("LOCAL_RANK", "0")
    require(device_type == "cuda" and index.isdecimal(), f"device must be auto, cpu, cuda or cuda:N, got {name!r}.")
    require(int(index) < torch.cuda.device_count(), f"This machine has no CUDA device {index}. Use --device cpu.")
    require(_is_gpu_usable(int(index)), f"This build of torch cannot run on CUDA device {index}. Use --device cpu.")
    return torch.device("cuda", int(index))


def _is_gpu_usable(index: int) -> bool:
    """Return whether a kernel runs on GPU `index`. `device_count` includes GPUs that the wheel has no kernels for."""
    try:
        return torch.ones(1, device=f"cuda:{index}").add(1).item() == 2
    except RuntimeError:
        return False


@contextmanager
def translate_out_of_memory() -> Iterator[None]:
    """Re-raise torch's allocation failures as `UnavailableError` for a GPU, and as `MemoryError` for the CPU."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UnavailableError(
            "The GPU ran out of memory, and the saved model is unchanged. Use --device cpu, or a smaller --dim."
        ) from error
    except RuntimeError as error:
        if "DefaultCPUAllocator" in str(error):  # torch has no exception type for this failure.
            raise MemoryError from error
        raise
