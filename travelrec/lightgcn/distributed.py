"""Collective operations for training under `torchrun`. Without `torchrun`, the world size is 1."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from travelrec.errors import UnavailableError

PEER_TIMEOUT = timedelta(minutes=10)  # For a connected but unresponsive peer. A disconnect is detected immediately.


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Sum `tensor` over all processes, in place, and return it."""
    if get_world_size() > 1:
        try:
            dist.all_reduce(tensor)
        except RuntimeError as error:
            raise UnavailableError(
                f"Another training process stopped, so rank {get_rank()} aborts. No model was saved."
            ) from error
    return tensor


def require_same_data(user_count: int, visit_count: int) -> None:
    """Raise `UnavailableError` unless all processes pass the same `user_count` and `visit_count`."""
    counts_by_rank: list = [(user_count, visit_count)] * get_world_size()
    if get_world_size() > 1:
        dist.all_gather_object(counts_by_rank, (user_count, visit_count))
    if len(set(counts_by_rank)) > 1:
        raise UnavailableError(
            "The processes read different bookings because of a concurrent load: "
            f"(user_count, visit_count) by rank is {counts_by_rank}. Train again."
        )


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    """Join the process group, with the backend for `device`, for the `with` block. Do nothing if WORLD_SIZE is 1."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PEER_TIMEOUT)
    try:
        yield
    finally:
        dist.destroy_process_group()
