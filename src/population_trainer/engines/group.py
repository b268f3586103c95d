"""The networks that an engine is training, and how their state gets back into the whole population."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from population_trainer.core import checkpoint
from population_trainer.core.fit import Fit
from population_trainer.core.grid.varying import Split
from population_trainer.core.population import Population
from population_trainer.core.system.autosave import Autosave
from population_trainer.core.tensors import picked
from population_trainer.engines.context import RunContext
from population_trainer.engines.logs import publisher
from population_trainer.engines.logs.bookmark import Bookmark
from population_trainer.engines.logs.publisher import Publisher


class PopulationFit:
    """The population, with what its groups have in common."""

    def __init__(
        self, population: Population, fit: Fit, context: RunContext, show_progress: Callable[[float], None]
    ) -> None:
        self.population, self.fit, self.context, self.show_progress = population, fit, context, show_progress
        self.autosave = Autosave()
        self.finished = 0  # networks
        self.publisher: Publisher | None = None
        if context.followed:
            self.publisher = Publisher(
                population, fit.max_steps, context.followed, context.observer.on_curves
            )
        elif fit.logger and rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            self.publisher = publisher.for_logger(
                population, fit.max_steps, fit.logger, Bookmark(context.folder)
            )

    def turn_to(self, members: Tensor, fits: Sequence[Fit]) -> None:
        """Splits a group unless its networks have one shape, and one of the `fits`."""
        own = [fits[member] for member in members.tolist()] if len(fits) > 1 else [self.fit]
        if len(set(own)) > 1:
            raise Split(own)
        if len((shapes := self.population.shapes[members]).unique()) > 1:
            raise Split(shapes.tolist())
        own[0].interruption = self.fit.interruption  # the one that is listening
        self.fit = own[0]
        self.fit.data_source.choose(picked(self.population.settings, int(members[0])))

    def save(self) -> None:
        if self.fit.folder:
            checkpoint.save(self.fit.folder / checkpoint.LAST, self.population)

    def publish(self) -> None:
        """Once all have been trained."""
        if self.publisher:
            self.publisher.publish(self.population, None)


class Group:
    """`start` stays as it is, because a trace can be found out half way through.

    The networks share their tensors with it, so an engine that writes into those must copy them first.
    """

    def __init__(self, whole: PopulationFit, members: Tensor, start: Population) -> None:
        self.whole, self.fit, self.members = whole, whole.fit, members
        self.population = start.twin()
        self.has_first = int(members[0]) == 0
        firsts = whole.publisher.firsts if whole.publisher else members[:0]
        #: Those of its networks whose own logs a sweep wants.
        self.firsts = torch.isin(members, firsts).nonzero().flatten()

    def show_progress(self, share: float) -> None:
        self.whole.show_progress(
            (self.whole.finished + share * len(self.members)) / len(self.whole.population)
        )

    @property
    def is_save_due(self) -> bool:
        return self.fit.folder is not None and self.whole.autosave.is_due

    @property
    def is_publishing_due(self) -> bool:
        return self.whole.publisher is not None and self.whole.publisher.clock.is_due

    def publish(self, is_closing: bool = False) -> None:
        """The scores and the progress must be up to date."""
        if self.whole.publisher:
            self.whole.publisher.publish(self.whole.population, (self.members, self.population), is_closing)

    def is_checkpoint_step(self, step: int) -> bool:
        every = self.fit.checkpoint_every
        return bool(every and step and step % every == 0)

    def hand_back(self) -> Population:
        if len(self.members) == len(self.whole.population):
            self.whole.population = self.population
        else:
            self.whole.population.put(self.members, self.population)
        return self.whole.population

    def save(self) -> None:
        self.hand_back()
        self.whole.save()

    def save_step(self, step: int, networks: Tensor | None = None) -> None:
        """Groups, and eager's networks, pass a step in turn, so each adds itself to its checkpoint."""
        assert self.fit.folder is not None
        path: Path = self.fit.folder / f"step_{step}.ckpt"
        population = self.hand_back()
        members = self.members if networks is None else self.members[networks]
        if int(members[0]) and path.exists():
            earlier = checkpoint.read(path)
            earlier.put(members, population.part(members))
            earlier.factory, population = population.factory, earlier
        checkpoint.save(path, population)
