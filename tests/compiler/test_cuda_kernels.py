"""The CUDA target. The tests of bits run on the host through a stand-in, and on a GPU if there is one."""

import re
import subprocess
from importlib.metadata import files

import building
import pytest
import torch
from folders import ROOT
from test_compiler import (
    DIFFERENTIABLE,
    EDGES,
    FORWARD_ONLY,
    INTEGERS,
    grid,
    program_of,
    random_pair,
    samples_for,
    with_gradient,
)

from population_trainer import compiler
from population_trainer.compiler import maths, ops
from population_trainer.compiler.blocks import Blocks
from population_trainer.compiler.plan import Plan
from population_trainer.core.errors import Unsupported
from population_trainer.engines.fast.divided import Divided
from population_trainer.engines.fast.selection import backend_for

pytest.importorskip("cuda.bindings")
from gpu_stand_in import StandIn

from population_trainer.compiler.cuda import CompiledForCuda, backend, ptx, solo, team

CONF = ROOT / "conf"
SMALL_PRESETS = "perceptron", "narrow", "mlp", "wide", "deep", "quadratic", "cubic"
ESTIMATE = "rcp.approx.ftz.f32"  # which the sigmoid corrects
HOST = torch.device("cpu", 0)  # unlike the plain CPU it has a number, as a GPU does


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "gpu":
        return torch.device("cuda", 0)
    StandIn(monkeypatch)
    monkeypatch.setattr(team, "MOST_THREADS", 64)  # each is a thread of this process
    return HOST


@pytest.fixture(params=["solo", "team"])
def layout(request, monkeypatch):
    monkeypatch.setattr(solo, "suits", lambda *_: request.param == "solo")


def trace_of(overrides):
    return building.trace_of("replicas=3", "data.samples=null", *overrides.split())


def assert_same_bits(on_gpu, on_cpu):
    """Which NaN it is may differ, but not which zero."""
    found, wanted = on_gpu.read(backend.STATE), on_cpu.read(backend.STATE)
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        torch.testing.assert_close(found[name].cpu(), values, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(found[name].cpu().signbit()[values == 0], values.signbit()[values == 0])


def assert_same_results(function, inputs, device):
    program, arrays = program_of(function, *inputs)
    pair = CompiledForCuda({"f": program}, arrays, 1, device), compiler.Compiled({"f": program}, arrays, 1)
    for each in pair:
        each.run("f", 0)
    assert_same_bits(*pair)


def options_of(group):
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


@pytest.fixture(scope="module")
def ptxas():
    return next(file.locate() for file in files("nvidia-cuda-nvcc") if file.name == "ptxas")


@pytest.mark.skipif("sys.platform != 'linux'")
@pytest.mark.parametrize(
    "overrides",
    [
        *(f"model={name}" for name in options_of("model")),
        *(f"optimizer={name} schedule=cosine" for name in options_of("optimizer")),
        *(f"objective={name}" + " data=curve" * (name == "regression") for name in options_of("objective")),
    ],
)
def test_the_shipped_kernels_assemble(overrides, ptxas, tmp_path):
    trace = trace_of(overrides)
    plan = Plan(trace.programs(compiler.decomposer), trace.arrays)
    layout = solo if solo.suits(plan, 100_000) else team
    memory = Blocks(plan, trace.arrays, layout.LANES)
    text = ptx.ptx_of(layout.write([plan.nests["update"]], plan.nests["judge"], memory).text)
    (tmp_path / "k.ptx").write_text(text)
    said = subprocess.run([ptxas, "-v", "-arch=sm_90", "k.ptx"], cwd=tmp_path, capture_output=True, text=True)
    assert said.returncode == 0, said.stderr
    # An instruction without a rounding mode may be approximate, or be fused with the next by the assembler.
    arithmetic = re.findall(r"^\s+((?:fma|add|sub|mul|div|rcp|sqrt)\S*\.f(?:32|64))", text, re.MULTILINE)
    assert {op.partition(".")[2] for op in set(arithmetic) - {ESTIMATE}} <= {"rn.ftz.f32", "rn.f64"}
    if overrides.removeprefix("model=") in SMALL_PRESETS:
        assert layout is solo
        assert "0 bytes stack frame, 0 bytes spill stores" in said.stdout + said.stderr


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.int64, torch.int32, torch.bool], ids=str
)
def test_every_elementwise_op_on_edge_values(dtype, device, monkeypatch):
    monkeypatch.setattr(StandIn, "flushes", dtype != torch.float64)
    if device == HOST:  # where a team for each of the many networks would be as many real threads
        monkeypatch.setattr(solo, "suits", lambda *_: True)
    tiny = torch.finfo(dtype).tiny if dtype.is_floating_point else 0
    values = [*EDGES, tiny, -1.5 * tiny] if tiny else INTEGERS if dtype != torch.bool else [0, 1]
    inputs = [column[0, :, None] for column in grid(values, 2, dtype)]  # a network for each pair
    inputs.append(inputs[0].roll(7, 0))

    def results(*tensors):
        for op in (*ops.ELEMENTWISE, *ops.TESTS):
            function, arity = samples_for(op)
            if "pow" in str(op) and not tiny:
                continue
            try:
                function(*(torch.ones(1, dtype=dtype) for _ in range(arity)))
            except (RuntimeError, NotImplementedError):  # PyTorch itself has no such op for this type
                continue
            yield function(*tensors[:arity])
        yield from (
            tensors[0].to(other) for other in (torch.float32, torch.float64, torch.int64, torch.int32)
        )

    ones = [torch.cat([torch.ones(1, 1, dtype=dtype), column]) for column in inputs]  # the first is traced
    assert_same_results(lambda *tensors: list(results(*tensors)), ones, device)


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize("part", range(3))
def test_every_other_op(part, device):
    functions = [*map(with_gradient, DIFFERENTIABLE.values()), *FORWARD_ONLY.values()][part::3]
    assert_same_results(lambda a, b: [r for f in functions for r in f(a, b)], random_pair(2), device)


@pytest.mark.gpu
def test_the_short_reciprocal_is_correctly_rounded_for_every_mantissa(monkeypatch):
    monkeypatch.setitem(ops.ELEMENTWISE, torch.ops.aten.reciprocal.default, maths._reciprocal)
    mantissas = torch.arange(2**23, dtype=torch.int32).view(-1, 64)
    x = torch.cat(
        [(mantissas + (exponent << 23)).view(torch.float32) for exponent in (127, 190, 252, 253, 254)]
    )
    assert_same_results(torch.reciprocal, [x], torch.device("cuda", 0))


@pytest.mark.gpu
def test_results_at_the_edge_of_being_flushed():
    near_one = 1 + torch.arange(-200, 200) * 2.0**-24
    a, b = torch.cartesian_prod(near_one * 2.0**-60, near_one * 2.0**-66).T.reshape(2, -1, 16)
    assert_same_results(lambda a, b: (a * b, a / (2.0**66 * (b * 2.0**66))), [a, b], torch.device("cuda", 0))


TRAINED = [
    "model=deep data.samples=5 stop.loss=0.69 judge_every=2",
    "optimizer=adam schedule=cosine data.samples=10 data.batch_size=4 trainer.gradient_clip_val=0.1",
    "model=cubic optimizer.momentum=0.5 +optimizer.dampening=0.5 trainer.precision=64-true",
    "data=parity data.bits=4 data.online=true data.batch_size=3 data.noise=0.1 data.val_size=3 judge_every=3",
    "model=cubic objective=mse optimizer.lr=30 judge_every=1",
    "model.dropout=0.2 module._target_=custom_parts.LateSwitch data.samples=null",
]


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize("overrides", TRAINED)
def test_training_gives_the_bits_of_the_cpu(overrides, device):
    replicas, steps = (2, 7) if device == HOST else (333, 3000)
    trace = trace_of(f"{overrides} replicas={replicas}")
    pair = [backend_for(trace, "compiled", devices)[0] for devices in ([device], [torch.device("cpu")])]
    for each in pair:
        each.train(0, 3, trace.variants(0, 3))
        each.train(3, steps, trace.variants(3, steps))
        for program in trace.recorded:
            each.run(program, steps)
    assert isinstance(pair[0], CompiledForCuda)
    assert not any(
        values.cpu().equal(trace.arrays[name]) for name, values in pair[0].read(("weights/",)).items()
    )
    assert_same_bits(*pair)


@pytest.mark.parametrize(
    "overrides",
    ["replicas=131", "model.width=[37,19] data=count_ones data.bits=6 objective=cross_entropy replicas=5"],
)
def test_networks_can_be_divided_among_devices_and_launches(overrides, device, monkeypatch):
    monkeypatch.setattr(backend, "MOST_SCRATCH", 1)
    monkeypatch.setattr(solo, "FEWEST_NETWORKS", 1)
    monkeypatch.setattr(team, "ON_CHIP_BYTES", 5000)
    trace = trace_of(overrides)
    divided, whole = backend_for(trace, "auto", [device, device])[0], backend_for(trace)[0]
    for each in (divided, whole):
        each.train(0, 2)
    assert isinstance(divided, Divided)
    assert_same_bits(divided, whole)
    some = list(range(1, trace.networks, 3))
    torch.testing.assert_close(
        divided.read(("weights/",), some), whole.read(("weights/",), some), check_device=False
    )


def test_each_device_gets_its_own_context(monkeypatch):
    driver = StandIn(monkeypatch)
    monkeypatch.setattr(solo, "FEWEST_NETWORKS", 1)
    divided, _ = backend_for(trace_of("replicas=200"), "auto", [HOST, torch.device("cpu", 1)])
    driver.launches.clear()
    divided.train(0, 50)
    assert len({launch.context for launch in driver.launches}) == len(driver.launches) == 2
    assert [(launch.blocks, launch.threads) for launch in driver.launches] == [(2, 64)] * 2


def test_a_kernel_that_differs_from_the_cpu_is_not_trusted(monkeypatch):
    StandIn(monkeypatch)
    monkeypatch.setattr(solo, "FEWEST_NETWORKS", 1)
    write = solo.write

    def with_a_slip(*arguments, **options):
        kernel = write(*arguments, **options)
        return kernel._replace(text=kernel.text.replace("fsub", "fadd", 1))

    monkeypatch.setattr(solo, "write", with_a_slip)
    chosen, reason = backend_for(trace_of("model=narrow"), "auto", [HOST])
    assert chosen.name == "vmap"
    assert "the GPU's kernel and the CPU's give different values" in reason


@pytest.mark.parametrize("call", ["cuModuleLoadData", "cuLaunchKernel", "cuStreamSynchronize"])
def test_a_failed_call_to_the_driver_steps_down(call, monkeypatch):
    driver, trace = StandIn(monkeypatch), trace_of("model=perceptron")
    monkeypatch.setattr(driver, call, lambda *_: (driver.CUresult.CUDA_ERROR_LAUNCH_FAILED, None))
    chosen, reason = backend_for(trace, "auto", [HOST])
    assert (chosen.name, reason) == (
        "vmap",
        f"the GPU did not run the kernel: {call} failed with CUDA_ERROR_LAUNCH_FAILED",
    )
    with pytest.raises(Unsupported, match=call):
        backend_for(trace, "compiled", [HOST])
