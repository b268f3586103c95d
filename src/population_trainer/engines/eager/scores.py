"""Writes one network's scores, verdicts and curves into the population, from what is judged and logged."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from operator import attrgetter
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor

from population_trainer.core import lightning_internals, scoring, torch_internals
from population_trainer.core.history import is_logarithmic
from population_trainer.core.loop.generators import Generators
from population_trainer.core.state.snapshot import Undoing
from population_trainer.core.tensors import Tensors, picked
from population_trainer.engines.eager.aside import validated_aside
from population_trainer.engines.group import Group


class Scores:
    """Between two of Lightning's validations, a curve keeps the scores of the earlier."""

    def __init__(
        self, group: Group, replica: int, trainer: Trainer, module: LightningModule, generators: Generators
    ) -> None:
        self.group, self.population, self.fit, self.replica = group, group.population, group.fit, replica
        self.trainer, self.module, self.generators = trainer, module, generators
        self.seed = int(self.population.settings["seed"][replica])
        self.step, self.epoch = int(self.population.progress["steps"][replica]), 0
        self.validated_step: int | None = None
        self.validated: Tensors | None = None  # the latest that any validation has logged
        self.judge_names: list[str] | None = None

    @property
    def is_stopped(self) -> bool:
        return bool(self.population.progress["stopped"][self.replica])

    def note_lightnings_validation(self) -> None:
        self.validated = lightning_internals.logged_values(self.trainer, is_validation=True, on_step=False)
        if not self.trainer.sanity_checking:
            self._note_validation(self.validated)

    def note_epoch(self) -> None:
        logged = lightning_internals.logged_values(self.trainer, is_validation=False, on_step=False)
        self._put(scoring.as_scores(logged, self._judge_names() or []))

    def note_updates(self) -> None:
        """Those since the last call. Several optimisers make several for each batch."""
        history, previous, self.step = self.population.history, self.step, self.trainer.global_step
        steps = range(previous + 1, self.step + 1) or [self.step]
        marks, is_due = list(filter(history.is_mark, steps)), any(map(self.fit.judging.is_due_at, steps))
        if self.step > previous:
            self._put(scoring.training_losses(self._logged_by_step(), self._judge_names()))
        if is_due or marks:
            self.score(is_due, with_parts=bool(marks))
        self.population.progress["steps"][self.replica] = self.step
        for mark in marks:
            self._record([mark], picked(self.population.scores, self.replica))
            history.note_time(mark)
        for mark in filter(is_logarithmic, marks if self.replica < history.snapshot_networks else ()):
            history.snapshot(mark, _as_row(self.stacked_weights()), self.replica)
        if starts := list(filter(history.is_mark, range(previous, self.step))):
            self._record(starts, scoring.as_scores(self._logged_by_step(), self._judge_names() or []))

    def _logged_by_step(self) -> Tensors:
        return lightning_internals.logged_values(self.trainer, is_validation=False, on_step=True)

    def note_end(self) -> None:
        """The last step is scored even where it falls between the validations and the verdicts."""
        self._validate()
        self.note_updates()
        self.score(is_due=False, with_parts=True)

    def score(self, is_due: bool, with_parts: bool) -> None:
        if scoring.has_judge(self.module):
            self._put(scores := self._judged(with_parts))
        elif is_due and self._validation_gives_verdicts():
            self._validate()
            scores = picked(self.population.scores, self.replica)
            stepwise = scoring.training_losses(self._logged_by_step(), None)
            scores = self.fit.judging.needed_of({n: t for n, t in scores.items() if n not in stepwise})
        else:
            return
        if is_due:
            before, scores = picked(self.population.progress, self.replica), _on_host(scores)
            progress = self.fit.judging.progress(scores, before, torch.tensor(self.step), torch.tensor(True))
            self.population.put_one(self.replica, "progress", progress)

    def stacked_weights(self) -> Tensors:
        """Those that it was built with and still has. While one is pruned, it is a plain attribute."""
        found = {}
        for name in self.population.weights:
            with suppress(AttributeError):
                if (values := attrgetter(name)(self.module)).shape == self.population.weights[name].shape[1:]:
                    found[name] = values
        return found

    def validation_names(self) -> list[str]:
        if self.validated is None:
            self.validated = self._validated_aside()
        return list(self.validated)

    def _validation_gives_verdicts(self) -> bool:
        return self.fit.judging.can_stop or bool({*scoring.VERDICT_NAMES} & {*self.validation_names()})

    def _validate(self) -> None:
        if self.validated_step != self.trainer.global_step:
            self._note_validation(self._validated_aside())

    def _validated_aside(self) -> Tensors:
        if not self.trainer.enable_validation:
            return {}
        with self._unnoticed():
            return validated_aside(self.module, self.trainer, self.fit.data_source, self.seed, self.epoch)

    def _note_validation(self, logged: Tensors) -> None:
        self._put(scoring.as_scores(logged, self._judge_names()))
        self.validated_step = self.trainer.global_step

    def _judged(self, with_parts: bool) -> Tensors:
        data_source = self.fit.data_source
        with self._unnoticed():
            draw = on_device(data_source.judged(self.module), self.module)
            scores = scoring.judged(self.module, draw.parts["table"])
            self.judge_names = list(scores)
            if with_parts and data_source.sampled and data_source.sampled.sampler.is_split:
                scores |= scoring.part_scores(self.module, draw)
        return scores

    def _judge_names(self) -> list[str] | None:
        if self.judge_names is None and scoring.has_judge(self.module):
            self._judged(with_parts=False)
        return self.judge_names

    @cached_property
    def _undoing(self) -> Undoing:
        return Undoing(self.module)

    @contextmanager
    def _unnoticed(self) -> Iterator[None]:
        """A stock Trainer makes no such call, so a module that counts or draws must not be affected."""
        states = self.generators.states()
        with self._undoing:
            yield
        self.generators.set(states)

    def _put(self, scores: Tensors) -> None:
        self.population.put_one(self.replica, "scores", scores)

    def _record(self, marks: Sequence[int], scores: Tensors) -> None:
        for mark in marks:
            self.population.history.record(mark, _as_row(scores), len(self.population), self.replica)


def on_device(batch: Any, module: LightningModule) -> Any:
    def moved(tensor: Tensor) -> Tensor:
        return tensor.to(module.device, module.dtype if tensor.is_floating_point() else None)  # type: ignore[arg-type]

    return torch_internals.tree_map_only(Tensor, moved, batch)


def _on_host(tensors: Tensors) -> Tensors:
    return {name: value.detach().cpu() for name, value in tensors.items()}


def _as_row(tensors: Tensors) -> Tensors:
    return {name: value[None] for name, value in _on_host(tensors).items()}
