"""Which devices the Trainer's `accelerator`, `devices` and `strategy` stand for."""

from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.accelerators import CUDAAccelerator

from population_trainer.core.errors import InputError, refuse


def placed(options: dict[str, Any]) -> tuple[dict[str, Any], list[torch.device]]:
    """The options for Lightning's own Trainer, and the GPUs that the networks are divided among, if any."""
    accelerator, devices = options["accelerator"], options["devices"]
    has_strategy = options.get("strategy", "auto") != "auto"
    if accelerator == "auto":  # Lightning's would take Apple's GPU, which has no float64, or too few GPUs
        processes = devices if has_strategy and isinstance(devices, int) else 1
        accelerator = "cuda" if torch.cuda.device_count() >= max(1, processes) else "cpu"
    if accelerator not in ("gpu", "cuda"):
        is_one = accelerator == "cpu" and devices == "auto"
        return options | {"accelerator": accelerator, "devices": 1 if is_one else devices}, []
    if not torch.cuda.is_available():
        raise InputError("trainer=gpu: PyTorch finds no CUDA device on this machine; use trainer=cpu.")
    try:
        numbers = CUDAAccelerator.parse_devices(-1 if devices == "auto" else devices)
    except (MisconfigurationException, TypeError, ValueError):
        numbers = None
    if not numbers:
        fix = f"use a count of at most {torch.cuda.device_count()}, a list such as [0], or auto."
        raise refuse("trainer.devices", devices, fix)
    # Given several GPUs, Lightning would start a process for each and share every batch between them.
    own = numbers if has_strategy else numbers[:1]
    return options | {"accelerator": "cuda", "devices": own}, [torch.device("cuda", k) for k in numbers]
