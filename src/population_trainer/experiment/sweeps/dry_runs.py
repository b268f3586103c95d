"""Takes each job up to its `fit`, to learn whether it is sound, whether it can stay folded, and its size."""

import bisect
from dataclasses import dataclass, replace

import torch

from population_trainer.capture.data_arrays import flattened
from population_trainer.core.building import sameness
from population_trainer.core.errors import InputError, Unsupported, message_of
from population_trainer.core.fit import USUAL_UPDATES
from population_trainer.core.grid.settings import Choices, GroupSettings
from population_trainer.core.grid.swept import CannotFold
from population_trainer.core.system import terminal
from population_trainer.core.tensors import Tensors, picked, shapes_of, stacks_of
from population_trainer.experiment.runs import checks, memory, run
from population_trainer.experiment.runs.job import Job, Setup

MOST_STACKED_CELLS = 50_000_000


@dataclass
class Size:
    networks: int
    fitting: int  # how many of them fit in memory at once
    parameters: int  # of each
    updates: int
    first_seed: int
    grid: Tensors  # the values that tell its settings apart, with a row for each
    choices: Choices

    @property
    def settings(self) -> int:
        return max(map(len, self.grid.values()), default=1)

    @classmethod
    def of(cls, setup: Setup, fitting: int) -> "Size":
        job, factory, settings = setup.job, setup.factory, setup.settings
        parameters = sum(parameter.numel() for parameter in setup.first_module().parameters())
        updates = setup.fit.max_steps if setup.fit.has_limit else USUAL_UPDATES
        keys = [key for key in (*job.folded, *factory.keywords) if key != "seed"]
        grid = picked(
            {key: settings[key] for key in keys}, GroupSettings(settings, factory.choices, keys).firsts
        )
        seeds = settings["seed"]
        return cls(len(seeds), fitting, parameters, updates, int(seeds.min()), grid, factory.choices)


def dry_run(jobs: list[Job]) -> list[Size]:
    sizes, kept, idle = [], 0.0, []
    for job in jobs:
        try:
            setup = run.dry_run(job)
            fitting, idle_keys = _checked(setup)
            _check_folded_keys(setup, fitting)
        except Exception as error:
            # These reach the user's code as lists, which it may not take.
            listed = [key for key in job.project.listable if key in job.folded]
            if listed and _is_sound_without(job, listed):
                raise CannotFold(*listed) from None
            if "seed" not in job.folded or isinstance(error, InputError):
                raise
            terminal.say("training.py needs a single seed, so each seed is a job of its own.")
            raise CannotFold("seed") from None
        sizes.append(Size.of(setup, fitting))
        idle.append(idle_keys)
        kept += memory.JOB + job.project.bytes_kept_in_sweep(setup)
        what = f"the results of the first {len(idle):,} of its {len(jobs):,} jobs"
        memory.check_fits("sweep", [memory.Need(kept, what, "lower replicas, or split the sweep")])
    checks.refuse_idle(jobs[0], idle)
    return sizes


def _is_sound_without(job: Job, unfolded: list[str]) -> bool:
    folded = {key: values for key, values in job.folded.items() if key not in unfolded}
    try:
        checks.check_one(run.dry_run(replace(job, folded=folded)), at_once=1)
    except (Exception, CannotFold):
        return False
    return True


def _checked(setup: Setup) -> tuple[int, dict[str, str]]:
    """The most networks that pass the checks together, and the idle keys."""

    def is_refused(count: int) -> bool:
        try:
            setup.job.project.check(setup.of(slice(count)))
        except InputError:
            return True
        return False

    networks = len(setup.settings["seed"])
    try:
        return networks, checks.check_one(setup)
    except InputError:
        pass
    idle = checks.check_one(setup, at_once=1)  # so a fault that is not one of size is raised here
    return bisect.bisect_left(range(1, networks), True, key=is_refused), idle


def _check_folded_keys(setup: Setup, fitting: int) -> None:
    job, settings = setup.job, setup.settings
    if unserved := [key for key in job.folded if key not in settings]:
        raise CannotFold(*unserved)
    if not job.grid:
        return
    _check_data(setup)
    # `_checked` built only the first network. These have each key at its lowest and at its highest.
    places = set()
    for extreme in (torch.amin, torch.amax):
        is_there = {key: settings[key] == extreme(settings[key]) for key in job.grid}
        gridded = [there for key, there in is_there.items() if key not in job.drawn]
        for drawn in [[is_there[key]] for key in job.drawn] or [[]]:
            places.add(int(torch.stack(gridded + drawn).all(0).byte().argmax()))
    for place in sorted(places - {0}):
        job.project.check(setup.of([place]))

    def first_in(*keys: str) -> torch.Tensor:
        return torch.stack([settings[key] == settings[key][0] for key in keys]).all(0).nonzero().flatten()

    if not _can_stack(setup, first_in("seed"), fitting):
        reshaping = [
            key for key in job.grid if not _can_stack(setup, first_in(*settings.keys() - {key}), fitting)
        ]
        raise CannotFold(*reshaping or job.grid)


def _check_data(setup: Setup) -> None:
    """One fit counts its epochs and verdicts once, and stacks the data of all its networks."""
    data_source = setup.factory.data_source
    if not data_source.varied:
        return
    try:
        cells = sum(map(torch.numel, flattened(data_source.sampler.draw(picked(setup.settings, 0))).values()))
    except Unsupported:  # on eager, folding gains nothing
        raise CannotFold(*data_source.varied) from None
    if cells * len(setup.settings["seed"]) > MOST_STACKED_CELLS:
        raise CannotFold(*data_source.varied)
    counts = data_source.batches_per_epoch, data_source.judged_batches
    for members in reversed(data_source.groups_in(setup.settings)):
        data_source.choose(first := picked(setup.settings, int(members[0])))
        if (data_source.batches_per_epoch, data_source.judged_batches) != counts:
            raise CannotFold(*(key for key, value in data_source.varied.items() if first[key] != value))


def _can_stack(setup: Setup, networks: torch.Tensor, fitting: int) -> bool:
    """Whether these all have one shape."""
    shapes: set[frozenset] = set()
    for some in networks.split(fitting):
        shapes.update(map(shapes_of, stacks_of(setup.factory.initial_weights(setup.of(some).settings))))
    return len(shapes) == 1


def needs_eager(job: Job) -> bool:
    """One odd seed takes a whole population to the eager engine, so the parts that lack it must go too."""
    if job.config["engine"] != "auto":
        return bool(job.config["engine"] == "eager")
    setup = run.dry_run(job)
    try:
        sameness.check_networks(setup.factory, setup.settings["seed"], setup.first_settings)
    except Exception as error:  # as in tracing: a fault of the user's will show on eager
        reason = error if isinstance(error, Unsupported) else message_of(error)
        terminal.say(f"Engine: eager ({reason}).")
        return True
    return False
