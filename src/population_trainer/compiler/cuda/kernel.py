"""The frame of every kernel: its arguments, and the loop over the steps of one launch."""

from collections.abc import Callable
from typing import NamedTuple

from population_trainer.compiler.code import Code
from population_trainer.compiler.fusion import Loop

NAME = "train"
WARP = 32
ARGUMENTS = "blocks", "shared", "scratch", "variants", "networks", "start", "stop", "due", "interval"
INTEGERS = ", ".join(f"i64 %{name}" for name in ARGUMENTS[4:])


class Kernel(NamedTuple):
    """Runs a program at each step from `start` to `stop`, and judges at `due` and after each `interval`."""

    text: str
    threads: int  # in each thread block
    networks: int  # that a thread block trains
    scratch: int = 0  # bytes of the device's memory for each thread block
    on_chip: int = 0  # and bytes of what CUDA calls shared memory


def index(code: Code, register: str) -> str:
    """The number of the thread in its block ("tid"), or of the block ("ctaid")."""
    name = f"@llvm.nvvm.read.ptx.sreg.{register}.x"
    code.declarations[f"declare i32 {name}()"] = None
    return code.value(f"zext i32 {code.value(f'call i32 {name}()')} to i64")


def write_steps(
    code: Code, write: Callable[[list[Loop], str], None], updates: list[list[Loop]], judge: list[Loop] | None
) -> None:
    """`write(nests, step)` writes one program."""

    def one_step(step: str, due: str) -> list[str]:
        if len(updates) == 1:
            write(updates[0], step)
        else:
            place = code.value(
                f"getelementptr i8, ptr %variants, i64 {code.value(f'sub i64 {step}, %start')}"
            )
            variant = code.value(f"load i8, ptr {place}")
            for number, update in enumerate(updates):
                with code.only_if(code.value(f"icmp eq i8 {variant}, {number}")):
                    write(update, step)
        done = code.value(f"add i64 {step}, 1")
        is_due = code.value(f"icmp eq i64 {done}, {due}")
        if judge is not None:
            with code.only_if(is_due):
                write(judge, done)
        # A GPU has no instruction for a remainder, so the next verdict's step is carried along.
        return [code.value(f"add i64 {due}, {code.value(f'select i1 {is_due}, i64 %interval, i64 0')}")]

    code.loop(("%start", "%stop", 1), one_step, [("i64", "%due")])


def text_of(code: Code, threads: int, own: str) -> str:
    """`own` qualifies the pointers to the networks' own memory."""
    pointers = (
        f"ptr {own} align 64 %blocks, ptr noalias readonly align 64 %shared, ptr {own} align 64 %scratch"
    )
    # Without the second limit the assembler may spill to leave registers for more blocks.
    limits = f'"nvvm.maxntid"="{threads}" "nvvm.minctasm"="1"'
    return code.module(f"ptx_kernel void @{NAME}({pointers}, ptr %variants, {INTEGERS}) {limits}")
