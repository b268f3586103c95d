"""One trace serves all networks, so they may differ only in the tensors that the population stacks."""

import inspect
from typing import Any

from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gatelab.engine.muting import Unsupported
from gatelab.engine.numbers import ESCAPES
from gatelab.heads.initialisers import SeededHead
from gatelab.population import Population
from gatelab.state.snapshot import Snapshot, global_generators

OTHER_SEEDS = 3
CONVERSIONS = ESCAPES | {"item", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}


def check_networks(population: Population) -> None:
    steps = population.progress["steps"]
    if (steps[~population.progress["stopped"]] != steps.max()).any():
        raise Unsupported("the checkpoint's networks are at different steps")
    for extras in population.extras.values():
        for path in extras.get("attributes", ()):
            raise Unsupported(f"training has changed {path}, which is not a parameter or a buffer")
    settings = population.settings_of(0)
    first = Snapshot(population.recipe.build_module(settings))
    seeds = [settings["seed"] ^ flip for flip in range(1, OTHER_SEEDS + 1)]
    if _seed_may_reach_attributes(population, first):
        seeds += population.settings["seed"].unique().tolist()
    for seed in seeds:
        other = Snapshot(population.recipe.build_module(settings | {"seed": seed}))
        for path in first.differences(other):
            raise Unsupported(f"{path} depends on the seed but is not a parameter or a buffer")


def _seed_may_reach_attributes(population: Population, built: Snapshot) -> bool:
    """False if all that is random in building a network stays in its weights, which spares building each."""
    recipe = population.recipe
    with isolate_rng(include_cuda=False), _Conversions() as conversions:
        before = global_generators()
        head = recipe.build_unseeded(recipe.task, population.settings_of(0)).head
        draws_in_python = global_generators() != before
    # A SeededHead promises to use its seed in `draw` alone.
    takes_seed = "seed" in inspect.signature(type(head)).parameters and not isinstance(head, SeededHead)
    has_plain_tensors = any(
        isinstance(place.value, Tensor) and not built.is_weight(path) for path, place in built.places.items()
    )
    return draws_in_python or conversions.happened or takes_seed or has_plain_tensors


class _Conversions(TorchFunctionMode):
    """Notices a tensor's value becoming a Python value."""

    happened = False

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        self.happened |= func.__name__ in CONVERSIONS
        return func(*args, **kwargs or {})
