"""Several processes, meta tensors in place of a GPU, and a real GPU where there is one."""

import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import gatelab
from gatelab import checkpoint
from gatelab.cli.api import compose
from gatelab.engine import cuda_vmap, vmap
from gatelab.engine.backends import backend_for
from gatelab.engine.cuda_vmap import CudaVmap
from gatelab.engine.tracing import Trace

CONFIGURATIONS = [
    "model=deep optimizer=adam schedule=cosine data.batch_size=30 trainer.gradient_clip_val=1 stop.loss=0.1",
    "model=cubic model.pinned=true objective=cross_entropy optimizer.momentum=0.5 +optimizer.dampening=0.5",
    "data=parity data.bits=30 data.online=true data.batch_size=8 data.noise=0.1 data.test_size=9",
    "gradients=finite_difference",
]


def test_two_processes_make_the_updates_of_one(process, tmp_path):
    shared = "trainer.max_steps=12", "data.batch_size=33", "replicas=2", "figures=false", "optimizer=adam"
    child = process("train", "trainer=ddp", "trainer.accelerator=cpu", *shared)
    text = child.communicate(timeout=200)[0]
    assert child.returncode == 0, text
    assert text.count("Engine: eager") == text.count("Results:") == 1
    (folder,) = (tmp_path / "outputs").iterdir()
    alone = gatelab.train(*shared, "engine=eager").population
    torch.testing.assert_close(checkpoint.read(folder)[0].weights, alone.weights, rtol=1e-4, atol=1e-5)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")
def test_without_a_gpu_the_error_is_one_line(command):
    assert command("train", "trainer=gpu", status=1).splitlines() == [
        "Error: trainer=gpu: PyTorch finds no CUDA device on this machine; use trainer=cpu."
    ]


def trace_of(overrides):
    job = compose(*overrides.split())
    return Trace(job.population(), job.recipe.build_data(), job.config["trainer"])


class PeakMemory(TorchDispatchMode):
    """Counts the bytes of the meta tensors that are alive, as a GPU's allocator would."""

    def __init__(self):
        super().__init__()
        self.alive, self.peak = weakref.WeakKeyDictionary(), 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            if tensor.is_meta:
                self.alive[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


def test_vmap_shares_the_table_and_frees_what_it_has_used():
    """A table for each network would be 4.7 GB, and the hidden layers of all at once 8.4 GB."""
    trace = trace_of("data=parity data.bits=16 model.width=32 replicas=1000")
    programs = trace.programs(vmap.decomposer)
    with PeakMemory() as memory:
        backend = CudaVmap(programs, trace.arrays, 1, torch.device("meta"))
        backend.run("judge", 0)
        backend.train(0, 1)
    assert backend.size * 2**16 * 32 * 4 < memory.peak < 1e9


@pytest.mark.parametrize("overrides", CONFIGURATIONS)
def test_vmap_for_a_gpu_agrees_with_the_cpu_and_never_reads_from_its_device(overrides, monkeypatch):
    monkeypatch.setattr(cuda_vmap, "LARGEST_BLOCK", 2)
    trace = trace_of(f"{overrides} replicas=3")
    programs = trace.programs(vmap.decomposer)
    # Meta tensors raise on mixed devices, and on any op whose result the host would have to wait for.
    backends = [CudaVmap(programs, trace.arrays, 2, torch.device(name)) for name in ("meta", "cpu")]
    backends.append(vmap.Vmap(programs, trace.arrays, 2))
    for backend in backends:
        backend.train(0, 3)
        for name in programs:
            backend.run(name, 3)
    state = "weights/", "optimizer/", "scores/", "progress/"
    torch.testing.assert_close(backends[1].read(state), backends[2].read(state), rtol=1e-3, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("overrides", [*CONFIGURATIONS, "model.width=[100,70] data=parity data.bits=9"])
def test_on_a_gpu_a_replica_under_vmap_is_the_single_run(overrides):
    weights = []
    for networks in ("replicas=300", "seed=299"):
        backend, _ = backend_for(trace_of(f"{overrides} {networks}"), "vmap", [torch.device("cuda", 0)])
        backend.train(0, 20)
        weights.append({name: values[-1] for name, values in backend.read(("weights/",)).items()})
    torch.testing.assert_close(*weights, rtol=0, atol=0, equal_nan=True)
