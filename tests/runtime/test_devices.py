import pytest
import torch
from samples import python

from ttc_tools import TtcError
from ttc_tools.runtime.devices import pick_device


@pytest.mark.parametrize("driver_works", [False, True])
def test_a_gpu_that_cannot_compute_is_explained_and_not_taken(driver_works, monkeypatch):
    def too_old(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nfor this device")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_works)
    monkeypatch.setattr(torch, "ones", too_old)
    notes, cause = [], "no kernel image" if driver_works else "driver"
    assert pick_device("auto", notes.append) == torch.device("cpu")
    assert cause in notes[0]
    with pytest.raises(TtcError, match=cause):
        pick_device("cuda")


def test_a_callers_precision_is_set_aside_and_put_back():
    script = """
import torch
from ttc_tools.runtime.precision import precision
operations = conv, matmul = torch.backends.cudnn.conv, torch.backends.cuda.matmul
conv.fp32_precision, matmul.fp32_precision, torch.backends.cudnn.rnn.fp32_precision = "tf32", "tf32", "ieee"
with precision(torch.device("cuda")):
    print(*(each.fp32_precision for each in operations))
print(*(each.fp32_precision for each in operations))
"""
    assert python("-c", script).stdout.split() == ["ieee", "ieee", "tf32", "tf32"]
