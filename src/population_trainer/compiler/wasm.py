"""The CPU's IR as WebAssembly. Each object file is itself a valid module, so no linker is needed."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm
import torch

from population_trainer.capture.graphs import Program
from population_trainer.capture.sharing import count_of
from population_trainer.compiler import tiling
from population_trainer.compiler.blocks import Blocks
from population_trainer.compiler.code import Code
from population_trainer.compiler.cpu import function_text
from population_trainer.compiler.machine import Vectors
from population_trainer.compiler.plan import Plan
from population_trainer.compiler.statements import FAILED
from population_trainer.compiler.vectors import Vec, mangled
from population_trainer.core.tensors import Tensors

TRIPLE = "wasm32-unknown-unknown"
VECTORS = Vectors(lanes=4, registers=16)
EXPORTED = '"wasm-export-name"="program"'
#: WebAssembly has no fused multiply-add. Most of ours only allow fusing, but these formulas rely on it.
FUSED = re.compile(r"@llvm\.fma\.v(\d+)f(32|64)")
SPLITTER = 2.0**27 + 1  # cuts a float64 into halves whose products are exact


@dataclass(frozen=True)
class Modules:
    """Each exports `program(block, shared, scratch, step)`, which runs it for the networks of one block.

    They import their memory, a stack pointer and an empty table. `layout` is plain data for the host:

    | "lanes" | the networks in a block, whose values lie side by side in each cell |
    | "sizes" | the bytes of a block, of the shared memory and of the scratch memory |
    | "arrays" | the place of each array and constant, and of "failed" if a program checks values |
    """

    binaries: dict[str, bytes]
    constants: Tensors
    layout: dict[str, Any]


def modules_of(programs: dict[str, Program], arrays: Tensors) -> Modules:
    """The first program is the one that the blocks are to suit."""
    plan = Plan(programs, arrays)
    first = next(iter(plan.nests.values()))
    blocks = Blocks(plan, arrays, tiling.lanes_for(first, plan.network_bytes, count_of(arrays), VECTORS))
    functions = {name: function_text(nests, blocks, VECTORS, EXPORTED) for name, nests in plan.nests.items()}
    constants = {f"constants/{number}": buffer for number, buffer in enumerate(plan.constants)}
    buffers = plan.buffers | constants | ({"failed": FAILED} if plan.has_checks else {})
    places = {
        name: {
            "isShared": buffer.is_shared,
            "start": blocks.places[buffer].start,
            "cells": buffer.size,
            "shape": list(plan.shapes.get(name, [buffer.size])),
            "type": str(buffer.dtype).removeprefix("torch."),
        }
        for name, buffer in buffers.items()
    }
    scratch = max(needed for _, needed in functions.values())
    sizes = {"block": blocks.block_bytes, "shared": len(blocks.shared), "scratch": scratch}
    return Modules(
        {name: _binary_of(text) for name, (text, _) in functions.items()},
        {name: plan.constants[buffer] for name, buffer in constants.items()},
        {"lanes": blocks.lanes, "sizes": sizes, "arrays": places},
    )


@cache
def _machine() -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = "+simd128,+nontrapping-fptoint"
    return llvm.Target.from_triple(TRIPLE).create_target_machine("generic", features, opt=2, reloc="static")


@lru_cache(maxsize=256)
def _binary_of(text: str) -> bytes:
    machine, kinds = _machine(), sorted(set(FUSED.findall(text)))
    lines = [line for line in text.splitlines() if not (line.startswith("declare") and FUSED.search(line))]
    lines += [_fused(int(lanes), torch.float32 if bits == "32" else torch.float64) for lanes, bits in kinds]
    module = llvm.parse_assembly(FUSED.sub(r"@fused.v\1f\2", "\n".join(lines)))
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    return machine.emit_object(module)


def _fused(lanes: int, dtype: torch.dtype) -> str:
    """A function that keeps the whole product, which nearly always gives the bits of the instruction."""
    code = Code()
    a, b, c = operands = [Vec(code, [f"%{name}"], dtype, lanes) for name in "abc"]
    if dtype == torch.float32:
        result = (a.to(torch.float64) * b + c).to(dtype)
    else:
        product, lost = _exact_product(a, b)
        total = product + c
        of_c = total - product
        lost += (product - (total - of_c)) + (c - of_c)
        result = lost.eq(lost).select(total + lost, total)  # the halves of a huge number overflow
    arguments = ", ".join(f"{operand.type} {operand.cells[0]}" for operand in operands)
    head = f"internal {a.type} @fused.{mangled(dtype, lanes)}({arguments})"
    return code.text(head, f"{a.type} {result.cells[0]}")


def _exact_product(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """The rounded product and what the rounding lost, by Dekker's method."""
    a_high, b_high = (x * SPLITTER - (x * SPLITTER - x) for x in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
