"""The initial weights of many seeds from one build, whose tensor ops are recorded and run again for each.

That is exact if the seed reaches the weights only through those ops. So the recorded build gets no seed to
compute with and no generator to read, and must turn no tensor into a Python value. Whatever
needs one of those is built once for each seed instead.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from population_trainer import seeded
from population_trainer.errors import Unsupported
from population_trainer.settings import Spread
from population_trainer.state.snapshot import global_generators
from population_trainer.swept import ReadOutsideNetwork, SweptOption
from population_trainer.tensors import Tensors, for_each_network, weights_of
from population_trainer.tracing.numbers import ESCAPES
from population_trainer.tracing.private import (
    OpOverload,
    TorchDispatchMode,
    memory_of,
    schema_of,
    tree_leaves,
)

aten = torch.ops.aten
CONVERSIONS = ESCAPES | {"item", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
UNREPEATABLE = {torch.Tag.inplace_view, torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
SEED = SweptOption("seed")  # any use of it raises


class Conversions(TorchFunctionMode):
    """Notices a tensor's value becoming a Python value."""

    happened = False

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        self.happened |= func.__name__ in CONVERSIONS
        return func(*args, **kwargs or {})


class Recipe(TorchDispatchMode):
    """Running `steps` again refills the very tensors of the recorded build."""

    def __init__(self) -> None:
        super().__init__()
        self.module = nn.Module()
        self.steps: list[Callable[[], object]] = []
        self.made: dict[int, Tensor] = {}  # by their memory
        self.random: set[int] = set()
        self.keys: dict[seeded.Seeded, Any] = {}  # of the parts that draw all their seeds at once, later
        self.left_to_draw: set[int] = set()

    @classmethod
    def of(cls, build: Callable[[Any], nn.Module]) -> "Recipe | None":
        """`build` takes the seed."""
        recipe, before = cls(), global_generators()
        try:
            with _without_seeds(), seeded.deferring(recipe._defer), Conversions() as conversions, recipe:
                recipe.module = build(SEED)
                draws_in_python = global_generators() != before
        except (Exception, ReadOutsideNetwork):
            return None
        is_own = all(memory_of(parameter) in recipe.made for parameter in recipe.module.parameters())
        has_all_parts = recipe.keys.keys() <= set(recipe.module.modules())
        is_exact = is_own and has_all_parts and not (conversions.happened or draws_in_python)
        return recipe if is_exact else None

    def _defer(self, part: seeded.Seeded, key: Any) -> None:
        self.keys[part] = key
        self.left_to_draw |= set(map(memory_of, weights_of(part).values()))

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = {memory_of(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)}
        if UNREPEATABLE & set(op.tags) or kwargs.get("generator") or given & self.left_to_draw:
            raise Unsupported(str(op))
        if op is aten.lift_fresh.default:  # a literal tensor, which may be written to later
            op = aten.clone.default
        result = op(*args, **kwargs)
        results = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        if schema_of(op).is_mutable:
            if not results or any(memory_of(tensor) not in self.made for tensor in results):
                raise Unsupported(f"{op} writes to a tensor from outside")
            self.steps.append(partial(op, *args, **kwargs))
        elif not op.is_view:
            self.made |= {memory_of(tensor): tensor for tensor in results}
            if op.overloadpacket is not aten.empty:
                self.steps.append(partial(_refill, results, partial(op, *args, **kwargs)))
        if torch.Tag.nondeterministic_seeded in op.tags or given & self.random:
            self.random |= set(map(memory_of, results))
        return result

    def weights(self, spread: Spread) -> Tensors:
        seeds = spread.settings["seed"]
        parts = {
            f"{name}.".lstrip("."): part for name, part in self.module.named_modules() if part in self.keys
        }
        keys = {prefix: self.keys[part] for prefix, part in parts.items()}
        drawn_keys = self._for_each(seeds, {prefix: key for prefix, key in keys.items() if key is not SEED})
        rows = {"seed": seeds} | {f"key/{prefix}": drawn_keys.get(prefix, seeds) for prefix in parts}
        rows |= {
            f"scale/{prefix}": spread.for_each_network(part.init_scale) for prefix, part in parts.items()
        }

        def drawn(row: Tensors) -> Tensors:
            return {
                prefix + name: values
                for prefix, part in parts.items()
                for name, values in part.draw(row[f"key/{prefix}"], row[f"scale/{prefix}"]).items()
            }

        built, found = weights_of(self.module), for_each_network(drawn, rows, "parameters") if parts else {}
        found |= self._for_each(seeds, {name: t for name, t in built.items() if name not in found})
        return {name: found[name].to(values.dtype).contiguous() for name, values in built.items()}

    @torch.no_grad()
    def _for_each(self, seeds: Tensor, wanted: Tensors) -> Tensors:
        found = {name: t.detach().clone().expand(len(seeds), *t.shape) for name, t in wanted.items()}
        if not (random := {name: t for name, t in wanted.items() if memory_of(t) in self.random}):
            return found
        distinct, places = seeds.unique(return_inverse=True)
        stacks = {name: t.new_empty(len(distinct), *t.shape) for name, t in random.items()}
        with isolate_rng(include_cuda=False):
            for place, seed in enumerate(distinct.tolist()):
                torch.default_generator.manual_seed(seed)
                for step in self.steps:
                    step()
                for name, values in random.items():
                    stacks[name][place] = values
        return found | {name: values[places] for name, values in stacks.items()}


def _refill(results: list[Tensor], compute: Callable[[], Any]) -> None:
    fresh = compute()
    for result, values in zip(results, [fresh] if isinstance(fresh, Tensor) else fresh, strict=True):
        result.copy_(values)


@contextmanager
def _without_seeds() -> Iterator[None]:
    """`initial_seed`, `manual_seed` and the like reach the generator by these names, and now fail."""
    generator, stored = torch.default_generator, os.environ.get("PL_GLOBAL_SEED")
    with isolate_rng(include_cuda=False):
        os.environ["PL_GLOBAL_SEED"] = "unknown"
        torch.default_generator = torch.random.default_generator = None  # type: ignore[assignment]
        try:
            yield
        finally:
            torch.default_generator = torch.random.default_generator = generator
            os.environ.pop("PL_GLOBAL_SEED")
            os.environ.update({} if stored is None else {"PL_GLOBAL_SEED": stored})
