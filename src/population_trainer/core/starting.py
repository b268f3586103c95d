"""The weights that a fit is given to start from, with a row for each of its networks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from population_trainer.core import checkpoint, lineage
from population_trainer.core.building.factory import NetworkFactory
from population_trainer.core.errors import InputError, refuse
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors, picked

Source = Mapping[str, Tensor] | Population | str | Path | None


def weights_for(source: Source, settings: Tensors, span: slice) -> Tensors:
    """`settings` are of all the fit's networks, and the result is for those in `span`."""
    if isinstance(source, str | Path):
        return _by_seed(checkpoint.read(source, key="weights"), picked(settings, span), source)
    if isinstance(source, Population):
        return _by_seed(source, picked(settings, span), "Population")
    given = {name: torch.as_tensor(values).detach().cpu() for name, values in (source or {}).items()}
    for name, values in given.items():
        if values.shape[:1] != settings["seed"].shape:
            fix = f"the first axis must have a row for each of the {len(settings['seed']):,} networks."
            raise refuse(f"weights.{name}", list(values.shape), fix)
    return picked(given, span)


def lineage_for(
    source: Source, factory: NetworkFactory, settings: Tensors, saved: Population | None
) -> dict[str, Any]:
    """The notes on what these networks' weights were trained on. It refuses to hold any of that out."""
    if saved is not None:
        return {key: value for key, value in saved.notes.items() if key == lineage.NOTE}
    if isinstance(source, str | Path | Population):
        return {lineage.NOTE: lineage.follow(source, factory, settings)}
    return {}


def check_resumable(saved: Population, settings: Tensors) -> None:
    def matches(key: str) -> bool:
        if len(saved) == 1:  # a file from ModelCheckpoint holds just one of the run's networks
            return bool((saved.settings[key] == settings[key]).any())
        return saved.settings[key].sort().values.equal(settings[key].sort().values)

    if saved.settings.keys() != settings.keys() or not all(map(matches, settings)):
        raise InputError("ckpt_path: it holds other seeds or settings than this run trains; start a new run.")


def _by_seed(source: Population, settings: Tensors, name: str | Path) -> Tensors:
    """Where the source has several networks of one seed, its other keys must be the fit's too."""
    keys = ["seed"]
    if len(source.settings["seed"].unique()) < len(source):
        keys = list(source.settings)
    if unknown := [key for key in keys if key not in settings]:
        fix = f"it has several values of {unknown[0]}; sweep over those too, or give a single run."
        raise refuse("weights", name, fix)
    known = pd.MultiIndex.from_arrays([source.settings[key].numpy() for key in keys])
    wanted = pd.MultiIndex.from_arrays([settings[key].numpy() for key in keys])
    places = known.get_indexer(wanted)
    if (places < 0).any():
        seeds, missing = source.settings["seed"], zip(keys, wanted[int(places.argmin())], strict=True)
        fix = (
            f"it has no network with {', '.join(f'{key} {value}' for key, value in missing)}. Its seeds are "
            f"from {int(seeds.min())} to {int(seeds.max())}; set seed and replicas to some of those."
        )
        raise refuse("weights", name, fix)
    return picked(source.weights, torch.from_numpy(places))
