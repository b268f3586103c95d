"""Compiled ops against PyTorch. Each row of an input is one network."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import binding
from torch.nn import functional as F

from population_trainer import compiler
from population_trainer.capture import graphs
from population_trainer.compiler import machine, ops, statements
from population_trainer.core.errors import Unsupported

EDGES = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1,
    -1,
    1.5,
    -2.5,
    2,
    3,
    -7,
    1e-20,
    -1e-8,
    1e-4,
    20,
    -20,
    87,
    88.6,
    -87,
    89,
    -104,
]
EDGES += [709.5, -750, 1e30, -1e30, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, -3, 7, 31, 63, 64, -64, 1000003, 2**31 - 1, -(2**31)]


def program_of(function, *inputs):
    arrays = {f"data/{k}": values for k, values in enumerate(inputs)}
    example = {name: values[0].clone() for name, values in arrays.items()}

    def named():
        results = function(*example.values())
        return {
            f"scores/{k}": r
            for k, r in enumerate(results if isinstance(results, tuple | list) else [results])
        }

    program = graphs.simplify(graphs.record(named, example), example, compiler.decomposer)
    for name, value in program(example).items():
        arrays[name] = value.new_zeros(len(inputs[0]), *value.shape)
    return program, arrays


def compiled(function, *inputs, lanes=None, ops_seen=None):
    program, arrays = program_of(function, *inputs)
    if ops_seen is not None:
        ops_seen.update(node.target for node in program.graph.nodes)
    backend = compiler.Compiled({"f": program}, arrays, 1, lanes)
    backend.run("f", 0)
    return list(backend.read(("scores/",)).values())


def check(function, *inputs, rtol=2e-6, atol=1e-37, **options):
    rows = [function(*row) for row in zip(*inputs, strict=True)]
    rows = [row if isinstance(row, tuple | list) else [row] for row in rows]
    expected = [torch.stack(column).detach() for column in zip(*rows, strict=True)]
    actual = compiled(function, *inputs, **options)
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)


def grid(values, arity, dtype):
    """Every combination of the values, as three networks."""
    columns = torch.tensor(list(itertools.product(values, repeat=arity)), dtype=dtype).T
    return [torch.stack([column, column.flip(0), column.roll(5)]) for column in columns]


def samples_for(op):
    """Arguments for one overload, read off its schema: a function of its tensors, and their number."""
    arguments = [a for a in op._schema.arguments if not a.has_default_value() or "Optional" in str(a.type)]
    arguments = [a for a in arguments if not a.kwarg_only]
    is_tensor = ["Tensor" in str(a.type) for a in arguments]
    options = {"rounding_mode": "floor"} if "mode" in op._overloadname else {}

    def function(*tensors):
        remaining = list(tensors)
        if op is torch.ops.aten.where.self:
            remaining[0] = remaining[0] > 0
        if op is torch.ops.aten._to_copy.default:
            return op(tensors[0], dtype=torch.bool)
        return op(*[remaining.pop(0) if t else 3 for t in is_tensor], **options)

    return function, sum(is_tensor)


@pytest.mark.parametrize("op", [*ops.ELEMENTWISE, *ops.TESTS], ids=str)
def test_every_elementwise_op_on_edge_values(op):
    function, arity = samples_for(op)
    name, tried = str(op), 0
    for dtype in (torch.float32, torch.float64, torch.int64, torch.int32, torch.bool):
        values = EDGES if dtype.is_floating_point else INTEGERS if dtype != torch.bool else [0, 1]
        if any(word in name for word in ("div", "remainder", "fmod")) and not dtype.is_floating_point:
            values = [value for value in values if value not in (0, -1)]
        if arity == 3 or "backward" in name:  # a fused multiply-add does not overflow half way
            values = [value for value in values if not 1e3 < abs(value) < math.inf][::2] or values
        if "floor_divide" in name or "mode" in name:
            values = [value for value in values if not 0 < abs(value) < 1e-3 and abs(value) != 1e30]
        inputs = grid(values, arity, dtype)
        try:
            function(*(column[0] for column in inputs))
        except (RuntimeError, NotImplementedError):  # PyTorch itself has no such op for this type
            continue
        if "pow" in name and not dtype.is_floating_point and "Tensor_Scalar" not in name:
            continue
        # PyTorch's vectorised remainder is NaN where the quotient overflows; C's, which we use, is exact.
        if ("fmod" in name or "remainder" in name) and dtype.is_floating_point:
            inputs = grid([value for value in values if abs(value) != 1e30], arity, dtype)
        rtol = 1e-13 if dtype == torch.float64 else 2e-6
        check(function, *inputs, rtol=rtol, atol=100 * rtol if arity == 3 else 1e-37)
        tried += 1
    assert tried


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf", "sin", "cos"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_transcendentals_are_right_to_a_few_last_places(name, dtype):
    sizes = torch.logspace(-12, 1.9, 20_000, dtype=dtype)
    x = torch.stack([sizes, -sizes, 1 + sizes, 1 - sizes / 100])
    (actual,) = compiled(getattr(torch, name), x)
    rtol = (8 if dtype == torch.float32 else 32) * torch.finfo(dtype).eps
    torch.testing.assert_close(
        actual.double(), getattr(torch, name)(x.double()), rtol=rtol, atol=1e-36, equal_nan=True
    )


def with_gradient(function):
    def both(*inputs):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        result = function(*leaves)
        weights = torch.arange(1.0, result.numel() + 1).view(result.shape) / result.numel()
        gradients = torch.autograd.grad((result * weights).sum(), leaves, materialize_grads=True)
        return result, *gradients

    return both


def assigned(a, b):
    a = a.clone()
    a[1:3, ::2] = b[:2, :3]
    a[0] += b[3]
    a.diagonal().mul_(2)
    return a


ROWS, LABELS = torch.tensor([3, 0, -1, 3, 1]), torch.tensor([4, 0, 2, 2])
ACTIVATIONS = [
    "relu",
    "leaky_relu",
    "elu",
    "selu",
    "celu",
    "gelu",
    "silu",
    "mish",
    "softplus",
    "logsigmoid",
    "hardtanh",
    "softsign",
]
DIFFERENTIABLE = {
    "mm": lambda a, b: a @ b.T,
    "bmm": lambda a, b: a.view(2, 2, 5) @ b.view(2, 5, 2),
    "mv and dot": lambda a, b: (a @ b[0]) * a[1].dot(b[1]),
    "linear": lambda a, b: F.linear(a, b, b[:, 0]),
    "einsum": lambda a, b: torch.einsum("ri,rj,ki->rjk", a, b, b),
    "sum over each axis": lambda a, b: a.sum(1, keepdim=True) * b.sum(0) + a.view(2, 2, 5).sum((0, 2)).sum(),
    "mean, var, std": lambda a, b: a.mean(1) + b.var(1) + a.std() + b.mean(),
    "extremes": lambda a, b: a.amax(0) + b.amin(0) + a.max() + b.min(),
    "extremes with positions": lambda a, b: a.max(1).values + b.min(1).values,
    "norms": lambda a, b: a.norm(dim=1) + b.norm(1) + torch.linalg.vector_norm(a, math.inf),
    "reshape of a transpose": lambda a, b: a.T.reshape(2, 10) * b.view(10, 2).T,
    "slices": lambda a, b: a[1:, ::2] * b[:3, 2:] + a[0, 0],
    "cat and stack": lambda a, b: torch.stack([torch.cat([a, b], 1), torch.cat([b, a * 2], 1)], 1),
    "split": lambda a, b: a.chunk(2)[1] * b.split(2)[0] + sum(a.unbind(0)),
    "writes to views": assigned,
    "pad, flip, repeat": lambda a, b: F.pad(a, (1, 2, 0, 1), value=2)[1:, :5].flip(1) + b[0].repeat(4, 1),
    "gather": lambda a, b: a.gather(1, LABELS[:, None].expand(4, 2)) * b[:, :2],
    "listed columns": lambda a, b: a[:, [0, 2, 0, -1]] * b.index_select(1, LABELS),
    "indices far apart": lambda a, b: a.view(2, 2, 5)[[1, 1, 0], :, (b[0, :3] > 0).long()],
    "puts": lambda a, b: a.index_put((ROWS[:4],), b, accumulate=True).index_copy(0, LABELS[1:3], b[:2]),
    "embedding": lambda a, b: F.embedding((b > 0).long() * 2, a, padding_idx=0, scale_grad_by_freq=True),
    "convolution": lambda a, b: F.conv2d(a.view(2, 2, 5), b[:, :4].view(4, 1, 2, 2), b[:, 4], 2, 1, groups=2),
    "pooling": lambda a, b: F.max_pool1d(a, 3, 2, 1) * F.avg_pool1d(b, 2, ceil_mode=True),
    "softmax": lambda a, b: a.softmax(1) + b.log_softmax(0) + a.logsumexp(0),
    "cross entropy": lambda a, b: F.cross_entropy(a * b, LABELS),
    "bce": lambda a, b: F.binary_cross_entropy(a.sigmoid(), b.detach().sigmoid()),
    "bce with logits": lambda a, b: F.binary_cross_entropy_with_logits(
        a, b.sigmoid(), pos_weight=torch.ones(5) * 2
    ),
    "other losses": lambda a, b: (
        F.mse_loss(a, b) + F.l1_loss(a, b) + F.smooth_l1_loss(a, b) + F.huber_loss(a, b)
    ),
    "layer norm": lambda a, b: F.layer_norm(a, [5], b[0], b[1]),
    "batch norm": lambda a, b: F.batch_norm(a, None, None, b[0], b[1], training=True),
    "masks": lambda a, b: a.masked_fill(b > 0, 2).tril() + torch.where(a > b, a, 0.5),
    "cumsum": lambda a, b: a.cumsum(1) * b,
    "sort": lambda a, b: a.sort().values * b.sort(0, descending=True).values,
    "order statistics": lambda a, b: a.topk(2).values.T * b.kthvalue(2).values + a.median(1)[0] * b.median(),
    "powers": lambda a, b: a**2 + a.abs() ** 1.5 + 2**b + a.abs() ** b + b**-1,
    **{name: lambda a, b, name=name: getattr(F, name)(3 * a) * b for name in ACTIVATIONS},
}
FORWARD_ONLY = {
    "positions": lambda a, b: (a.argmax(1), b.argmin(0), a.argmax(), (a > 0).float().argmax(1)),
    "any and all": lambda a, b: ((a > 1).any(1), (b > -1).all(0), (a > 0).any(), (a > -9).all()),
    "products": lambda a, b: (a.prod(1), b.prod()),
    "integer extremes": lambda a, b: ((a * 9).long().amax(1), (b * 9).int().amin(0), (a > 0).sum()),
    "casts": lambda a, b: ((a * 9).long(), (b * 9).int().double(), a.bool(), (a > 0).float(), b.double()),
    "fixed rows": lambda a, b: (a[ROWS], b[:, ROWS], a.index_select(1, LABELS), a[LABELS % 4, LABELS]),
    "own rows": lambda a, b: (a[b.argmax(0)], a.view(2, 2, 5)[(b[0] > 0).long(), :, (b[1] > 0).long()]),
    "finite": lambda a, b: (
        (a / (b > 0)).isfinite(),
        a.log().nan_to_num(),
        a.log().amax(1),
        a.log().argmax(1),
    ),
    "rounding modes": lambda a, b: (a.div(b, rounding_mode="trunc"), a.add(b, alpha=2), a.lerp(b, 0.3)),
    "ranks": lambda a, b: (a.argsort(0), b.topk(3).indices, a.kthvalue(2).indices),
    "searches": lambda a, b: (
        torch.searchsorted(a.round().sort().values, b.round()),
        torch.searchsorted(a[0].round().sort().values, b.round(), right=True),
    ),
    "scatter to one place twice": lambda a, b: a.scatter(1, (b[:, :3] > 0).long(), b),
    "bfloat16": lambda a, b: ((a.bfloat16() / 3.3).clamp(min=0.1) @ b.T.bfloat16()).float(),
    "nothing": lambda a, b: (a[:0].sum(0), torch.cat([a[:0], b])),
}


def random_pair(networks=5):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(networks, 4, 5, generator=generator) for _ in range(2)]


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("lanes", [1, 8])
def test_ops_and_their_gradients(name, lanes):
    check(with_gradient(DIFFERENTIABLE[name]), *random_pair(), lanes=lanes, rtol=2e-5, atol=5e-6)


@pytest.mark.parametrize("name", FORWARD_ONLY)
@pytest.mark.parametrize("lanes", [1, 8])
def test_ops_without_gradients(name, lanes):
    check(FORWARD_ONLY[name], *random_pair(), lanes=lanes, rtol=2e-5, atol=1e-6)


def test_the_cases_above_cover_every_op_that_is_not_elementwise():
    seen = set()
    for name in ("bmm", "mm", "cat and stack", "writes to views", "reshape of a transpose", "extremes"):
        compiled(DIFFERENTIABLE[name], *random_pair(1), ops_seen=seen)
    for function in FORWARD_ONLY.values():
        compiled(function, *random_pair(1), ops_seen=seen)
    assert {*statements.REDUCTIONS, *statements.SCATTERS, *statements.STRUCTURAL} <= seen


@settings(max_examples=25)
@given(st.tuples(*[st.integers(1, 37)] * 3), st.sampled_from([1, 4, 8, 16, 32]))
def test_tiling_and_lanes_never_change_a_bit(sizes, lanes):
    rows, inner, columns = sizes
    generator = torch.Generator().manual_seed(0)
    a, b = (
        torch.randn(3, rows, inner, generator=generator),
        torch.randn(3, inner, columns, generator=generator),
    )

    def layer(a, b):
        hidden = (a @ b).sigmoid()
        return hidden, hidden.sum(0), a.T @ hidden

    check(layer, a, b, lanes=lanes, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(
        compiled(layer, a, b, lanes=lanes), compiled(layer, a, b, lanes=2), rtol=0, atol=0
    )


def test_a_long_sum_does_not_drift():
    (total,) = compiled(torch.sum, torch.full((1, 1_000_000), 0.693))
    assert total.item() == pytest.approx(693_000, rel=1e-6)


def test_a_zero_divisor_cannot_crash_the_process():
    (quotients,) = compiled(lambda divisor: 7 // divisor, torch.tensor([[1, 1], [2**40, 0]]))
    assert quotients[0].tolist() == [7, 7]


INDEXING = {
    "brackets": lambda table, index: table[index],
    "assignment": lambda table, index: table.index_put((index,), table[:2]),
    "gather": lambda table, index: table.gather(0, index),
    "index_select": lambda table, index: table.index_select(0, index),
    "index_add": lambda table, index: table.index_add(0, index, table[:2]),
    "scatter": lambda table, index: table.scatter(0, index, 9),
    "embedding": lambda table, index: F.embedding(index, table[:, None]),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_is_refused_just_where_pytorch_refuses_it(name):
    tables, lowest = torch.arange(12.0).view(3, 4), -4 if name in ("brackets", "assignment") else 0
    check(INDEXING[name], tables, torch.tensor([[1, 2], [lowest, 3], [3, 3]]))
    for bad in (lowest - 1, 4, 2**40):
        indices = torch.tensor([[1, 2], [0, 3], [2, bad]])
        with pytest.raises((IndexError, RuntimeError)):
            INDEXING[name](tables[2], indices[2])
        with pytest.raises(Unsupported, match="out of range"):
            compiled(INDEXING[name], tables, indices)


WINDOWS = {
    "dilated": lambda x, w: F.conv2d(x, w, w[:, 0, 0, 0], (2, 1), (0, 3), (1, 2), groups=2),
    "same": lambda x, w: F.conv1d(x[:, :2, 0], w[:, :, 0], padding="same", dilation=2),
    "volume": lambda x, w: F.conv3d(x[:, None], w[:, None], stride=3),
    "transposed": lambda x, w: F.conv_transpose2d(
        x, w[:4], w[:4, 0, 0, 0], (2, 3), (1, 0), (1, 2), 2, (2, 1)
    ),
    "transposed row": lambda x, w: F.conv_transpose1d(x[:, :, 0], w[:4, :, 0], stride=2, padding=3),
    "transposed volume": lambda x, w: F.conv_transpose3d(x[:, None], w[None, :2], stride=2, output_padding=1),
    "ties": lambda x, w: F.max_pool2d(
        x - x.detach() + x.detach().round(), (3, 2), (2, 1), 1, (1, 2), ceil_mode=True
    ),
    "overhang": lambda x, w: F.avg_pool2d(x, 3, 2, 1, True) + F.avg_pool2d(x, 3, 2, 1, True, False),
    "start in the padding": lambda x, w: F.avg_pool2d(x, 2, 3, 1, True, divisor_override=3),
    "pooled volume": lambda x, w: F.max_pool3d(x, 2) + F.avg_pool3d(x, 2),
    "adaptive": lambda x, w: F.adaptive_avg_pool2d(x, (3, 4)) * F.adaptive_max_pool2d(x, (3, 4)),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_sliding_windows_and_their_gradients(name):
    generator = torch.Generator().manual_seed(0)
    x, w = (torch.randn(2, *shape, generator=generator).double() for shape in [(2, 4, 5, 6), (6, 2, 2, 3)])
    check(with_gradient(WINDOWS[name]), x, w, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a.cummax(1).values,
        lambda a, b: a.half() * 2,
        lambda a, b: a.round(decimals=1).lgamma(),
        lambda a, b: a.long() ** b.long().abs(),
    ],
)
def test_what_it_cannot_compile_it_refuses(function):
    with pytest.raises(Unsupported, match="the compiler has no"):
        compiled(function, *random_pair())


@pytest.mark.parametrize("lanes", [1, 4])
def test_the_same_ir_compiles_for_arm(monkeypatch, lanes):
    texts, native = [], machine.native
    monkeypatch.setattr(machine, "host_vectors", lambda: machine.Vectors(lanes=4, registers=32))
    monkeypatch.setattr(machine, "native", lambda text, name: texts.append(text) or native(text, name))
    check(
        with_gradient(lambda a, b: F.gelu(a[ROWS].detach() @ b.T).sigmoid() + a.sum()),
        *random_pair(),
        lanes=lanes,
        rtol=2e-5,
        atol=5e-6,
    )
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    arm = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    assert "fmla" in arm.emit_assembly(binding.parse_assembly(texts[0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_sines_powers_and_remainders_over_the_whole_range(dtype):
    generator, top = torch.Generator().manual_seed(0), math.log(torch.finfo(dtype).max)
    spread = 2 * torch.rand(3, 4, 5000, generator=generator, dtype=torch.float64) - 1
    x, y = ((0.8 * top * spread[k]).exp().to(dtype) * spread[2].sign() for k in (0, 1))
    exponent = (0.9 * top * spread[1] / x.abs().log()).to(dtype)
    sine, cosine, power, left = compiled(
        lambda x, y, e: (x.sin(), x.cos(), x.abs() ** e, x.fmod(y)), x.to(dtype), y.to(dtype), exponent
    )
    x, y, eps = x.to(dtype).double().numpy(), y.to(dtype).double().numpy(), torch.finfo(dtype).eps
    np.testing.assert_allclose(sine, np.sin(x), rtol=2 * eps, atol=1e-14)
    np.testing.assert_allclose(cosine, np.cos(x), rtol=2 * eps, atol=1e-14)
    np.testing.assert_allclose(power, abs(x) ** exponent.double().numpy(), rtol=64 * eps)
    np.testing.assert_array_equal(left, np.fmod(x, y))


def test_small_whole_powers_are_exact():
    base, exponent = torch.cartesian_prod(torch.arange(-10.0, 11), torch.arange(15.0)).double().T[:, None]
    assert compiled(torch.pow, base, exponent)[0].equal(base**exponent)
