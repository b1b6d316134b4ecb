"""What `--device` means."""

from typing import TYPE_CHECKING

from postprint.core import extras
from postprint.core.errors import InputError, UnavailableError

if TYPE_CHECKING:
    import torch


def choose_device(name: "str | torch.device" = "auto") -> "torch.device":
    """Return a torch device that works. `auto` is CUDA, or else MPS, or else the CPU."""
    extras.require("torch", "Choosing a device")
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f'device: unknown device "{name}". Use auto, cpu, cuda or mps.') from None
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError):  # each backend fails in its own way
        raise UnavailableError(
            f'device: "{name}" is not available to this torch. Use `device="cpu"`.'
        ) from None
    return device
