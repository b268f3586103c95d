"""Loads and launches kernels through cuda-bindings, in PyTorch's own context and on its stream."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from cuda.bindings import driver

from population_trainer.compiler.cuda import kernel, ptx
from population_trainer.compiler.cuda.kernel import Kernel


class DriverError(OSError):
    """The GPU's driver refused a call."""


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(driver, name)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DriverError(f"{name} failed with {status.name}")
    return results[0] if results else None


class Function:
    """A kernel that is loaded on one device."""

    def __init__(self, source: Kernel, device: torch.device) -> None:
        self.source, self.device = source, device
        _call("cuInit", 0)
        self.context = _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", device.index))
        with _within(self.context):
            module = _call("cuModuleLoadData", ptx.ptx_of(source.text).encode() + b"\0")
            self.handle = _call("cuModuleGetFunction", module, kernel.NAME.encode())

    def run(self, blocks: int, arguments: Sequence[int]) -> None:
        """Launches so many thread blocks, and waits for them."""
        stream = driver.CUstream(torch.cuda.current_stream(self.device).cuda_stream)
        sizes = blocks, 1, 1, self.source.threads, 1, 1, self.source.on_chip
        typed = tuple(arguments), (ctypes.c_int64,) * len(arguments)
        with _within(self.context):
            _call("cuLaunchKernel", self.handle, *sizes, stream, typed, 0)
            _call("cuStreamSynchronize", stream)


#: A kernel stays loaded, since the jobs of a sweep often need the same one.
loaded = cache(Function)


@contextmanager
def _within(context: Any) -> Iterator[None]:
    _call("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()  # unchecked, since after a fault it would hide the first error
