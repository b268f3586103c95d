"""Writes LLVM IR as text, behind Python's arithmetic operators."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps

import torch

from population_trainer.compiler.code import Code

TYPES = {
    torch.bool: "i1",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float32: "float",
    torch.float64: "double",
}
COMPARISONS = {"lt": ("olt", "slt"), "le": ("ole", "sle"), "gt": ("ogt", "sgt"), "ge": ("oge", "sge")}
COMPARISONS |= {"eq": ("oeq", "eq"), "ne": ("une", "ne")}


def mangled(dtype: torch.dtype, lanes: int) -> str:
    """A vector type as it stands in the name of an intrinsic."""
    return f"v{lanes}{'f' if dtype.is_floating_point else 'i'}{8 * dtype.itemsize}"


def _arithmetic(
    on_floats: str, on_integers: str, on_bools: str = "", swap: bool = False
) -> Callable[..., "Vec"]:
    def apply(self: "Vec", other: "Vec | float") -> "Vec":
        name = on_floats if self.is_float else on_bools if self.dtype == torch.bool else on_integers
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        template = f"{name or on_integers} {self.type} {{}}, {{}}"
        if name in ("fmul", "fdiv"):
            return a.map(template, b).flushed(lambda: a.doubled().map(template, b))
        return a.map(template, b).flushed()

    return apply


def _comparison(name: str) -> Callable[..., "Vec"]:
    def apply(self: "Vec", other: "Vec | float") -> "Vec":
        a = self.to(torch.int32) if self.dtype == torch.bool else self  # as i1, true would be negative
        test = f"fcmp {COMPARISONS[name][0]}" if a.is_float else f"icmp {COMPARISONS[name][1]}"
        return a.map(f"{test} {a.type} {{}}, {{}}", a.like(other), dtype=torch.bool)

    return apply


@dataclass(eq=False)
class Vec:
    """One vector of lanes for each of some cells of a tensor.

    Every operation is written for all the cells before the next begins, which gives the processor
    independent instructions to overlap. No fast-math flag is ever set, so results do not depend on the
    number of lanes or on how loops are tiled.
    """

    code: Code
    cells: list[str]
    dtype: torch.dtype
    lanes: int

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {TYPES[self.dtype]}>"

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    def with_cells(self, cells: list[str], dtype: torch.dtype | None = None) -> "Vec":
        return Vec(self.code, cells, dtype or self.dtype, self.lanes)

    def like(self, value: "Vec | float", dtype: torch.dtype | None = None) -> "Vec":
        """A number or another vector, in this one's type."""
        dtype = dtype or self.dtype
        if isinstance(value, Vec):
            return value.to(dtype)
        exact = (
            torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None).to(dtype).item()
        )
        text = f"0x{struct.pack('>d', exact).hex()}" if dtype.is_floating_point else str(int(exact))
        return self.with_cells([f"splat ({TYPES[dtype]} {text})"] * len(self.cells), dtype)

    def map(self, template: str, *others: "Vec", dtype: torch.dtype | None = None) -> "Vec":
        operands = zip(self.cells, *(other.cells for other in others), strict=True)
        return self.with_cells([self.code.value(template.format(*cell)) for cell in operands], dtype)

    def call(self, intrinsic: str, *others: "Vec | float") -> "Vec":
        name = f"@llvm.{intrinsic}.{mangled(self.dtype, self.lanes)}"
        types = [self.type] * (1 + len(others))
        self.code.declarations[f"declare {self.type} {name}({', '.join(types)})"] = None
        return self.map(
            f"call {self.type} {name}({', '.join(f'{t} {{}}' for t in types)})", *map(self.like, others)
        )

    def convert(self, instruction: str, dtype: torch.dtype) -> "Vec":
        return self.map(f"{instruction} {self.type} {{}} to <{self.lanes} x {TYPES[dtype]}>", dtype=dtype)

    def to(self, dtype: torch.dtype) -> "Vec":
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.ne(0)
        is_wider = dtype.itemsize > self.dtype.itemsize
        if self.dtype == torch.bool:
            return self.convert("uitofp" if dtype.is_floating_point else "zext", dtype)
        if not self.is_float:
            return self.convert(
                "sitofp" if dtype.is_floating_point else "sext" if is_wider else "trunc", dtype
            )
        if dtype.is_floating_point:
            return self.convert("fpext" if is_wider else "fptrunc", dtype)
        # Processors disagree about numbers that do not fit. This is what PyTorch gives on x86.
        lowest = torch.iinfo(dtype).min
        return (abs(self) < -float(lowest)).select(self.convert("fptosi", dtype), lowest)

    def doubled(self) -> "Vec":
        return self.map(f"fadd {self.type} {{0}}, {{0}}")

    def flushed(self, twice: Callable[[], "Vec"] | None = None) -> "Vec":
        """The CPU's threads flush subnormal results to zero. A GPU does so by itself only in float32.

        The CPU decides before it drops any bits. So for a result that is rounded, `twice` computes its
        double, which at the boundary still has them all.
        """
        if not self.code.is_for_gpu or self.dtype != torch.float64:
            return self
        tiny = torch.finfo(self.dtype).tiny
        is_subnormal = abs(twice()) < 2 * tiny if twice else abs(self) < tiny
        return is_subnormal.select(self.like(0).call("copysign", self), self)

    def while_any(self, test: Callable[["Vec"], "Vec"], change: Callable[["Vec"], "Vec"]) -> "Vec":
        """Changes each lane for as long as it passes the test."""

        def is_any(cell: str) -> str:
            passes = test(self.with_cells([cell]))
            bits = self.code.value(f"bitcast {passes.type} {passes.cells[0]} to i{self.lanes}")
            return self.code.value(f"icmp ne i{self.lanes} {bits}, 0")

        def changed(cell: str) -> str:
            value = self.with_cells([cell])
            return test(value).select(change(value), value).cells[0]

        return self.with_cells([self.code.repeat_while((self.type, c), is_any, changed) for c in self.cells])

    def spread(self, lanes: int) -> "Vec":
        """A value that all networks share, copied into each lane."""
        if lanes == self.lanes:
            return self
        copies = self.map(
            f"shufflevector {self.type} {{}}, {self.type} poison, <{lanes} x i32> zeroinitializer"
        )
        return Vec(self.code, copies.cells, self.dtype, lanes)

    def select(self, yes: "Vec | float", no: "Vec | float") -> "Vec":
        model = yes if isinstance(yes, Vec) else no
        assert isinstance(model, Vec)
        template = f"select {self.type} {{}}, {model.type} {{}}, {model.type} {{}}"
        return self.map(template, model.like(yes), model.like(no), dtype=model.dtype)

    def fma(self, factor: "Vec | float", addend: "Vec | float") -> "Vec":
        if not self.is_float:
            return self * factor + addend
        result = self.call("fmuladd", factor, addend)
        return result.flushed(lambda: self.doubled().call("fmuladd", factor, self.like(addend).doubled()))

    __add__ = __radd__ = _arithmetic("fadd", "add", "or")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul", "and")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv"), _arithmetic("fdiv", "sdiv", swap=True)
    __mod__ = _arithmetic("", "srem")  # with the sign of the dividend, as in C
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = (
        _comparison("lt"),
        _comparison("le"),
        _comparison("gt"),
        _comparison("ge"),
    )
    eq, ne = _comparison("eq"), _comparison("ne")

    def __neg__(self) -> "Vec":
        return self.map(f"fneg {self.type} {{}}") if self.is_float else 0 - self

    def __invert__(self) -> "Vec":
        return self ^ -1

    def __abs__(self) -> "Vec":
        return self.call("fabs") if self.is_float else (self < 0).select(-self, self)


def out_of_line(function: Callable[..., Vec]) -> Callable[..., Vec]:
    """For long formulas: the IR defines the function once and calls it for each cell."""

    @wraps(function)
    def call(x: Vec, *others: Vec | float) -> Vec:
        code = Code(x.code.is_for_gpu)
        formal = [Vec(code, [f"%argument{k}"], x.dtype, x.lanes) for k in range(1 + len(others))]
        signature = f"{x.type} @{function.__name__}.{mangled(x.dtype, x.lanes)}({{}})"
        head = f"internal {signature.format(', '.join(f'{x.type} {a.cells[0]}' for a in formal))}"
        if not any(text.startswith(f"define {head}") for text in x.code.declarations):
            result = f"{x.type} {function(*formal).cells[0]}"
            x.code.declarations |= code.declarations
            x.code.declarations[code.text(f"{head} noinline", result)] = None
        arguments = ", ".join([f"{x.type} {{}}"] * len(formal))
        return x.map(f"call {signature.format(arguments)}", *map(x.like, others))

    return call
