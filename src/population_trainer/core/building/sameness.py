"""One trace serves all networks, so they may differ only in the tensors that the population stacks."""

import inspect
from typing import Any

from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from population_trainer.core.building.factory import NetworkFactory
from population_trainer.core.building.initialising import Conversions
from population_trainer.core.building.seeded import Seeded
from population_trainer.core.errors import Unsupported
from population_trainer.core.state.snapshot import Snapshot, global_generators

SAMPLED_SEEDS = 3


def check_networks(factory: NetworkFactory, all_seeds: Tensor, settings: dict[str, Any]) -> None:
    """`settings` are the first network's."""
    first, seeds = Snapshot(factory.build(settings)), all_seeds.unique().tolist()
    if len(seeds) > SAMPLED_SEEDS and not _seed_may_reach_attributes(factory, settings, first):
        seeds = seeds[:SAMPLED_SEEDS]
    for seed in seeds:
        other = Snapshot(factory.build(settings | {"seed": seed}))
        for path in first.differences(other):
            raise Unsupported(f"{path} depends on the seed but is not a parameter or a buffer")


def _seed_may_reach_attributes(factory: NetworkFactory, settings: dict[str, Any], built: Snapshot) -> bool:
    """False if all that is random in building a network stays in its weights, which spares building each."""
    with isolate_rng(include_cuda=False), Conversions() as conversions:
        before = global_generators()
        module = factory.build_unseeded(settings)
        draws_in_python = global_generators() != before
    # A `Seeded` part promises to use its seed in `draw` alone.
    kinds = {type(part) for part in module.modules() if not isinstance(part, Seeded)}
    takes_seed = any("seed" in inspect.signature(kind).parameters for kind in kinds)
    has_plain_tensors = any(
        isinstance(place.value, Tensor) and not built.is_weight(path) for path, place in built.places.items()
    )
    return draws_in_python or conversions.happened or takes_seed or has_plain_tensors
