"""Records the ATen ops that a function runs, as a graph over named tensors.

This does the job of `make_fx` in a small fraction of its time, which matters when a sweep traces a dozen
models, and it is where ops that no graph can stand for are refused.
"""

import operator
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate, map_arg

from population_trainer.core.errors import Unsupported
from population_trainer.core.tensors import Tensors
from population_trainer.core.torch_internals import (
    OpOverload,
    TorchDispatchMode,
    is_view,
    memory_of,
    schema_of,
    tree_map_only,
)

aten = torch.ops.aten
#: Gives a function that computes an op from simpler ones, or None to keep the op.
Decomposer = Callable[[OpOverload], Callable[..., Any] | None]
PRODUCTS = {aten.mm.default, aten.addmm.default, aten.bmm.default}
SHAPE_ONLY = {
    *(aten.ones_like, aten.zeros_like, aten.full_like, aten.empty_like),
    *(aten.new_ones, aten.new_zeros, aten.new_full, aten.new_empty),
}


_RECORDING: ContextVar["_Recorder"] = ContextVar("recording")


class WritesConstant(Unsupported):
    def __init__(self, memory: int) -> None:
        super().__init__("the step changes a tensor that its module and its callbacks do not hold")
        self.memory = memory


@dataclass
class Program:
    """Each node's `meta["value"]` is what it gave while being recorded."""

    graph: fx.Graph
    inputs: list[str]  # the names of the graph's placeholders, constants included
    outputs: list[str]
    constants: Tensors
    mutated: set[str]

    @cached_property
    def _function(self) -> Callable[..., tuple[Tensor, ...]]:
        return fx.GraphModule({}, self.graph).forward

    def __call__(self, tensors: Tensors) -> Tensors:
        """Runs it with PyTorch, leaving `tensors` as they are."""
        return dict(zip(self.outputs, self._function(*self._arguments(tensors)), strict=True))

    def run_once(self, tensors: Tensors) -> Tensors:
        """The same node by node, which spares writing it out as Python but frees nothing on the way."""
        values = dict(zip(self.graph.find_nodes(op="placeholder"), self._arguments(tensors), strict=True))
        for node in self.graph.nodes:
            if node.op == "call_function":
                args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = node.target(*args, **kwargs)
        results: Any = map_arg(self.graph.output_node().args[0], values.__getitem__)
        return dict(zip(self.outputs, results, strict=True))

    def _arguments(self, tensors: Tensors) -> list[Tensor]:
        tensors = self.constants | tensors
        return [tensors[name].clone() if name in self.mutated else tensors[name] for name in self.inputs]

    @property
    def results(self) -> Tensors:
        """The outputs as they were when it was recorded."""
        nodes: Any = self.graph.output_node().args[0]
        return {name: node.meta["value"] for name, node in zip(self.outputs, nodes, strict=True)}

    @property
    def values_made(self) -> int:
        results = [node.meta["value"] for node in self.graph.nodes if node.op == "call_function"]
        return sum(r.numel() for r in results if isinstance(r, Tensor) and not is_view(r))

    @property
    def operations(self) -> int:
        """Roughly how much arithmetic it does."""
        products: Any = [node for node in self.graph.nodes if node.target in PRODUCTS]
        lengths = [(node.meta["value"].numel(), node.args[-1].meta["value"].shape[-2]) for node in products]
        filters: Any = self.graph.find_nodes(op="call_function", target=aten.convolution.default)
        lengths += [(3 * n.meta["value"].numel(), n.args[1].meta["value"][0].numel()) for n in filters]
        return self.values_made + sum(cells * inner for cells, inner in lengths)

    @cached_property
    def rounds_to_bfloat16(self) -> bool:
        return any(node.kwargs.get("dtype") == torch.bfloat16 for node in self.graph.nodes)

    @cached_property
    def text(self) -> Hashable:
        """Equal for programs that make the same ops on the same inputs."""
        places = {node: place for place, node in enumerate(self.graph.nodes)}
        calls = [node for node in places if node.op != "placeholder"]
        ops = [(node.target, map_arg((node.args, node.kwargs), lambda n: [places[n]])) for node in calls]
        inputs = [
            (t.shape, t.dtype, t.flatten().contiguous().view(torch.uint8).numpy().tobytes())
            if (t := self.constants.get(name)) is not None
            else name
            for name in self.inputs
        ]
        return repr(ops), *inputs, *self.outputs

    def with_outputs(self, is_kept: Callable[[str], bool]) -> "Program":
        """Without the other outputs, and without the ops and the inputs that only they need."""
        if all(map(is_kept, self.outputs)):
            return self
        graph = fx.Graph()
        results: Any = graph.graph_copy(self.graph, {})
        kept = {name: node for name, node in zip(self.outputs, results, strict=True) if is_kept(name)}
        graph.output(tuple(kept.values()))
        graph.eliminate_dead_code()
        inputs = dict(zip(graph.find_nodes(op="placeholder"), self.inputs, strict=True))
        for node in [node for node in inputs if not node.users]:
            graph.erase_node(node)
            del inputs[node]
        constants = {name: value for name, value in self.constants.items() if name in inputs.values()}
        return Program(graph, list(inputs.values()), list(kept), constants, self.mutated)

    def to(self, device: torch.device) -> "Program":
        graph = fx.Graph()
        graph.output(graph.graph_copy(self.graph, {}))
        for node in graph.nodes:
            if node.kwargs.get("device") is not None:
                node.update_kwarg("device", device)
        constants = {name: value.to(device) for name, value in self.constants.items()}
        return Program(graph, self.inputs, self.outputs, constants, self.mutated)


def record(function: Callable[[], Tensors], inputs: Tensors) -> Program:
    """What `function` does with `inputs`, op for op, writes included."""
    token = _RECORDING.set(recorder := _Recorder(inputs))
    try:
        return recorder.run(function)
    finally:
        _RECORDING.reset(token)


def add_input(name: str, value: Tensor) -> None:
    """Makes a tensor an input of the recording that is under way, for one that is found to be needed late."""
    _RECORDING.get().add_source(name, value)


def is_written(value: Tensor) -> bool:
    """In the recording that is under way."""
    return memory_of(value) in _RECORDING.get().written


def writes_so_far() -> int:
    return _RECORDING.get().writes


def program_for(value: Tensor) -> Program | None:
    """What has led to a value in the recording that is under way, unless a write had a part in it."""
    recorder = _RECORDING.get()
    needed, waiting = set(), [recorder._node(value)]
    while waiting:
        if (node := waiting.pop()) not in needed:
            needed.add(node)
            waiting += node.all_input_nodes
    if any(memory_of(t) in recorder.written for node in needed for t in _tensors_in([node.meta["value"]])):
        return None
    graph, nodes = fx.Graph(), [node for node in recorder.graph.nodes if node in needed]
    copies: dict[fx.Node, fx.Node] = {}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output((copies[recorder._node(value)],))
    inputs = [recorder.sources[node][0] for node in nodes if node in recorder.sources]
    constants = {name: t for name, t in recorder.constants.items() if name in inputs}
    return Program(graph, inputs, ["value"], constants, set())


def updates_among(programs: Iterable[str]) -> list[str]:
    """The names of those that a step chooses between."""
    return [name for name in programs if name.partition("/")[0] == "update"]


def updates_at(programs: Iterable[str], steps: int, variants: Tensor | None) -> list[str]:
    """The name of the program for each of some steps."""
    names = updates_among(programs)
    return names[:1] * steps if variants is None else [names[place] for place in variants.tolist()]


def simplify(
    program: Program,
    inputs: Tensors,
    decomposer: Decomposer,
    keep: Callable[[Tensors, Tensors], Tensors] = lambda outputs, _inputs: outputs,
) -> Program:
    """What `keep` makes of a program's outputs, without writes, constant arithmetic or repeats."""
    function = torch.func.functionalize(lambda tensors: keep(program.run_once(tensors), tensors))
    return _Simplifier(inputs, decomposer).run(lambda: function(inputs | program.constants))


def _tensors_in(arguments: Iterable[Any]) -> list[Tensor]:
    found: list[Any] = []
    map_aggregate(tuple(arguments), found.append)
    return [item for item in found if isinstance(item, Tensor)]


def _layout_of(value: Tensor) -> tuple:
    return value.dtype, value.shape, value.stride(), value.storage_offset()


def _honest_batch_norm(*args: Any) -> tuple[OpOverload, tuple]:
    """`native_batch_norm` writes to its running statistics without saying so. These say when they do."""
    running_mean, is_training = args[3], args[5]
    if running_mean is None:
        return aten._native_batch_norm_legit.no_stats, args[:3] + args[5:]
    if not is_training:
        return aten._native_batch_norm_legit_no_training.default, args[:5] + args[6:]
    return aten._native_batch_norm_legit.default, args


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Tensors) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.nodes: dict[int, fx.Node] = {}
        self.alive: list[Tensor] = []  # so that no id is reused
        self.sources: dict[fx.Node, tuple[str, Tensor]] = {}
        self.written: set[int] = set()
        self.writes = 0  # to the weights
        self.constants: Tensors = {}
        self.first_in: dict[int, fx.Node] = {}  # by memory
        for name, value in inputs.items():
            self.add_source(name, value)

    def run(self, function: Callable[[], Tensors]) -> Program:
        with self:
            results = function()
        self.graph.output(tuple(self._node(value) for value in results.values()))
        self.graph.eliminate_dead_code()
        for node in [node for node in self.sources if not node.users]:
            self.graph.erase_node(node)
        used = [self.sources[node] for node in self.graph.find_nodes(op="placeholder")]
        mutated = {name for name, value in self.sources.values() if memory_of(value) in self.written}
        inputs = [name for name, *_ in used]
        constants = {name: value.detach() for name, value in self.constants.items() if name in inputs}
        return Program(self.graph, inputs, list(results), constants, mutated)

    def add_source(self, name: str, value: Tensor) -> None:
        last = next(reversed(self.sources), None)
        with self.graph.inserting_after(last):
            node = self.graph.placeholder(f"tensor{len(self.sources)}")
        self.sources[node] = name, value
        self._bind(value, node)

    def _bind(self, result: Any, node: fx.Node) -> None:
        node.meta.setdefault("value", result)
        if isinstance(result, Tensor):
            self.nodes[id(result)] = node
            self.alive.append(result)
            self.first_in.setdefault(memory_of(result), node)
        elif isinstance(result, list | tuple):
            for index, item in enumerate(result):
                self._bind(item, self._add_call(operator.getitem, (node, index), {}))

    def _node(self, argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        if id(argument) not in self.nodes:
            first = self.first_in.get(memory_of(argument))
            if first is None or self._name_of(first).startswith(("constant/", "data/")):
                name = f"constant/{len(self.constants)}"
                self.constants[name] = argument
                self.add_source(name, argument)
            elif _layout_of(first.meta["value"]) == _layout_of(argument):  # as `nn.Parameter(x)` is
                self._bind(argument, first)
            else:
                raise Unsupported("the step reaches a tensor's memory through an untracked alias")
        return self.nodes[id(argument)]

    def _name_of(self, node: fx.Node) -> str:
        return self.sources[node][0] if node in self.sources else ""

    def _note_write(self, memory: int) -> None:
        """Before it is made, so that the user's own tensors stay as they are."""
        name = self._name_of(self.first_in[memory])
        if name.startswith("data/"):
            raise Unsupported("the step writes to its batch; use x = x - 1 in place of x -= 1")
        if name in self.constants:
            raise WritesConstant(memory)
        self.written.add(memory)
        self.writes += name.startswith("weights/")

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Unsupported(
                f"{op} draws from a generator; use rand, randn, randint or multinomial, without one"
            )
        if torch.Tag.data_dependent_output in op.tags:
            raise Unsupported(
                "the step turns a tensor into a Python value, as `if` and float() do; use torch.where"
            )
        is_plain_index = op is aten.index.Tensor and all(t.dtype != torch.bool for t in _tensors_in(args[1]))
        if torch.Tag.dynamic_output_shape in op.tags and not is_plain_index:
            raise Unsupported(f"a shape in the step depends on the data ({op}); multiply by a mask instead")
        if op is aten.lift_fresh.default:  # a literal tensor, which the step is free to write to
            op = aten.clone.default
        elif op is aten.native_batch_norm.default:
            op, args = _honest_batch_norm(*args)
        return self._call(op, args, kwargs)

    def _call(self, op: OpOverload, args: tuple, kwargs: dict[str, Any]) -> Any:
        arguments = map_aggregate((args, kwargs), self._node)
        if schema_of(op).is_mutable:
            formal = schema_of(op).arguments
            given = dict(zip((argument.name for argument in formal), args, strict=False)) | kwargs
            targets = [given.get(a.name) for a in formal if a.alias_info and a.alias_info.is_write]
            for target in _tensors_in(targets):
                self._note_write(memory_of(target))
        result = op(*args, **kwargs)
        self._bind(result, self._add_call(op, *arguments))
        return result

    def _add_call(self, op: Any, args: tuple, kwargs: dict[str, Any]) -> fx.Node:
        """fx would search the arguments for symbols and work out a name, which outlasts the op."""
        node = self.graph.create_node("call_function", op, name="value")
        node.args = args
        if kwargs:
            node.kwargs = kwargs
        return node


class _Simplifier(_Recorder):
    def __init__(self, inputs: Tensors, decomposer: Decomposer) -> None:
        super().__init__(inputs)
        self.decomposer = decomposer
        self.decomposing: set[OpOverload] = set()
        self.known: dict[str, Any] = {}
        self.variable = set(self.nodes)

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = _tensors_in([args, kwargs])
        if op.overloadpacket in SHAPE_ONLY or not any(id(tensor) in self.variable for tensor in tensors):
            return op(*args, **kwargs)
        if op is aten.clone.default and args[0].is_contiguous():
            return self._again(args[0])
        key = repr((op, map_aggregate((args, kwargs), self._node)))
        if key in self.known:
            return tree_map_only(Tensor, self._again, self.known[key])
        self.known[key] = self._decompose_or_call(op, args, kwargs)
        return self.known[key]

    def _again(self, value: Tensor) -> Tensor:
        """The same node as a new tensor, since the layers above take each result for their own."""
        twin = value.detach()
        if id(value) in self.variable:
            self._bind(twin, self.nodes[id(value)])
            self.variable.add(id(twin))
        return twin

    def _decompose_or_call(self, op: OpOverload, args: tuple, kwargs: dict[str, Any]) -> Any:
        # PyTorch's table can lead from an op to a primitive and back again.
        if op not in self.decomposing and (decomposition := self.decomposer(op)):
            self.decomposing.add(op)
            with self:
                result = decomposition(*args, **kwargs)
            self.decomposing.remove(op)
            if result is not NotImplemented:
                return result
        result = self._call(op, args, kwargs)
        self.variable.update(map(id, _tensors_in([result])))
        return result
