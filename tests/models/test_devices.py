import pytest
import torch

from postprint import InputError, UnavailableError
from postprint.models.devices import choose_device


def test_auto_falls_back_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    assert choose_device() == torch.device("cpu")


def test_an_unknown_device_and_an_absent_one_are_told_apart():
    with pytest.raises(InputError, match="unknown device"):
        choose_device("gpu")
    with pytest.raises(UnavailableError, match='device="cpu"'):
        choose_device("cuda:99")
