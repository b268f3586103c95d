"""Copies a product's operand into the order in which neighbouring lanes or threads read it."""

import math
from dataclasses import replace

from population_trainer.compiler import tiling
from population_trainer.compiler.fusion import Access, Loop, Member
from population_trainer.compiler.statements import Buffer, Statement, View

LEAST_REUSE = 8  # of an operand that is worth copying


def with_staging(nests: list[Loop]) -> list[Loop]:
    """An operand whose neighbours would be read far apart is first transposed, by a nest of its own."""
    staged = []
    for nest in nests:
        members = []
        for member in nest.members:
            reads = list(member.reads)
            for k, read in enumerate(reads):
                if member.inner and (copy := _transposing(nest, member.inner, read)):
                    staged.append(copy[0])
                    reads[k] = copy[1]
            members.append(replace(member, reads=reads))
        staged.append(replace(nest, members=members))
    return staged


def _transposing(nest: Loop, inner: Loop, read: Access) -> tuple[Loop, Access] | None:
    """The nest that makes the copy, and the access that reads it."""
    fastest = tiling.vector_axis(nest)
    reuse = math.prod(size for size, stride in zip(inner.extents, read.strides, strict=True) if not stride)
    if fastest is None or read.strides[fastest] <= 1 or reuse < LEAST_REUSE:
        return None
    axes = sorted((k for k, stride in enumerate(read.strides) if stride), key=lambda axis: axis == fastest)
    extents = tuple(inner.extents[axis] for axis in axes)
    copy = View.whole(Buffer(math.prod(extents), read.buffer.dtype, read.buffer.is_shared), extents)
    source = read._replace(strides=tuple(read.strides[axis] for axis in axes))
    member = Member(
        Statement([], [], lambda cell: cell), [Access(copy.buffer, copy.strides, 0)], [source], None
    )
    strides = tuple(copy.strides[axes.index(k)] if k in axes else 0 for k in range(len(read.strides)))
    return Loop(extents, read.buffer.is_shared, members=[member]), Access(copy.buffer, strides, 0)
