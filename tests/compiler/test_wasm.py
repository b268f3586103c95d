"""The WebAssembly target against native code. The page's own machine runs it, in Node."""

import json
import shutil
import subprocess

import pytest
import torch
from folders import ROOT
from test_compiler import (
    DIFFERENTIABLE,
    EDGES,
    FORWARD_ONLY,
    INTEGERS,
    compiled,
    grid,
    program_of,
    random_pair,
    samples_for,
    with_gradient,
)

from population_trainer.compiler import ops, wasm

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="node is not on PATH")
RUNNER = """
const variant = JSON.parse(require("fs").readFileSync(0)), { networks, arrays, programs } = variant;
const bytes = (hex) => Uint8Array.fromHex(hex), everyone = [...Array(networks).keys()];
programs.only = bytes(programs.only);
for (const array of Object.values(arrays)) array.content &&= bytes(array.content);
const machine = new Machine(variant, networks);
machine.run("only", 0, everyone);
const blocksOf = (name) => machine.blocks.map((block) => machine.cellsOf(name, block));
const hex = ({ buffer, byteOffset, byteLength }) => new Uint8Array(buffer, byteOffset, byteLength).toHex();
const results = machine.namesUnder("scores/").map((name) => [name, blocksOf(name).map(hex).join("")]);
console.log(JSON.stringify(results));
"""


def in_node(function, *inputs):
    program, arrays = program_of(function, *inputs)
    modules, networks = wasm.modules_of({"only": program}, arrays), len(inputs[0])
    contents = {name: values.numpy().tobytes().hex() for name, values in (arrays | modules.constants).items()}
    variant = modules.layout | {"networks": networks, "programs": {"only": modules.binaries["only"].hex()}}
    for name, array in variant["arrays"].items():
        array["content"] = contents.get(name)
    code = (ROOT / "src/gatelab/analysis/page/machine.js").read_text(encoding="utf-8") + RUNNER
    said = subprocess.run(["node", "-e", code], input=json.dumps(variant), capture_output=True, text=True)
    assert said.returncode == 0, said.stderr[-500:]
    results = []
    for name, text in json.loads(said.stdout):
        cells = torch.frombuffer(bytearray.fromhex(text), dtype=arrays[name].dtype)
        each = cells.view(-1, arrays[name][0].numel(), variant["lanes"]).mT.flatten(0, 1)
        results.append(each[:networks].reshape(arrays[name].shape))
    return results


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=str)
def test_every_elementwise_op_needs_no_library_and_gives_native_results(dtype):
    values = (
        [v for v in EDGES if not 0 < abs(v) < 1e-6 and not 80 < abs(v) < 1e3]
        if dtype.is_floating_point
        else INTEGERS
    )
    inputs = [
        torch.cat([torch.ones(1, 1, dtype=dtype), column[0, :, None]]) for column in grid(values, 2, dtype)
    ]

    def results(*tensors):
        for op in (*ops.ELEMENTWISE, *ops.TESTS):
            function, arity = samples_for(op)
            try:
                function(*(torch.ones(1, dtype=dtype) for _ in range(arity)))
            except (RuntimeError, NotImplementedError):  # PyTorch itself has no such op for this type
                continue
            if "pow" not in str(op) or dtype.is_floating_point:
                yield function(*(*tensors, torch.ones_like(tensors[0]))[:arity])

    def function(*tensors):
        return list(results(*tensors))

    for actual, expected in zip(in_node(function, *inputs), compiled(function, *inputs), strict=True):
        margin = 100 * torch.finfo(actual.dtype).eps if actual.is_floating_point() else 0
        torch.testing.assert_close(actual, expected, rtol=margin, atol=margin, equal_nan=True)


@pytest.mark.parametrize("networks", [1, 5])
def test_every_other_op(networks):
    functions = [*map(with_gradient, DIFFERENTIABLE.values()), *FORWARD_ONLY.values()][networks // 5 :: 2]

    def function(a, b):
        return [result for each in functions for result in each(a, b)]

    inputs = random_pair(networks)
    torch.testing.assert_close(
        in_node(function, *inputs), list(compiled(function, *inputs)), rtol=2e-5, atol=1e-5, equal_nan=True
    )
