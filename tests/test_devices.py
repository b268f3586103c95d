"""Several processes, fake CUDA tensors everywhere, and a real GPU where there is one."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

import gatelab
from gatelab import checkpoint
from gatelab.cli.api import compose
from gatelab.engine import vmap
from gatelab.engine.tracing import Trace

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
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


@pytest.mark.parametrize("overrides", CONFIGURATIONS)
def test_a_chunk_stays_on_the_device_and_never_reads_from_it(overrides):
    """Fake tensors raise on mixed devices, and on any op whose result the host would have to wait for."""
    job = compose(*overrides.split(), "replicas=3")
    trace = Trace(job.population(), job.recipe.build_data(), job.config["trainer"])
    programs, device = trace.programs(vmap.decomposer), torch.device("cuda:0")
    with FakeTensorMode(allow_non_fake_inputs=True):
        backend = vmap.Vmap(programs, trace.arrays, 2, device)
        backend.train(0, 2)
        for name in programs:
            backend.run(name, 2)
        replayed = trace.recorded["update"].to(device)({k: v.to(device) for k, v in trace.example().items()})
    assert {values.device for values in (*backend.blocks[0].values(), *replayed.values())} == {device}


@needs_gpu
@pytest.mark.parametrize("engine", ["eager", "vmap"])
@pytest.mark.parametrize("overrides", CONFIGURATIONS)
def test_a_gpu_agrees_with_the_cpu(engine, overrides):
    shared = *overrides.split(), "replicas=3", "trainer.max_steps=10", f"engine={engine}"
    on_gpu = gatelab.train("trainer=gpu", *shared).population
    torch.testing.assert_close(
        on_gpu.weights, gatelab.train(*shared).population.weights, rtol=1e-3, atol=1e-4
    )


@needs_gpu
def test_a_checkpoint_moves_between_gpu_and_cpu(command):
    command("train", "trainer=gpu", "optimizer=adam", "trainer.max_steps=10", "hydra.run.dir=a")
    command("train", "ckpt_path=a", "trainer=cpu", "trainer.max_steps=20", "hydra.run.dir=b")
    command("train", "ckpt_path=b", "trainer=gpu", "trainer.max_steps=30", "hydra.run.dir=c")
    whole = gatelab.train("optimizer=adam", "trainer.max_steps=30").population
    torch.testing.assert_close(checkpoint.read("c")[0].weights, whole.weights, rtol=1e-3, atol=1e-4)
