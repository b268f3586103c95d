"""The kernel with a block of threads for each network. They divide each nest's cells, but never a sum."""

import itertools
import math

from population_trainer.compiler import memory, tiling
from population_trainer.compiler.blocks import Blocks
from population_trainer.compiler.code import Code
from population_trainer.compiler.cuda import kernel, shares
from population_trainer.compiler.cuda.kernel import WARP, Kernel
from population_trainer.compiler.emit import TileWriter
from population_trainer.compiler.fusion import Loop
from population_trainer.compiler.memory import Memory, Place
from population_trainer.compiler.staging import with_staging
from population_trainer.compiler.statements import Buffer

LANES = 1
MOST_THREADS = 256  # more would leave each too few registers
WORK_PER_THREAD = 2500
ON_CHIP_BYTES = 48 * 1024  # what every GPU gives a block
BARRIER = "@llvm.nvvm.barrier0"


def write(updates: list[list[Loop]], judge: list[Loop] | None, blocks: Blocks) -> Kernel:
    wanted = sum(map(tiling.work_of, updates[0])) / WORK_PER_THREAD
    threads = min(MOST_THREADS, 2 ** math.ceil(math.log2(max(WARP, wanted))))
    updates, judge = list(map(with_staging, updates)), judge and with_staging(judge)
    temporaries, sizes = _temporaries([*itertools.chain(*updates), *(judge or [])])

    code = Code(is_for_gpu=True)
    code.declarations["@on_chip = external addrspace(3) global [0 x i8], align 64"] = None
    code.declarations[f"declare void {BARRIER}() convergent"] = None
    network = kernel.index(code, "ctaid")
    code.lines += [
        f"%block = getelementptr inbounds [{blocks.block_bytes} x i8], ptr %blocks, i64 {network}",
        f"%far = getelementptr inbounds [{sizes['far']} x i8], ptr %scratch, i64 {network}",
        "%near = addrspacecast ptr addrspace(3) @on_chip to ptr",
    ]
    kernel.write_steps(code, _Team(code, blocks.places | temporaries, threads).write_program, updates, judge)
    # The pointers are not `noalias`, which would let LLVM move a load across a barrier.
    return Kernel(kernel.text_of(code, threads, own=""), threads, 1, sizes["far"], sizes["near"])


def _temporaries(nests: list[Loop]) -> tuple[dict[Buffer, Place], dict[str, int]]:
    """The smallest lie on the chip, as many as fit, and the others in the device's memory."""
    reused, _ = memory.scratch_places(nests, LANES)
    slots = {place: memory.bytes_of(buffer, LANES) for buffer, place in reused.items()}
    moved, sizes = {}, {"near": 0, "far": 0}
    for slot, size in sorted(slots.items(), key=lambda item: item[1]):
        where = "near" if sizes["near"] + size <= ON_CHIP_BYTES else "far"
        moved[slot] = Place(where, sizes[where])
        sizes[where] += size
    return {buffer: moved[place] for buffer, place in reused.items()}, sizes


class _Team:
    def __init__(self, code: Code, places: dict[Buffer, Place], threads: int) -> None:
        self.code, self.places, self.threads = code, places, threads
        self.member = kernel.index(code, "tid")
        # Since the last barrier:
        self.read: set[Place | None] = set()
        self.written: set[Place | None] = set()
        self.busy = 0  # how many threads were given work

    def write_program(self, nests: list[Loop], step: str) -> None:
        for nest in nests:
            reads = {self.places.get(read.buffer) for m in nest.all_members() for read in m.reads}
            writes = {self.places[target.buffer] for target in nest.members[-1].targets}
            if reads & self.written or writes & (self.read | self.written):
                self._wait_for_all()
            self.read |= reads
            self.written |= writes
            writer = TileWriter(nest, Memory(self.code, self.places, step))
            for share in shares.shares_of(nest, self.threads):
                self._write_share(writer, share)
        self._wait_for_all()

    def _wait_for_all(self) -> None:
        self.code.lines.append(f"call void {BARRIER}()")
        self.read, self.written, self.busy = set(), set(), 0

    def _write_share(self, writer: TileWriter, share: shares.Share) -> None:
        code, tiles = self.code, math.prod(share.counts)

        def write_tile(number: str) -> None:
            along = []
            for start, count, size, period, is_spread in zip(*share, strict=True):
                place = code.value(f"urem i64 {code.value(f'udiv i64 {number}, {period}')}, {count}")
                corner = code.value(f"mul i64 {place}, {1 if is_spread else size}")
                along.append([(corner, start + k * (count if is_spread else 1)) for k in range(size)])
            writer.write(list(itertools.product(*along)))

        # It starts at the first idle warp, so that small nests between two barriers run side by side.
        shifted = code.value(f"add i64 {self.member}, {-self.busy % self.threads}")
        first = code.value(f"urem i64 {shifted}, {self.threads}")
        self.busy += WARP * math.ceil(tiles / WARP)
        with code.only_if(code.value(f"icmp ult i64 {first}, {tiles}")):
            code.loop((first, tiles, self.threads), write_tile)
