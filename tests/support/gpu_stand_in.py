"""Stands in for `cuda.bindings.driver`, and runs each kernel's own IR on the host, a call for each thread."""

import ctypes
import re
import threading
from types import SimpleNamespace

import torch
from cuda.bindings import driver as real

from population_trainer.compiler import machine
from population_trainer.compiler.cuda import driver, kernel, ptx

OK = real.CUresult.CUDA_SUCCESS
STREAM, CONTEXT, MOST_THREADS, ON_CHIP_BYTES = 77, 55, 1024, 48 * 1024


def for_the_host(text):
    """The thread's place, the chip's memory and the barrier become arguments."""
    extra = "i32 %tid, i32 %ctaid, ptr %on_chip, ptr %barrier"
    text = re.sub(r"ptx_kernel (void @\w+)\((.*)\)", rf"\1(\2, {extra})", text)
    text = re.sub(r"call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", r"add i32 %\1, 0", text)
    text = text.replace(
        "addrspacecast ptr addrspace(3) @on_chip to ptr", "getelementptr i8, ptr %on_chip, i64 0"
    )
    text = re.sub(r"call float @llvm.nvvm.rcp\S*\(float (\S+)\)", r"fdiv float 1.0, \1", text)
    text = re.sub(r"call void @llvm.nvvm.barrier\S*\(.*\)", "call void %barrier()", text)
    return re.sub(r"^(declare .*nvvm|@on_chip).*$", "", text, flags=re.MULTILINE)


class StandIn:
    CUresult, CUstream = real.CUresult, real.CUstream
    flushes = True  # a GPU flushes subnormals in float32 alone, but the host does so in both types or neither

    def __init__(self, monkeypatch):
        self.sources, self.launches, self.local = {}, [], threading.local()
        driver.loaded.cache_clear()
        to_ptx = ptx.ptx_of

        def remembering(text):
            self.sources[to_ptx(text)] = text
            return to_ptx(text)

        monkeypatch.setattr(ptx, "ptx_of", remembering)
        monkeypatch.setattr(driver, "driver", self)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=STREAM))

    def cuInit(self, flags):
        self.is_started = flags == 0
        return (OK,)

    def cuDeviceGet(self, ordinal):
        assert self.is_started
        return OK, real.CUdevice(ordinal)

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, real.CUcontext(CONTEXT + int(device))

    def cuCtxPushCurrent(self, context):
        self.local.context = int(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, real.CUcontext(vars(self.local).pop("context"))

    def cuModuleLoadData(self, image):
        assert image.endswith(b"\0")
        return OK, SimpleNamespace(ptx=image[:-1].decode(), context=self.local.context)

    def cuModuleGetFunction(self, module, name):
        assert f".entry {name.decode()}(" in module.ptx
        module.native = machine.native(for_the_host(self.sources[module.ptx]), name.decode())
        return OK, module

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, on_chip, stream, parameters, extra):
        values, types = parameters
        assert (gy, gz, by, bz, int(stream), extra) == (1, 1, 1, 1, STREAM, 0)
        assert function.context == self.local.context
        assert len(values) == len(types) == len(kernel.ARGUMENTS)
        assert len(re.findall(r"\.param \.[ub]64 .*train_param", function.ptx)) == len(values)
        if not (
            gx > 0 and bx <= MOST_THREADS and on_chip <= ON_CHIP_BYTES and f".maxntid {bx}" in function.ptx
        ):
            return (real.CUresult.CUDA_ERROR_INVALID_VALUE,)
        self.launches.append(SimpleNamespace(blocks=gx, threads=bx, context=function.context))
        rest = ctypes.c_int32, ctypes.c_int32, ctypes.c_int64, ctypes.CFUNCTYPE(None)
        native = ctypes.CFUNCTYPE(None, *types, *rest)(function.native.address)
        for block in range(gx):
            how = "bar.sync" in function.ptx, self.flushes
            _run_block(lambda *own: native(*values, *own), block, bx, on_chip, *how)
        return (OK,)

    def cuStreamSynchronize(self, stream):
        assert int(stream) == STREAM and self.local.context
        return (OK,)


def _run_block(call, block, threads, on_chip, has_barriers, flushes):
    """The threads run one at a time, last first, each up to its next barrier. A missing one then shows."""
    memory = torch.full((on_chip + 64,), 255, dtype=torch.uint8)
    turns = [threading.Semaphore(thread == threads - 1) for thread in range(threads)]

    def run(threads_here):
        torch.set_flush_denormal(flushes)
        for thread in threads_here:

            def barrier(thread=thread):
                turns[thread - 1].release()
                turns[thread].acquire()

            turns[thread].acquire()
            call(thread, block, memory.data_ptr(), ctypes.CFUNCTYPE(None)(barrier))
            turns[thread - 1].release()

    groups = [[thread] for thread in range(threads)] if has_barriers else [reversed(range(threads))]
    workers = [threading.Thread(target=run, args=(group,)) for group in groups]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
