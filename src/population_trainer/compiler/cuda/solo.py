"""The kernel with a thread for each network, whose weights stay in registers from a launch's first step on.

Loops are written out, so that every cell has a fixed address, which lets LLVM give it a register.
"""

import itertools
import math

from population_trainer.compiler import tiling
from population_trainer.compiler.blocks import Blocks
from population_trainer.compiler.code import Code
from population_trainer.compiler.cuda import kernel
from population_trainer.compiler.cuda.kernel import WARP, Kernel
from population_trainer.compiler.emit import TileWriter
from population_trainer.compiler.fusion import Access, Loop
from population_trainer.compiler.memory import Cell, Memory, Place
from population_trainer.compiler.plan import Plan
from population_trainer.compiler.statements import Buffer

#: The networks of a warp lie side by side, cell by cell, so that its threads read neighbours.
LANES = WARP
THREADS = 64
#: Of a program that is written out. Beyond it the registers overflow, and the driver takes long to assemble.
MOST_WORK = 4500
#: With fewer networks most of a large GPU would be idle, and a team for each is quicker.
FEWEST_NETWORKS = 4096


def suits(plan: Plan, networks: int) -> bool:
    return networks >= FEWEST_NETWORKS and all(
        sum(map(tiling.work_of, nests)) <= MOST_WORK for nests in plan.nests.values()
    )


def write(updates: list[list[Loop]], judge: list[Loop] | None, blocks: Blocks) -> Kernel:
    code = Code(is_for_gpu=True)
    update = list(itertools.chain(*updates))
    temporaries = [b for b in _written_by([*update, *(judge or [])]) if b.name is None]
    kept = [buffer for buffer in _written_by(update) if buffer.name]
    private = {buffer: _allocate(code, buffer, k) for k, buffer in enumerate([*temporaries, *kept])}
    first = code.value(f"mul i64 {kernel.index(code, 'ctaid')}, {THREADS}")
    network = code.value(f"add i64 {first}, {kernel.index(code, 'tid')}")
    with code.only_if(code.value(f"icmp ult i64 {network}, %networks")):
        places = _in_own_lane(code, blocks, network)

        def write_program(nests: list[Loop], step: str) -> None:
            for nest in nests:
                writer = TileWriter(nest, Memory(code, places | private, step), unrolled=math.inf)
                with code.scope():
                    for cell in _cells(nest.extents):
                        writer.write([cell])

        _copy(kept, Memory(code, places), Memory(code, private))
        kernel.write_steps(code, write_program, updates, judge)
        _copy(kept, Memory(code, private), Memory(code, places))
    return Kernel(kernel.text_of(code, THREADS, own="noalias"), THREADS, networks=THREADS)


def _written_by(nests: list[Loop]) -> list[Buffer]:
    return list(dict.fromkeys(target.buffer for nest in nests for target in nest.members[-1].targets))


def _allocate(code: Code, buffer: Buffer, number: int) -> Place:
    code.lines.append(f"%private{number} = alloca [{buffer.size * buffer.dtype.itemsize} x i8], align 8")
    return Place(f"private{number}", 0)


def _in_own_lane(code: Code, blocks: Blocks, network: str) -> dict[Buffer, Place]:
    warp, lane = code.value(f"udiv i64 {network}, {LANES}"), code.value(f"urem i64 {network}, {LANES}")
    block = code.value(f"getelementptr inbounds [{blocks.block_bytes} x i8], ptr %blocks, i64 {warp}")

    def own(buffer: Buffer) -> str:
        return code.value(f"getelementptr inbounds [{buffer.dtype.itemsize} x i8], ptr {block}, i64 {lane}")

    return {
        buffer: place if buffer.is_shared else place._replace(memory=own(buffer).removeprefix("%"))
        for buffer, place in blocks.places.items()
    }


def _cells(extents: tuple[int, ...]) -> list[Cell]:
    return list(itertools.product(*([(None, k) for k in range(size)] for size in extents)))


def _copy(buffers: list[Buffer], source: Memory, target: Memory) -> None:
    for buffer in buffers:
        whole, cells = Access(buffer, (1,), 0), _cells((buffer.size,))
        with source.code.scope():
            target.store(whole, cells, source.load(whole, cells))
