"""What kind of function of a row each cell of a recorded graph is, whatever the weights are.

The graph is followed op by op, with a description of each cell in place of its number. No recorded number is
ever read. Every op has to treat all rows alike and keep them apart, or there is no proof.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

NO_SOURCE, INPUTS = 0, 1  # every higher number is the output of one monotone unit

COPIES = {"clone", "detach", "alias", "_to_copy", "neg"}
MOVES = {
    *("view", "_unsafe_view", "squeeze", "unsqueeze", "expand", "t", "transpose", "permute"),
    *("select", "slice", "unbind", "split", "split_with_sizes", "cat", "stack", "constant_pad_nd"),
}
FILLED = {
    "ones",
    "zeros",
    "full",
    "ones_like",
    "zeros_like",
    "full_like",
    "new_ones",
    "new_zeros",
    "new_full",
}
MONOTONE = {"sigmoid", "tanh", "relu", "leaky_relu", "elu"}  # GELU dips, so one unit of it can do XOR
ZERO_AT_ZERO = {"tanh", "relu", "leaky_relu", "elu", "gelu", "silu"}


class NoProof(Exception):
    """The graph does something that is not understood here."""


class Cells(NamedTuple):
    """Each cell is a polynomial in its source: the row's inputs, or one monotone unit of a sum of them.

    The fields are tensors with an entry for each cell of one row. All three are 0 for a cell that is 0.
    """

    degree: Tensor  # infinite if it is no such polynomial
    source: Tensor
    has_offset: Tensor  # it may differ from 0 where every input is 0


class Form(NamedTuple):
    cells: Cells
    row_axis: int | None  # counted from the end, as broadcasting does; None if it does not depend on a row


ANY_WEIGHT = Form(Cells(torch.tensor(0.0), torch.tensor(NO_SOURCE), torch.tensor(True)), None)


def call_of(node: Any) -> tuple:
    """A node as (the op's name, *its arguments), for `match`."""
    if not isinstance(node, fx.Node) or node.op != "call_function":
        return ("",)
    return ("getitem" if node.target is operator.getitem else node.target.overloadpacket.__name__, *node.args)  # type: ignore[union-attr]


def shape_of(node: fx.Node) -> torch.Size:
    return node.meta["value"].shape


def summed(cells: Cells, *dims: int) -> Cells:
    """Any weighted sum along these axes, which keep a length of 1."""
    source = cells.source.amax(dims, keepdim=True)
    is_mixed = ((cells.source != source) & (cells.source != NO_SOURCE)).any(dims, keepdim=True)
    degree = cells.degree.amax(dims, keepdim=True).masked_fill(is_mixed, torch.inf)
    return Cells(degree, source, cells.has_offset.any(dims, keepdim=True))


def form_of(result: fx.Node, x: fx.Node, targets: list[fx.Node]) -> Form:
    """`result` as a function of a row of `x`. It may not read `targets`; other inputs count as weights."""
    needed = {result}
    for node in reversed(result.graph.nodes):
        if node in needed and call_of(node)[0] not in FILLED:  # those read only a shape
            needed.update(node.all_input_nodes)
    if needed & set(targets):
        raise NoProof
    reader = _Reader(x)
    for node in result.graph.nodes:
        if node in needed and node is not x:
            reader.forms[node] = reader.read(node)
    return reader.forms[result]


class _Reader:
    def __init__(self, x: fx.Node) -> None:
        self.rows, inputs = shape_of(x)
        cells = Cells(*(torch.full((1, inputs), value) for value in (1.0, INPUTS, False)))
        self.forms: dict[fx.Node, Any] = {x: Form(cells, -2)}  # a list of forms for a list of tensors
        self.last_source = INPUTS

    def read(self, node: fx.Node) -> Form | list[Form]:
        call = call_of(node)
        if call[0] == "getitem":
            pieces = self.forms[call[1]]
            return pieces if isinstance(pieces, Form) else pieces[call[2]]
        if call[0] in FILLED:
            return ANY_WEIGHT
        reads_rows = any(self.forms[given].row_axis for given in node.all_input_nodes)
        if call[0] == "constant_pad_nd" and not reads_rows and call[3:] in ((), (0,)):
            return self._moved(node)  # its zeros are known
        return self._computed(node) if reads_rows else ANY_WEIGHT

    def _computed(self, node: fx.Node) -> Form | list[Form]:
        match call_of(node):
            case (name, a) if name in COPIES and node.meta["value"].dtype in (torch.float32, torch.float64):
                return self.forms[a]
            case ("constant_pad_nd", _, _, value) if value:
                raise NoProof
            case (name, *_) if name in MOVES and node.target is not torch.ops.aten.view.dtype:
                return self._moved(node)
            case ("add" | "sub" | "rsub", a, b, *_):
                return self._combined(node, self._operand(a), self._operand(b))
            case ("mul", a, b):
                return self._combined(node, self._operand(a), self._operand(b), is_product=True)
            case ("div", a, b) if not node.kwargs and not self._operand(b)[1].row_axis:
                return self._combined(node, self._operand(a), (b, ANY_WEIGHT), is_product=True)
            case ("pow", a, int() | float() as power) if power >= 1 and power % 1 == 0:
                cells, axis = self.forms[a]
                return Form(cells._replace(degree=cells.degree * power), axis)
            case ("sum" | "mean", a, dims, *_) if dims and not node.kwargs.get("dtype"):
                return self._reduced(node, a, dims)
            case ("mm" | "bmm" | "mv", a, b):
                return self._product(a, b)
            case ("addmm", bias, a, b):
                return self._combined(node, self._operand(bias), (None, self._product(a, b)))
            case (name, a, *_) if name in MONOTONE | ZERO_AT_ZERO:
                return self._activated(node, self.forms[a])
        raise NoProof

    def _operand(self, argument: Any) -> tuple[Any, Form]:
        return argument, self.forms[argument] if isinstance(argument, fx.Node) else ANY_WEIGHT

    def _combined(self, node: fx.Node, *operands: tuple[Any, Form], is_product: bool = False) -> Form:
        """The sum or the product of two operands, cell by cell."""
        axis = _shared_row_axis(operands)
        shape = self._shape_of_one_row(node, axis)
        pairs = zip(*(form.cells for _, form in operands), strict=True)
        both = Cells(*(torch.stack([a.expand(shape), b.expand(shape)]) for a, b in pairs))
        degree, source, has_offset = (field[0] for field in summed(both, 0))
        if is_product:
            degree, has_offset = degree.maximum(both.degree.sum(0)), both.has_offset.all(0)
        return Form(Cells(degree, source, has_offset), axis)

    def _shape_of_one_row(self, node: fx.Node, axis: int) -> list[int]:
        shape = list(shape_of(node))
        if shape[axis] != self.rows:
            raise NoProof
        shape[axis] = 1
        return shape

    def _reduced(self, node: fx.Node, a: fx.Node, dims: list[int]) -> Form:
        (cells, axis), count = self.forms[a], len(shape_of(a))
        dims = [dim % count - count for dim in dims]
        if axis in dims:
            raise NoProof
        cells = summed(cells, *dims)
        if len(shape_of(node)) == count:
            return Form(cells, axis)
        return Form(Cells(*(field.squeeze(dims) for field in cells)), axis + sum(dim > axis for dim in dims))

    def _product(self, a: fx.Node, b: fx.Node) -> Form:
        """A matrix product of rows with weights, in either order."""
        left, right = self.forms[a], self.forms[b]
        if (left.row_axis, right.row_axis) == (None, -1) and len(shape_of(b)) > 1:
            shape = (*shape_of(a)[:-1], 1)
            return Form(Cells(*(field.expand(shape) for field in summed(right.cells, -2))), -1)
        if (left.row_axis, right.row_axis) != (-2, None):
            raise NoProof
        cells = summed(left.cells, -1)
        if len(shape_of(b)) == 1:
            return Form(Cells(*(field[..., 0] for field in cells)), -1)
        return Form(Cells(*(field.expand(*field.shape[:-1], shape_of(b)[-1]) for field in cells)), -2)

    def _activated(self, node: fx.Node, form: Form) -> Form:
        name, _, *slopes = call_of(node)
        degree, _, has_offset = form.cells
        is_monotone = name in MONOTONE and all(slope >= 0 for slope in slopes)
        degree = degree.where((degree == 0) | (degree == 1) & is_monotone, torch.inf)
        units = self.last_source + 1 + torch.arange(degree.numel()).view(degree.shape)
        self.last_source += degree.numel()
        source = units.where(degree > 0, NO_SOURCE)
        return Form(Cells(degree, source, has_offset | (name not in ZERO_AT_ZERO)), form.row_axis)

    def _moved(self, node: fx.Node) -> Form | list[Form]:
        """An op that only moves cells is run on their descriptions, and on the numbers of their rows."""

        def run(fields: dict[fx.Node, Tensor]) -> list[Tensor]:
            whole = {given: field.expand(shape_of(given)).contiguous() for given, field in fields.items()}
            result = node.target(*fx.node.map_arg(node.args, whole.get), **node.kwargs)  # type: ignore[operator]
            return [result] if isinstance(result, Tensor) else list(result)

        forms: dict[fx.Node, Form] = {given: self.forms[given] for given in node.all_input_nodes}
        fields = [run({given: form.cells[k] for given, form in forms.items()}) for k in range(3)]
        if not any(form.row_axis for form in forms.values()):
            return Form(Cells(*(pieces[0] for pieces in fields)), None)
        _shared_row_axis(list(forms.items()))
        rows = run({given: self._row_numbers(form.row_axis) for given, form in forms.items()})
        moved = []
        for numbers, *cells in zip(rows, *fields, strict=True):
            axis = self._row_axis_of(numbers)
            moved.append(Form(Cells(*(field.narrow(axis, 0, 1).clone() for field in cells)), axis))
        return moved[0] if isinstance(node.meta["value"], Tensor) else moved

    def _row_numbers(self, axis: int | None) -> Tensor:
        """Counted from 1, since 0 is a cell of no row."""
        if axis is None:
            return torch.tensor(0, dtype=torch.int32)
        return torch.arange(1, self.rows + 1, dtype=torch.int32).view(-1, *[1] * (-axis - 1))

    def _row_axis_of(self, numbers: Tensor) -> int:
        """The axis along which every line of cells holds all the rows in order, or holds none."""
        for axis in range(-numbers.dim(), 0):
            if numbers.shape[axis] == self.rows and numbers.any():
                are_in_order = (numbers == self._row_numbers(axis)).all(axis)
                if (are_in_order | (numbers == 0).all(axis)).all():
                    return axis
        raise NoProof


def _shared_row_axis(operands: Sequence[tuple[Any, Form]]) -> int:
    axis, *others = {form.row_axis for _, form in operands if form.row_axis}
    if others or not all(form.row_axis or _is_same_along(given, axis) for given, form in operands):
        raise NoProof
    return axis


def _is_same_along(weight: Any, axis: int) -> bool:
    """Whether every row meets the same values of it."""
    if not isinstance(weight, fx.Node) or len(shape_of(weight)) < -axis or call_of(weight)[0] in FILLED:
        return True
    return shape_of(weight)[axis] == 1 or weight.meta["value"].stride(axis) == 0
