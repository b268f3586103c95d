"""Turns a graph into statements: each fills part of a buffer from strided reads of other buffers.

Views make no statement. They only change the strides, which PyTorch itself works out.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import torch
from torch import Tensor, fx

from population_trainer.capture.graphs import Program
from population_trainer.compiler import ops
from population_trainer.compiler.decompositions import FOR_COMPILER, reshaped
from population_trainer.compiler.vectors import TYPES, Vec
from population_trainer.core.errors import Unsupported
from population_trainer.core.torch_internals import OpOverload, decomposition_table, is_composite
from population_trainer.core.value_checks import check

aten = torch.ops.aten
Shape = tuple[int, ...]
LONGEST_FLOAT32_SUM = 512  # adding one by one loses too much beyond this, so longer sums use float64
REDUCTIONS: dict[Any, tuple[Callable[[Vec, Vec], Vec], float]] = {
    **dict.fromkeys((aten.sum.default, aten.sum.dim_IntList), (operator.add, 0)),
    **dict.fromkeys((aten.prod.default, aten.prod.dim_int), (operator.mul, 1)),
    aten.amax.default: (ops.maximum, -math.inf),
    aten.amin.default: (ops.minimum, math.inf),
}
SCATTERS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
}
STRUCTURAL = {aten.mm.default, aten.bmm.default, aten.cat.default, aten.index.Tensor, aten.clone.default}


def _is_view(op: OpOverload) -> bool:
    depends_on_layout = op in (aten.as_strided.default, aten.view.dtype, aten._reshape_alias.default)
    return (op.is_view and not depends_on_layout) or op in (
        aten._unsafe_view.default,
        aten.unsafe_split.Tensor,
    )


def decomposer(op: OpOverload) -> Callable[..., Any] | None:
    """Our own decomposition comes first. PyTorch's serves for an op that `_Lowering` does not know."""
    if op in FOR_COMPILER:
        return FOR_COMPILER[op]
    if is_composite(op):
        return op.decompose
    if op in (aten.view.default, aten._unsafe_view.default):
        return reshaped
    if _is_view(op) or any(
        op in table for table in (ops.ELEMENTWISE, ops.TESTS, REDUCTIONS, SCATTERS, STRUCTURAL)
    ):
        return None
    if op.namespace == "prims":
        return getattr(op, "impl_aten", None)
    return decomposition_table.get(op)


@dataclass(eq=False)
class Buffer:
    size: int
    dtype: torch.dtype
    is_shared: bool  # by all networks, so it holds one lane
    name: str | None = None  # of an array or a constant; None for a temporary
    literal: float | None = None  # the value of every cell, if that is known

    def __post_init__(self) -> None:
        if self.dtype not in TYPES:
            raise Unsupported(f"the compiler has no {self.dtype}")


#: A kernel cannot raise an error, so it sets this once a network fails a `check` or has a bad index.
FAILED = Buffer(1, torch.bool, is_shared=False, name="failed")


@dataclass(frozen=True)
class View:
    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def whole(buffer: Buffer, shape: Sequence[int]) -> "View":
        return View(buffer, tuple(shape), tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    def through(self, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        stand_in = torch.empty(self.buffer.size, dtype=torch.uint8).as_strided(
            self.shape, self.strides, self.offset
        )
        result = op(stand_in, *args, **kwargs)
        views = [
            View(self.buffer, tuple(t.shape), t.stride(), int(t.storage_offset())) for t in _listed(result)
        ]
        return views[0] if isinstance(result, Tensor) else views

    def expand(self, shape: Sequence[int]) -> "View":
        return self if self.shape == shape else self.through(Tensor.expand, shape)


def _listed(result: Any) -> Sequence[Any]:
    return result if isinstance(result, list | tuple) else [result]


@dataclass(eq=False)
class Statement:
    """targets[i] = compute(operands[i]), or with `over`, a fold of compute(total, operands[i, k]) over k."""

    targets: list[View]
    operands: list[View]  # shaped like the targets, followed by `over`
    compute: Callable[..., Any]
    over: Shape | None = None
    initial: float = 0
    total_dtype: torch.dtype | None = None
    #: A table to read at an extra offset, which `compute` then gives.
    lookup: View | None = None
    reads: list[View] = field(init=False)

    def __post_init__(self) -> None:
        self.reads = [*self.operands, *filter(None, [self.lookup])]


def statements_of(program: Program, buffers: dict[str, Buffer]) -> list[Statement]:
    """`buffers` has one for each input and output. The last statements write the outputs."""
    lowering = _Lowering()
    views: dict[fx.Node, Any] = {}
    for name, node in zip(program.inputs, program.graph.find_nodes(op="placeholder"), strict=True):
        views[node] = View.whole(buffers[name], node.meta["value"].shape)
    for node in program.graph.nodes:
        if node.op == "call_function":
            args, kwargs = fx.map_arg((node.args, node.kwargs), views.__getitem__)
            views[node] = lowering.lower(node, args, kwargs)
    # PyTorch checked the constant indices when the program was recorded.
    lowering.note_failures(but_for={buffers[name] for name in program.constants})
    results: Any = program.graph.output_node().args[0]
    for group in _written_together(dict(zip(program.outputs, results, strict=True))):
        pairs = [(View.whole(buffers[name], views[node].shape), views[node]) for name, node in group.items()]
        if pairs := [(target, source) for target, source in pairs if target != source]:
            targets, sources = map(list, zip(*pairs, strict=True))
            lowering.statements.append(Statement(targets, sources, lambda *cells: cells))
    return lowering.statements


def _written_together(outputs: dict[str, fx.Node]) -> list[dict[str, fx.Node]]:
    """Puts an output with one of its shape that is computed from it, as a weight is from Adam's averages."""
    groups: list[tuple[set[fx.Node], dict[str, fx.Node]]] = []
    for name, node in sorted(outputs.items(), key=lambda item: item[1], reverse=True):
        if (group := next((group for sources, group in groups if node in sources), None)) is not None:
            group[name] = node
            continue
        sources, pending = set(), [node]
        while pending:
            current = pending.pop()
            alike = [
                n
                for n in current.all_input_nodes
                if getattr(n.meta["value"], "shape", 0) == node.meta["value"].shape
            ]
            pending += [n for n in alike if n not in sources]
            sources.update(alike)
        groups.append((sources, {name: node}))
    return [group for _, group in reversed(groups)]


class _Lowering:
    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.indices: list[tuple[View, int]] = []  # each with the length of the axis that it indexes
        self.checked: list[View] = []  # of which every cell must be true

    def note_failures(self, but_for: set[Buffer]) -> None:
        faults = [self._is_any(view, operator.invert) for view in self.checked if 0 not in view.shape]
        faults += [
            self._is_out_of_range(index, size)
            for index, size in dict.fromkeys(self.indices)
            if index.buffer not in but_for and 0 not in index.shape
        ]
        if faults:
            flag = View.whole(FAILED, ())
            self.statements.append(Statement([flag], [flag, *faults], lambda *c: reduce(operator.or_, c)))

    def _is_out_of_range(self, index: View, size: int) -> View:
        return self._is_any(index, lambda i: (i.to(torch.int64) < -size) | (i.to(torch.int64) >= size))

    def _is_any(self, view: View, test: Callable[[Vec], Vec]) -> View:
        def note(found: Vec, cell: Vec) -> Vec:
            return found | test(cell)

        return self._add(torch.tensor(False), [view], note, over=view.shape, total_dtype=torch.bool)

    def lower(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        op: Any = node.target
        if op is operator.getitem:
            return args[0][args[1]]
        if op is aten.clone.default:
            return args[0]
        if _is_view(op):
            try:
                return args[0].through(op, *args[1:], **kwargs)
            except RuntimeError:  # these strides cannot be reshaped, though PyTorch's own could
                return self._assembled(args[0].shape, args[0].buffer.dtype, [(None, args[0])]).through(
                    op, *args[1:], **kwargs
                )
        if op is check:
            return self.checked.append(args[0])
        result = node.meta["value"]
        if op is aten._to_copy.default and result.dtype == torch.bfloat16:
            return self._add(result.float(), [args[0]], ops.rounded_to_bfloat16)
        if op in ops.ELEMENTWISE or op in ops.TESTS:
            return self._elementwise(node, args, kwargs)
        if op in REDUCTIONS:
            return self._reduction(op, result, *args, **kwargs)
        if op in (aten.mm.default, aten.bmm.default):
            return self._product(result, *args)
        if op is aten.index.Tensor:
            return self._lookup(result, *args)
        if op is aten.cat.default:
            return self._joined(result, *args, **kwargs)
        if op in SCATTERS:
            part = lambda whole: whole.through(SCATTERS[op], *args[2:], **kwargs)  # noqa: E731
            return self._assembled(result.shape, result.dtype, [(None, args[0]), (part, args[1])])
        raise Unsupported(f"the compiler has no {op}")

    def _new(self, shape: Sequence[int], dtype: torch.dtype, sources: Sequence[View]) -> View:
        return View.whole(
            Buffer(math.prod(shape), dtype, all(view.buffer.is_shared for view in sources)), shape
        )

    def _add(self, result: Tensor, operands: list[View], compute: Callable[..., Any], **how: Any) -> View:
        target = self._new(result.shape, result.dtype, [*operands, *filter(None, [how.get("lookup")])])
        self.statements.append(Statement([target], operands, compute, **how))
        return target

    def _elementwise(self, node: fx.Node, args: Any, kwargs: Any) -> View:
        op, result = node.target, node.meta["value"]
        function, dtype = ops.ELEMENTWISE.get(op) or ops.TESTS[op], result.dtype
        if op in ops.TESTS:
            values: Any = fx.map_arg(node.args, lambda argument: argument.meta["value"])
            dtype = torch.result_type(values[0], values[-1])
        if dtype not in TYPES:
            raise Unsupported(f"the compiler has no {op} for {dtype}")
        given: dict[Any, Any] = dict(enumerate(args)) | dict(kwargs)
        tensors = [key for key, argument in given.items() if isinstance(argument, View)]

        def compute(*cells: Vec) -> Vec:
            is_condition = (op is aten.where.self, *[False] * len(cells))
            cast = [cell if skip else cell.to(dtype) for cell, skip in zip(cells, is_condition, strict=False)]
            bound = given | dict(zip(tensors, cast, strict=True))
            if not isinstance(bound[0], Vec) and op is not aten.pow.Scalar:  # as in 1 - x
                bound[0] = cells[0].like(bound[0], dtype)
            try:
                return function(*[bound.pop(position) for position in range(len(args))], **bound)
            except TypeError as error:
                raise Unsupported(f"the compiler has no {op} with these arguments ({error})") from error

        return self._add(result, [given[key].expand(result.shape) for key in tensors], compute)

    def _reduction(
        self, op: Any, result: Tensor, x: View, dim: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> View:
        listed = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
        axes = sorted({axis % len(x.shape) for axis in listed}) if x.shape else []
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        over = tuple(x.shape[axis] for axis in axes)
        operand = x.through(Tensor.permute, kept + axes).through(Tensor.view, (*result.shape, *over))
        combine, initial = REDUCTIONS[op]
        if math.isinf(initial) and not result.dtype.is_floating_point:
            low, high = (
                (0, 1)
                if result.dtype == torch.bool
                else (torch.iinfo(result.dtype).min, torch.iinfo(result.dtype).max)
            )
            initial = high if initial > 0 else low
        is_long = (
            combine is operator.add
            and result.dtype == torch.float32
            and math.prod(over) > LONGEST_FLOAT32_SUM
        )
        return self._add(
            result,
            [operand],
            lambda total, cell: combine(total, cell.to(total.dtype)),
            over=over,
            initial=initial,
            total_dtype=torch.float64 if is_long else result.dtype,
        )

    def _product(self, result: Tensor, a: View, b: View) -> View:
        shape = (*result.shape, a.shape[-1])
        operands = [a.through(Tensor.unsqueeze, -2), b.through(lambda t: t.mT.unsqueeze(-3))]
        expanded = [operand.expand(shape) for operand in operands]
        return self._add(
            result, expanded, lambda total, x, y: x.fma(y, total), over=shape[-1:], total_dtype=result.dtype
        )

    def _lookup(self, result: Tensor, table: View, indices: list[View | None]) -> View:
        axes = [axis for axis, index in enumerate(indices) if index is not None]
        others = [table.strides[axis] for axis in range(len(table.shape)) if axis not in axes]
        # As in NumPy, the indices' axes replace the indexed ones if those are adjacent, or else come first.
        before = axes[0] if axes == list(range(axes[0], axes[-1] + 1)) else 0
        strides = (*others[:before], *[0] * (result.dim() - len(others)), *others[before:])
        after = (..., *[None] * (len(others) - before))
        operands = [
            index.through(Tensor.__getitem__, after).expand(result.shape) for index in indices if index
        ]
        self.indices += [(index, table.shape[axis]) for axis, index in enumerate(indices) if index]

        def offset(*cells: Vec) -> Vec:
            total = cells[0].like(0, torch.int64)
            for cell, axis in zip(cells, axes, strict=True):
                index, size = cell.to(torch.int64), table.shape[axis]
                # The kernel runs on after a bad index, and must not read outside the table.
                total += ops.clamp((index < 0).select(index + size, index), 0, size - 1) * table.strides[axis]
            return total

        return self._add(
            result, operands, offset, lookup=View(table.buffer, tuple(result.shape), strides, table.offset)
        )

    def _joined(self, result: Tensor, pieces: list[View], dim: int = 0) -> View:
        parts, start = [], 0
        for piece in (piece for piece in pieces if math.prod(piece.shape)):
            place = dim, start, piece.shape[dim]
            parts.append((lambda whole, place=place: whole.through(Tensor.narrow, *place), piece))
            start += piece.shape[dim]
        return self._assembled(result.shape, result.dtype, parts)

    def _assembled(self, shape: Sequence[int], dtype: torch.dtype, parts: Sequence[tuple[Any, View]]) -> View:
        """A new buffer, with each source copied in turn to the part that its function picks, or to all."""
        whole = self._new(shape, dtype, [source for _, source in parts])
        for pick, source in parts:
            target = pick(whole) if pick else whole
            self.statements.append(Statement([target], [source.expand(target.shape)], lambda cell: cell))
        return whole
