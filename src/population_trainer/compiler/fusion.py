"""Groups statements into loop nests, so that most values never leave the registers.

A statement joins the loop of its readers when they all read each of its cells exactly once, in the same
loop and at the same index. Fusing never reorders arithmetic, so it cannot change a result.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from population_trainer.compiler.statements import Buffer, Shape, Statement, View


class Access(NamedTuple):
    buffer: Buffer
    strides: Shape  # along the axes of the loop that makes the access
    offset: int


@dataclass(eq=False)
class Member:
    statement: Statement
    targets: list[Access]
    reads: list[Access]
    inner: "Loop | None"  # a reduction's own loop


@dataclass(eq=False)
class Loop:
    extents: Shape  # none is 1; an inner loop's start with those of its nest
    is_shared: bool
    nest: "Loop | None" = None  # None for a nest itself, whose last member's targets are stored
    members: list[Member] = field(default_factory=list)

    def all_members(self) -> list[Member]:
        return self.members + [m for member in self.members if member.inner for m in member.inner.members]


def fuse(statements: list[Statement]) -> list[Loop]:
    writers = Counter(statement.targets[0].buffer for statement in statements)
    readers: dict[Buffer, set[tuple[Loop, Access | None]]] = defaultdict(set)
    nests: list[Loop] = []
    for statement in reversed(statements):
        target = statement.targets[0]
        if not math.prod(target.shape) or not (target.buffer.name or readers[target.buffer]):
            continue
        is_temporary = target.buffer.name is None and writers[target.buffer] == 1
        host = _host(statement, readers[target.buffer]) if is_temporary else None
        if host is None:
            axes = [axis for axis, size in enumerate(target.shape) if size > 1]
            host = Loop(tuple(target.shape[axis] for axis in axes), target.buffer.is_shared), axes
            nests.insert(0, host[0])
        loop, axes = host
        over = [len(target.shape) + axis for axis, size in enumerate(statement.over or ()) if size != 1]
        inner = None
        if over:
            inner = Loop(
                loop.extents + tuple(statement.operands[0].shape[axis] for axis in over), loop.is_shared, loop
            )
        reads = [_access(view, axes + over) for view in statement.reads]
        for view, access in zip(statement.reads, reads, strict=True):
            readers[view.buffer].add((inner or loop, None if view is statement.lookup else access))
        loop.members.insert(
            0, Member(statement, [_access(view, axes) for view in statement.targets], reads, inner)
        )
    return nests + _defer_unsafe_writes(nests, readers)


def _access(view: View, axes: list[int]) -> Access:
    return Access(view.buffer, tuple(view.strides[axis] for axis in axes), view.offset)


def _host(statement: Statement, readers: set[tuple[Loop, Access | None]]) -> tuple[Loop, list[int]] | None:
    """The loop that the statement can join, and the statement's axis for each of the loop's."""
    (loop, access), target = next(iter(readers)), statement.targets[0]
    if len(readers) > 1 or access is None or access.offset or loop.is_shared != target.buffer.is_shared:
        return None
    if loop.nest and math.prod(statement.over or ()) != 1:  # inside another reduction it could not be tiled
        return None
    own = {(target.strides[axis], size): axis for axis, size in enumerate(target.shape) if size > 1}
    wanted = list(zip(access.strides, loop.extents, strict=True))
    return (loop, [own[key] for key in wanted]) if sorted(wanted) == sorted(own) else None


def _defer_unsafe_writes(
    nests: list[Loop], readers: dict[Buffer, set[tuple[Loop, Access | None]]]
) -> list[Loop]:
    """An output is written in place unless something still needs the old value; then it is copied last."""
    order, copies = {nest: position for position, nest in enumerate(nests)}, []
    for nest in nests:
        targets = nest.members[-1].targets
        for k, target in enumerate(targets):
            later = {read for read in readers[target.buffer] if order[read[0].nest or read[0]] >= order[nest]}
            if target.buffer.name and later - {(nest, target)}:
                targets[k] = target._replace(
                    buffer=Buffer(target.buffer.size, target.buffer.dtype, is_shared=False)
                )
                copy = Statement([], [], lambda cell: cell)
                copies.append(Loop(nest.extents, False, members=[Member(copy, [target], [targets[k]], None)]))
    return copies
