"""Device selection, and the translation of out-of-memory errors."""

import pytest
import torch

from travelrec import Settings, TravelrecError, UnavailableError
from travelrec.lightgcn import devices


@pytest.mark.parametrize(
    ("gpu_count", "usable_gpu_count", "process_count", "expected_device"),
    [(1, 1, 1, "cuda:0"), (1, 0, 1, "cpu"), (1, 1, 2, "cpu"), (2, 1, 2, "cpu")],
)
def test_auto_requires_usable_gpu_per_process(monkeypatch, gpu_count, usable_gpu_count, process_count, expected_device):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(devices, "_is_gpu_usable", lambda index: index < usable_gpu_count)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(process_count))
    assert str(devices.select_device("auto")) == expected_device


def test_train_rejects_missing_device(demo_copy):
    with pytest.raises(TravelrecError, match="no CUDA device 99"):
        demo_copy.train(Settings(device="cuda:99"))


def test_cpu_allocation_failure_raises_memory_error():
    with pytest.raises(MemoryError), devices.translate_out_of_memory():
        torch.empty(2**50)


def test_gpu_allocation_failure_raises_unavailable_error():
    with pytest.raises(UnavailableError, match="--device cpu"), devices.translate_out_of_memory():
        raise torch.OutOfMemoryError
