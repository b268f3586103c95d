"""Proves that a program gives the same results on some samples as on their distinct rows, weighted by count.

The program is recorded on both, and the two graphs are read side by side. An axis whose length differs
between them is a row axis. A tensor with one has degree 0 if a merged row equals each sample that it stands
for, and degree 1 if it equals their sum. So x and y have degree 0, w has degree 1, and zeros have both.
A tensor without a row axis is the same in both graphs. Only a sum over values of degree 1 may remove the
axis, and no output may have one. Anything that these rules do not cover fails the proof.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_arg

from population_trainer.capture.graphs import Program
from population_trainer.core.torch_internals import memory_of, schema_of

Degrees = frozenset[int]
EACH, SUMMED, ZERO = frozenset({0}), frozenset({1}), frozenset({0, 1})

# Ops by name, without the underscore of an in-place form.
ZEROS = {"zeros", "zeros_like", "new_zeros", "zero"}
FILLS = ZEROS | {
    *("ones", "ones_like", "new_ones", "full", "full_like", "new_full"),
    *("empty", "empty_like", "new_empty", "scalar_tensor"),
}
RESHAPES = {"view", "_unsafe_view"}
#: Each can treat rows apart only by changing the length of the row axis, which the shapes show.
MOVES = RESHAPES | {
    *("alias", "detach", "clone", "expand", "t", "transpose", "permute", "squeeze", "unsqueeze", "repeat"),
    *("select", "slice", "unbind", "split", "split_with_sizes", "select_backward", "slice_backward"),
}
REDUCTIONS = {
    *("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "all", "any", "var", "std"),
    *("logsumexp", "linalg_vector_norm", "native_layer_norm", "native_layer_norm_backward"),
}
PRODUCTS = {"mul", "mm", "bmm", "mv", "dot"}
#: These mix the values along their `dim` and keep its length.
SCANS = {
    *("_softmax", "_safe_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data"),
    *("cumsum", "sort", "scatter"),
}
#: Ops that work cell by cell, but lack PyTorch's tag for it.
CELLWISE = {
    *("_to_copy", "copy", "fill", "masked_fill", "where", "rsub", "floor_divide", "check"),
    *(
        name + direction
        for name in (
            *(
                "elu",
                "gelu",
                "leaky_relu",
                "hardtanh",
                "hardsigmoid",
                "hardswish",
                "silu",
                "mish",
                "softplus",
            ),
            *("mse_loss", "huber_loss", "smooth_l1_loss", "binary_cross_entropy"),
        )
        for direction in ("", "_backward")
    ),
    *("binary_cross_entropy_with_logits", "log_sigmoid_forward", "log_sigmoid_backward"),
}
ROW_WISE = MOVES | REDUCTIONS | PRODUCTS | SCANS | CELLWISE | {"addmm", "cat", "stack"}
SUMS = {"sum", "mm", "bmm", "mv", "dot", "addmm", "native_layer_norm_backward"}
#: The arguments that an op is linear in, taken together. A backward op is linear in its gradient.
LINEAR = {
    **dict.fromkeys(MOVES | {"sum", "mean", "cumsum", "neg", "div", "_to_copy", "cat", "stack"}, (0,)),
    **dict.fromkeys(("add", "sub", "rsub"), (0, 1)),
    **{"where": (1, 2), "masked_fill": (0, 2)},
}
SIZE_ARGUMENTS = "size", "input_sizes"


class Unproved(Exception):
    """The rules do not cover something."""


@dataclass(frozen=True)
class RowAxis:
    """Reshaping can join the rows with other axes: `per_row` cells to a row, in runs of `run`."""

    index: int
    per_row: int
    run: int


def merging_is_exact(plain: Program, merged: Program, weights: str, samples: int, rows: int) -> bool:
    """`weights` names the input of degree 1. The others that have a row axis hold x and y."""
    try:
        _Proof(plain, merged, samples, rows).check(weights)
    except Unproved:
        return False
    return True


def _require(condition: Any) -> None:
    if not condition:
        raise Unproved


def _values(node: fx.Node) -> list[Tensor]:
    value = node.meta["value"]
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if item is not None]


def _arguments(node: Any) -> dict[str, Any]:
    formal = schema_of(node.target).arguments
    defaults = {a.name: a.default_value for a in formal}
    return defaults | dict(zip(defaults, node.args, strict=False)) | node.kwargs


class _Proof:
    def __init__(self, plain: Program, merged: Program, samples: int, rows: int) -> None:
        self.plain, self.merged, self.samples, self.rows = plain, merged, samples, rows
        self.twins = dict(zip(plain.graph.nodes, merged.graph.nodes, strict=False))
        self.axes: dict[int, RowAxis] = {}  # by the id of the recorded tensor
        self.degrees: dict[int, Degrees] = {}  # by memory, so that a write reaches every view of it

    def check(self, weights: str) -> None:
        plain, merged = self.plain, self.merged
        _require(len(plain.graph.nodes) == len(merged.graph.nodes))
        _require((plain.inputs, plain.outputs) == (merged.inputs, merged.outputs))
        names = iter(plain.inputs)
        for node, twin in self.twins.items():
            _require((node.op, node.target) == (twin.op, twin.target) or node.op == twin.op == "placeholder")
            if node.op == "placeholder":
                self._read_input(next(names), node, weights)
            elif node.op == "output" or node.target is operator.getitem:
                _require(self._is_same(node.args, twin.args))
            else:
                self._read_op(node, twin)
        _require(not any(id(result) in self.axes for result in plain.results.values()))

    def _is_same(self, argument: Any, other: Any) -> bool:
        return repr(map_arg(argument, self.twins.__getitem__)) == repr(other)

    def _row_axis(self, value: Tensor, twin: Tensor) -> RowAxis | None:
        _require(value.dim() == twin.dim() and value.dtype == twin.dtype)
        differing = [k for k in range(value.dim()) if value.shape[k] != twin.shape[k]]
        if not differing:
            return None
        index, per_row = differing[0], twin.shape[differing[0]] // self.rows
        lengths = value.shape[index], twin.shape[index]
        _require(len(differing) == 1 and lengths == (per_row * self.samples, per_row * self.rows))
        return RowAxis(index, per_row, per_row)

    def _read_input(self, name: str, node: fx.Node, weights: str) -> None:
        value, twin = node.meta["value"], self.twins[node].meta["value"]
        degrees = SUMMED if name == weights else EACH
        if name in self.plain.constants:
            _require(value.dtype == twin.dtype and value.equal(twin))
            degrees = EACH if value.any() else ZERO
        elif axis := self._row_axis(value, twin):
            self.axes[id(value)] = axis
        self.degrees[memory_of(value)] = degrees

    def _read_op(self, node: Any, twin: fx.Node) -> None:
        op, arguments, others = node.target, _arguments(node), _arguments(twin)
        name = op.overloadpacket.__name__
        name = name if name.endswith("__") else name.removesuffix("_")
        _require(torch.Tag.inplace_view not in op.tags)  # it has changed the shapes that were recorded
        may_differ = SIZE_ARGUMENTS if name in FILLS | MOVES else ()
        _require(
            all(self._is_same(arguments[key], others[key]) for key in arguments if key not in may_differ)
        )

        operands = [value for source in node.all_input_nodes for value in _values(source)]
        sources = [] if name in FILLS and name != "zero" else [t for t in operands if id(t) in self.axes]
        results = [(a, self._row_axis(a, b)) for a, b in zip(_values(node), _values(twin), strict=True)]
        if sources:
            self._check_row_wise(op, name, arguments, sources)
        degrees = self._degrees_of(
            name, arguments, is_sum=bool(sources) and not any(axis for _, axis in results)
        )
        for result, axis in results:
            # Rounding to an integer, a Boolean or a short float does not commute with a count.
            _require(0 in degrees or result.dtype in (torch.float32, torch.float64))
            if axis:
                self.axes[id(result)] = self._carried(name, sources, result, axis)
            elif sources:
                _require(name in SUMS and 1 in degrees)
        if schema_of(op).is_mutable:
            self._write(node, operands, degrees, has_rows=bool(sources))
        for result, axis in results:  # a view keeps the degrees of its memory
            self.degrees.setdefault(memory_of(result), EACH if sources and not axis else degrees)

    def _check_row_wise(self, op: Any, name: str, arguments: dict[str, Any], sources: list[Tensor]) -> None:
        _require(name in ROW_WISE or name == "zero" or torch.Tag.pointwise in op.tags)
        _require(arguments.get("reduction", 0) == 0 and op._overloadname not in ("dtype", "out"))
        _require(len({(axis.per_row, axis.run) for axis in (self.axes[id(t)] for t in sources)}) == 1)
        if name == "scatter":  # it does not broadcast, so a short index would reach only the first rows
            target, index = (self.axes.get(id(arguments[key].meta["value"])) for key in ("self", "index"))
            _require(op is torch.ops.aten.scatter.value and target == index)
        if name in SCANS:
            _require(all(self.axes[id(t)].index != arguments["dim"] % t.dim() for t in sources))

    def _carried(self, name: str, sources: list[Tensor], result: Tensor, axis: RowAxis) -> RowAxis:
        if not sources:
            _require(name in FILLS or name == "expand")  # so all its rows are alike
            return axis
        source, old = sources[0], self.axes[id(sources[0])]
        if name not in RESHAPES:
            _require(axis.per_row == old.per_row)
            return RowAxis(axis.index, axis.per_row, old.run)
        cells = old.run * source.shape[old.index + 1 :].numel()
        run, rest = divmod(cells, result.shape[axis.index + 1 :].numel() or 1)
        _require(run and not rest and axis.per_row % run == 0)
        return RowAxis(axis.index, axis.per_row, run)

    def _write(self, node: Any, operands: list[Tensor], degrees: Degrees, has_rows: bool) -> None:
        if not has_rows:
            self.degrees |= dict.fromkeys(map(memory_of, operands), EACH)
            return
        target = node.meta["value"]
        _require(target is node.args[0].meta["value"] and id(target) in self.axes)
        if target.nbytes != target.untyped_storage().nbytes() or 0 in target.stride():
            degrees &= self.degrees[memory_of(target)]  # the rest of the memory stays as it is
        _require(degrees)
        self.degrees[memory_of(target)] = degrees

    def _degrees(self, argument: Any) -> Degrees:
        if isinstance(argument, fx.Node):
            return self.degrees[memory_of(argument.meta["value"])]
        if isinstance(argument, list | tuple):
            return _common(map(self._degrees, argument))
        return ZERO if isinstance(argument, int | float) and argument == 0 else EACH

    def _degrees_of(self, name: str, arguments: dict[str, Any], is_sum: bool) -> Degrees:
        """The degrees of an op's result, before any sum over the rows."""
        given = list(arguments.values())
        if name in FILLS:
            return ZERO if name in ZEROS or arguments.get("fill_value", arguments.get("s")) == 0 else EACH
        degrees = [self._degrees(argument) for argument in given]
        if name in ("copy", "fill"):
            result = degrees[1]
        elif name in PRODUCTS:
            result = _product(*degrees[:2])
        elif name == "addmm":
            result = _product(*degrees[1:3]) & (ZERO if is_sum else degrees[0])
        else:
            linear = (0,) if "_backward" in name else LINEAR.get(name, ())
            if arguments.get("rounding_mode"):
                linear = ()
            _require(all(0 in degrees[k] for k in range(len(given)) if k not in linear))
            result = _common(degrees[k] for k in linear) if linear else EACH
        _require(result)
        return result


def _common(degrees: Iterable[Degrees]) -> Degrees:
    return reduce(operator.and_, degrees, ZERO)


def _product(first: Degrees, second: Degrees) -> Degrees:
    return frozenset(a + b for a in first for b in second) & ZERO
