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

from population_trainer.core.building import seeded
from population_trainer.core.errors import Unsupported
from population_trainer.core.grid.settings import GroupSettings
from population_trainer.core.grid.swept import CannotFold, SweptOption, building
from population_trainer.core.state.snapshot import global_generators
from population_trainer.core.tensors import ESCAPES, Tensors, for_each_network, weights_of
from population_trainer.core.torch_internals import (
    OpOverload,
    TorchDispatchMode,
    memory_of,
    schema_of,
    tree_leaves,
    tree_map_only,
)

aten = torch.ops.aten
CONVERSIONS = ESCAPES | {"item", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
UNREPEATABLE = {torch.Tag.inplace_view, torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
SEED = SweptOption("seed")  # any use of it raises


class Conversions(TorchFunctionMode):
    """Notices a tensor's value becoming a Python value."""

    def __init__(self, matters: Callable[[Any], bool] = lambda _: True) -> None:
        super().__init__()
        self.matters, self.happened = matters, False

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        self.happened |= func.__name__ in CONVERSIONS and self.matters(args)
        return func(*args, **kwargs or {})


class Recipe(TorchDispatchMode):
    """Running `steps` again refills those tensors of the recorded build that depend on the generator."""

    def __init__(self) -> None:
        super().__init__()
        self.module = nn.Module()
        self.steps: list[Callable[[], object]] = []
        self.made: dict[int, Tensor] = {}  # by their memory
        self.random: set[int] = set()
        self.fillings: list[seeded.Filling] = []  # which are made later, for all seeds at once
        self.left_to_fill: set[int] = set()

    @classmethod
    def of(cls, build: Callable[[Any], nn.Module]) -> "Recipe | None":
        """`build` takes the seed."""
        recipe, before = cls(), global_generators()
        conversions = Conversions(
            lambda given: bool(_memories(given) & (recipe.random | recipe.left_to_fill))
        )
        try:
            with _without_seeds(), seeded.deferring(recipe._defer), conversions, recipe:
                recipe.module = build(SEED)
                draws_in_python = global_generators() != before
        except (Exception, CannotFold):
            return None
        is_own = _memories(list(recipe.module.parameters())) <= recipe.made.keys()
        has_all_parts = {filling.part for filling in recipe.fillings} <= set(recipe.module.modules())
        return recipe if is_own and has_all_parts and not (conversions.happened or draws_in_python) else None

    def _defer(self, filling: seeded.Filling) -> None:
        self.fillings.append(filling)
        self.left_to_fill |= _memories(weights_of(filling.part))

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = _memories((args, kwargs))
        is_random = bool(given & self.random) or torch.Tag.nondeterministic_seeded in op.tags
        if given & self.left_to_fill or (
            is_random and (UNREPEATABLE & set(op.tags) or kwargs.get("generator"))
        ):
            raise Unsupported(str(op))
        if not is_random or op.is_view:
            result = op(*args, **kwargs)
        elif schema_of(op).is_mutable:
            result = self._write(op, args, kwargs)
        else:
            compute = self._call_of(op, args, kwargs)
            self.steps.append(partial(_refill, result := compute(), compute))
            self.random |= _memories(result)
        if not (op.is_view or schema_of(op).is_mutable) or op is aten.lift_fresh.default:
            self.made |= {memory_of(leaf): leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)}
        return result

    def _write(self, op: OpOverload, args: tuple, kwargs: dict[str, Any]) -> Any:
        if "out" in kwargs or (memory := memory_of(args[0])) not in self.made:
            raise Unsupported(f"{op} writes to a tensor from outside")
        if memory not in self.random:  # each seed must find it as it is now
            self.steps.append(partial(self.made[memory].copy_, self.made[memory].clone()))
            self.random.add(memory)
        self.steps.append(self._call_of(op, args, kwargs))
        return self.steps[-1]()

    def _call_of(self, op: OpOverload, args: tuple, kwargs: dict[str, Any]) -> Callable[[], Any]:
        """With copies of the fixed tensors, which the build may yet change."""
        args, kwargs = tree_map_only(
            Tensor, lambda t: t if memory_of(t) in self.random else t.clone(), (args, kwargs)
        )
        return partial(op, *args, **kwargs)

    def weights(self, group_settings: GroupSettings) -> Tensors:
        seeds, prefixes = (
            group_settings.settings["seed"],
            {part: name for name, part in self.module.named_modules()},
        )
        keys = self._for_each(
            seeds, {str(k): f.key for k, f in enumerate(self.fillings) if f.key is not SEED}
        )
        rows = dict(group_settings.settings)
        for place, filling in enumerate(self.fillings):
            rows[f"key/{place}"] = keys.get(str(place), seeds)
            rows[f"scale/{place}"] = group_settings.for_each_network(filling.scale)

        def drawn(row: Tensors) -> Tensors:
            with building(row):  # a head's scaling reads its fold there
                return {
                    f"{prefixes[part]}.{name}".lstrip("."): values
                    for place, (part, draw, *_) in enumerate(self.fillings)
                    for name, values in draw(row[f"key/{place}"], row[f"scale/{place}"]).items()
                }

        built = weights_of(self.module)
        found = for_each_network(drawn, rows, "parameters") if self.fillings else {}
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


def _memories(things: Any) -> set[int]:
    return {
        memory_of(leaf) for leaf in tree_leaves(things) if isinstance(leaf, Tensor | torch.UntypedStorage)
    }


def _refill(results: Any, compute: Callable[[], Any]) -> None:
    if isinstance(results, Tensor):
        results.copy_(compute())
    else:
        for result, values in zip(results, compute(), strict=True):
            if values is not None:  # the workspace of an LSTM, which only its gradient needs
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
