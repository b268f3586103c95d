"""How to build each network of a population, and its initial weights."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from population_trainer.core import lightning_internals
from population_trainer.core.building.initialising import Recipe
from population_trainer.core.building.seeded import Seeded
from population_trainer.core.data.source import DataSource
from population_trainer.core.data.variants import is_of_data, names_taken_by
from population_trainer.core.errors import InputError, check_lightning_import, refuse
from population_trainer.core.grid import varying
from population_trainer.core.grid.lookout import splitting_if_seen_through
from population_trainer.core.grid.settings import Choices, GroupSettings, labels_of, settings_of
from population_trainer.core.grid.swept import building
from population_trainer.core.seeding import seed_all
from population_trainer.core.statistics.folds import FOLD
from population_trainer.core.tensors import Ragged, Tensors, check_size, picked, shapes_of, weights_of

Result = TypeVar("Result")


@dataclass
class NetworkFactory:
    make_module: Callable[..., LightningModule]
    data_source: DataSource
    keywords: list[str] = field(default_factory=list)  # the settings that `make_module` takes as arguments
    choices: Choices = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.make_module, nn.Module) or not callable(self.make_module):
            raise InputError("make_module must build each network; pass the module's class, or a function.")

    def build(self, settings: dict[str, Any], is_set_up: bool = True) -> Any:
        """The untrained network for a seed and a value of each key."""
        with isolate_rng(include_cuda=False):
            seed_all(settings["seed"])
            return self.build_unseeded(settings, is_set_up)

    def build_unseeded(self, settings: dict[str, Any], is_set_up: bool = True) -> Any:
        module = self._made(settings, is_set_up)
        return module.to(torch.float64) if self.data_source.dtype == torch.float64 else module

    def _made(self, settings: dict[str, Any], is_set_up: bool = True) -> LightningModule:
        with building(settings):
            module = self.make_module(**{key: settings[key] for key in self.keywords})
        check_lightning_import("make_module", module)
        if not isinstance(module, LightningModule):
            raise InputError(f"make_module gives a {type(module).__name__}; it must give a LightningModule.")
        if is_set_up and has_setup(module):
            self._set_up(module, settings)
        if any(map(nn.parameter.is_lazy, module.parameters())) and (is_set_up or not has_setup(module)):
            raise InputError("model: it has a lazy layer; give each layer its size.")
        return module

    def _set_up(self, module: LightningModule, settings: dict[str, Any]) -> None:
        """As Lightning does before it makes the optimisers, since these hooks may add layers."""
        with self.data_source.of_network(settings).lent() as data:
            lightning_internals.attach(self.data_source.idle_trainer, module, data)
            module.prepare_data()
            module.setup("fit")
            module.configure_model()
        module.trainer = None

    def group_settings_of(self, settings: Tensors) -> GroupSettings:
        keys = [key for key in settings if key != "seed" and key not in self.data_source.grid]
        # A key of a config reaches the module through that config, and not as a keyword.
        unread = [key for key in self.data_source.varied if not (key in self.keywords or is_of_data(key))]
        return GroupSettings(settings, self.choices, keys, unread)

    def in_groups(
        self, settings: Tensors, groups: list[Tensor], work: Callable[[Tensor, GroupSettings], Result]
    ) -> Iterator[tuple[Tensor, Result]]:
        """Does `work` on each group of networks, or on its sides if it has to split."""
        waiting = list(groups)
        while waiting:
            members = waiting.pop(0)
            group_settings = self.group_settings_of(picked(settings, members))
            try:
                yield members, work(members, group_settings)
            except varying.Split as split:
                waiting[:0] = [members[side] for side in group_settings.sides_of(split)]

    def initial_weights(self, settings: Tensors) -> Any:
        """They are `Ragged` if the networks differ in shape."""
        count, values = len(settings["seed"]), 0
        by_shape: dict[frozenset, list[tuple[Tensor, Tensors]]] = {}
        for members, part in self.in_groups(
            settings, [torch.arange(count)], lambda _, s: self._weights_of(s)
        ):
            if len(members) == count:
                return part
            values += sum(map(torch.numel, part.values()))
            check_size(count, values // count, "parameters")
            by_shape.setdefault(shapes_of(part), []).append((members, part))
        weights = Ragged(torch.zeros(count, dtype=torch.int64), [])
        for pieces in by_shape.values():
            members, order = torch.cat([members for members, _ in pieces]).sort()
            weights.which[members] = len(weights.stacks)
            weights.stacks.append(
                {name: torch.cat([p[name] for _, p in pieces])[order] for name in pieces[0][1]}
            )
        return weights if len(by_shape) > 1 else weights.stacks[0]

    def _weights_of(self, group_settings: GroupSettings) -> Tensors:
        """A `Varying` that met a tensor would have split, so only seeds and `Seeded` scales count."""
        with splitting_on_errors(group_settings):
            module = self.build(values := group_settings.values())
        first, settings = _detached(module), group_settings.settings
        seeds = settings["seed"]
        if has_setup(module) and (of_data := labels_of(settings, list(self.data_source.varied))).any():
            raise varying.Split(of_data.tolist())  # `setup` may read the data module
        check_size(len(seeds), sum(map(torch.numel, first.values())), "parameters")
        recipe = Recipe.of(lambda seed: self._made(values | {"seed": seed})) if len(seeds) > 1 else None
        if recipe:
            weights = recipe.weights(group_settings)
            # The last net: the first network was also built in the ordinary way.
            if weights.keys() == first.keys() and all(
                t.equal(weights[n][0].to(t.dtype)) for n, t in first.items()
            ):
                return {name: weights[name].to(values.dtype) for name, values in first.items()}
        for scale in varying.among(
            [part.init_scale for part in module.modules() if isinstance(part, Seeded)]
        ):
            scale.split()
        # A fold reaches the weights where a head is scaled by its training rows.
        own = {key: settings[key] for key in ("seed", FOLD) if key in settings}
        distinct = GroupSettings(own, {}, list(own))
        others = (values | settings_of(own, {}, network) for network in distinct.firsts[1:].tolist())
        networks = [first, *(_detached(self.build(other)) for other in others)]
        if len(networks) > 1 and (name := _shared_parameter(module, networks[-1])):
            raise InputError(
                f"make_module gives every network the same {name}; build its layers inside the call."
            )
        if len(set(shapes := [str([(n, t.shape) for n, t in each.items()]) for each in networks])) > 1:
            raise varying.Split([shapes[place] for place in distinct.which.tolist()])
        return {name: torch.stack([each[name] for each in networks])[distinct.which] for name in first}


def keywords_for(
    make_module: Callable[..., Any], grid: Mapping[str, Any], of_data: Collection[str]
) -> list[str]:
    """The keys of `grid` that it gets: all but those that only the data names."""
    if not (grid and callable(make_module)):
        return []
    named = names_taken_by(make_module)
    keywords = [key for key in grid if key in named or key not in of_data]
    for key in keywords:
        try:
            inspect.signature(make_module).bind_partial(**{key: None})
        except TypeError:
            fix = "nothing takes this argument; name it in make_module, or in a function given as datamodule."
            raise refuse(f"grid.{key}", grid[key], fix) from None
    return keywords


def has_setup(module: LightningModule) -> bool:
    return is_overridden("setup", module) or is_overridden("configure_model", module)


@contextmanager
def splitting_on_errors(group_settings: GroupSettings) -> Iterator[None]:
    """Code that cannot take a `Varying` gets plain values instead. A fault of its own then shows again."""
    try:
        with (
            splitting_if_seen_through(group_settings.by_one_key) if len(group_settings) > 1 else nullcontext()
        ):
            yield
    except Exception:
        if len(group_settings) > 1:
            raise group_settings.by_one_key() from None
        raise


def _detached(module: nn.Module) -> Tensors:
    return {name: values.detach() for name, values in weights_of(module).items()}


def _shared_parameter(module: nn.Module, other: Tensors) -> str | None:
    return next(
        (
            name
            for name, p in module.named_parameters()
            if p.numel() and name in other and p.is_set_to(other[name])
        ),
        None,
    )
