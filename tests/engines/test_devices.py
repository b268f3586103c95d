"""Several processes, meta tensors in place of a GPU, and a real GPU where there is one."""

import weakref
from unittest.mock import Mock

import building
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import gatelab
from gatelab.api.running import compose
from population_trainer.capture import guards
from population_trainer.core import checkpoint
from population_trainer.core.errors import InputError
from population_trainer.engines.fast import cuda_vmap, vmap
from population_trainer.engines.fast import selection as backends
from population_trainer.engines.fast.cuda_vmap import CudaVmap
from population_trainer.engines.fast.selection import backend_for
from population_trainer.experiment.runs import run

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
    torch.testing.assert_close(checkpoint.read(folder).weights, alone.weights, rtol=1e-4, atol=1e-5)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")
def test_without_a_gpu_the_error_is_one_line(command):
    assert command("train", "trainer=gpu", status=1).splitlines() == [
        "Error: trainer=gpu: PyTorch finds no CUDA device on this machine; use trainer=cpu."
    ]


def trace_of(overrides):
    return building.trace_of(*overrides.split())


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


def pretend(monkeypatch, gpus):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: gpus == 0)


@pytest.mark.parametrize(
    ("gpus", "overrides", "for_lightning", "divided_among"),
    [
        (2, "trainer=gpu trainer.devices=[1]", ("cuda", [1]), [1]),
        (1, "trainer=gpu trainer.devices=auto", ("cuda", [0]), [0]),
        (3, "trainer.accelerator=auto trainer.devices=auto", ("cuda", [0]), [0, 1, 2]),
        (3, "trainer=gpu trainer.devices=2", ("cuda", [0]), [0, 1]),
        (0, "trainer.accelerator=auto trainer.devices=auto", ("cpu", 1), []),
    ],
)
def test_every_way_to_name_devices_stays_fast(monkeypatch, gpus, overrides, for_lightning, divided_among):
    pretend(monkeypatch, gpus)
    fit = fit_of(overrides)
    guards.check_fit(fit)
    assert (fit.options["accelerator"], fit.options["devices"]) == for_lightning
    assert [gpu.index for gpu in fit.gpus] == divided_among


@pytest.mark.parametrize(("gpus", "chosen"), [(0, ("cpu", 2)), (1, ("cpu", 2)), (2, ("cuda", [0, 1]))])
def test_ddp_takes_gpus_only_if_there_are_enough(monkeypatch, gpus, chosen):
    pretend(monkeypatch, gpus)
    options = fit_of("trainer=ddp").options
    assert (options["accelerator"], options["devices"]) == chosen


def test_a_gpu_that_is_not_there_is_refused(monkeypatch):
    pretend(monkeypatch, 1)
    with pytest.raises(InputError, match=r"trainer.devices=\[1\]: use a count of at most 1"):
        fit_of("trainer=gpu trainer.devices=[1]")


def fit_of(overrides):
    return run.dry_run(compose(*overrides.split())).fit


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("can't allocate memory")])
def test_running_out_of_memory_does_not_end_in_eager(monkeypatch, error):
    monkeypatch.setattr(vmap.Vmap, "_for_blocks", Mock(side_effect=error))
    monkeypatch.setattr(backends, "LARGEST_COMPILED", 0)
    with pytest.raises(InputError, match="replicas=7: the device ran out of memory"):
        gatelab.train("replicas=7")


@pytest.mark.parametrize(
    ("device", "option"),
    [
        ("cpu", "fused"),
        *(pytest.param("gpu", name, marks=pytest.mark.gpu) for name in ("fused", "capturable")),
    ],
)
def test_other_implementations_of_an_optimiser_compile_and_resume(command, device, option):
    shared = "optimizer=adam", f"+optimizer.{option}=true", f"trainer={device}", "figures=false"
    assert "Engine: compiled" in command("train", *shared, "trainer.max_steps=5", "hydra.run.dir=a")
    command("train", "ckpt_path=a", "engine=eager", "trainer.max_steps=9", "hydra.run.dir=b")
    whole = gatelab.train("optimizer=adam", "trainer.max_steps=9").population
    torch.testing.assert_close(checkpoint.read("b").weights, whole.weights, rtol=1e-3, atol=1e-4)


EDITS = [
    "module._target_=custom_parts.Penalised",
    "model.dropout=0.3 schedule=one_cycle module._target_=custom_parts.LateSwitch",
    "schedule=plateau schedule.patience=0 schedule.threshold=0.5 callbacks=early_stopping "
    "callbacks.early_stopping.min_delta=0.5 callbacks.early_stopping.patience=5",
]


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["eager", "vmap", "compiled"])
@pytest.mark.parametrize("overrides", [*CONFIGURATIONS, *EDITS])
def test_a_gpu_agrees_with_the_cpu(engine, overrides):
    shared = *overrides.split(), "replicas=3", "trainer.max_steps=10", f"engine={engine}"
    on_gpu, on_cpu = (gatelab.train(f"trainer={name}", *shared).population for name in ("gpu", "cpu"))
    tolerance = {"rtol": 0, "atol": 0} if engine == "compiled" else {"rtol": 1e-3, "atol": 1e-4}
    torch.testing.assert_close(on_gpu.weights, on_cpu.weights, **tolerance)
    torch.testing.assert_close(
        on_gpu.history.curves, on_cpu.history.curves, rtol=1e-3, atol=1e-4, equal_nan=True
    )


@pytest.mark.gpu
def test_a_checkpoint_moves_between_gpu_and_cpu_without_changing_a_bit(command):
    shared = "optimizer=adam", "replicas=5000", "figures=false"
    text = command("train", "trainer=gpu", *shared, "trainer.max_steps=100", "hydra.run.dir=a")
    assert "Engine: compiled on cuda:0" in text
    command("train", "ckpt_path=a", "trainer=cpu", "trainer.max_steps=200", "hydra.run.dir=b")
    command("train", "ckpt_path=b", "trainer=gpu", "trainer.max_steps=3000", "hydra.run.dir=c")
    moved, whole = checkpoint.read("c"), gatelab.train(*shared, "trainer.max_steps=3000").population
    for part in ("weights", "optimizer", "scores", "progress"):
        torch.testing.assert_close(getattr(moved, part), getattr(whole, part), rtol=0, atol=0)
