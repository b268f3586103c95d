"""Trains changed commands on fresh seeds, in silence and within a budget.

Work is counted in arithmetic operations and never by the clock, so the advice does not depend on the load.
"""

from functools import partial
from typing import NamedTuple, cast

import torch

from gatelab.analysis import side_runs
from gatelab.analysis.diagnosis.command import Changes, Command
from gatelab.sampling import TaskSampler
from population_trainer.capture.trace import Trace
from population_trainer.core.grid.swept import CannotFold
from population_trainer.core.loop.limits import updates_allowed
from population_trainer.core.population import Population
from population_trainer.core.randomness import MAX_SEED
from population_trainer.core.tensors import Tensors, picked
from population_trainer.experiment.configs import keys, targets
from population_trainer.experiment.runs.job import Job, Setup

BUDGET = 9e10  # about a second and a half on two cores
PROGRAM = 1.1e10  # what tracing and compiling 2-4-1 with SGD cost, in the same unit
ALLOWANCE = 7e9  # for the networks of one trial
DRY_RUN = 1e9  # building the data and one network
SCHEDULER_STEP = 1e6  # one of torch's schedulers is stepped in Python
RECORDED_STEPS = 100  # about how often a run is judged for its curves
MOST_SEEDS, FEWEST_SEEDS = 128, 8
SEED_GAP = 10**8  # far beyond the seeds that a user is likely to go on to
EARLY_STOPPING = "lightning.pytorch.callbacks.EarlyStopping"


class Trial(NamedTuple):
    changes: Changes
    solved: int
    networks: int
    scores: tuple[float, ...] = ()  # on a dataset, that of each seed

    @property
    def failing(self) -> float:
        return 1 - self.solved / self.networks


class TooCostly(Exception):
    pass


class _Underestimated(TooCostly):
    def __init__(self, each: float) -> None:
        self.each = each  # the true work for one network


def obstacle_to_trials(command: Command) -> str:
    """Why this run's advice cannot be tried, or nothing."""
    population, job = command.network.population, command.job
    if "eager" in population.engine:
        return "trials would be too slow on the eager engine"
    if population.given_weights or population.notes.get("fit", 1) > 1:
        return "the run went on from earlier training, which fresh seeds do not have"
    if any(len(population.settings[key].unique()) > 1 for key in job.grid):
        return "these networks have different settings"
    allowed = updates_allowed(command.network.config["trainer"], command.batches_per_epoch)
    if command.network.last_step < allowed and not population.progress["stopped"].any():
        return "the run has made fewer updates than its config allows"
    # Nothing under `trainer` was vetted when a checkpoint was opened.
    if job.links is None or targets.targets_in(job.config["trainer"]):
        return "the run cannot be repeated from its stored config"
    return ""


class Trials:
    def __init__(self, command: Command) -> None:
        self.command, self.network, self.left = command, command.network, BUDGET
        # A program takes longer to make for more layers, and for an optimiser with state.
        tensors = len(self.network.population.weights) + len(self.network.population.optimizer) / 3
        self.program = PROGRAM * (8 + tensors) / 12
        self.can_fold = True

    def measure(self, changes: Changes, tunings: list[Changes], wanted: int) -> list[Trial]:
        """Trains `changes` with each tuning, or with fewer seeds and tunings to keep near `ALLOWANCE`.

        It spends more to reach `wanted` networks. It gives nothing for a command that would be refused, and
        may raise `TooCostly`.
        """
        steps = changes.get("trainer.max_steps", self.network.last_step)
        self._afford(
            DRY_RUN + self.program + FEWEST_SEEDS * _work_of(self.network.size, self.network.data, steps)
        )
        self.left -= DRY_RUN
        try:
            with side_runs.unnoticed():
                return self._measure(changes, tunings if self.can_fold else [{}], wanted)
        except CannotFold:  # training.py needs one value for all networks
            self.can_fold = False
            return self.measure(changes, [{}], wanted) if any(tunings) else []
        except TooCostly:
            raise
        except Exception:  # the run has its results, and a trial of the user's code must not spoil that
            return []

    def _measure(self, changes: Changes, tunings: list[Changes], wanted: int) -> list[Trial]:
        plain = dict(keys.leaves(self.command.job_with(changes, {}).config))
        columns = {
            key: [tuning.get(key, plain[key]) for tuning in tunings] for each in tunings for key in each
        }
        columns |= {name: columns[key] for key in columns for name in self.command.links.followers_of(key)}
        job = self.command.job_with(changes, {key: values[:1] for key, values in columns.items()})
        setup = self._after_dry_run(job)
        size = sum(parameter.numel() for parameter in setup.first_module().parameters())
        each = _work_of(size, _sampler_of(setup), setup.fit.max_steps)
        try:
            trials = self._trained(setup, columns, len(tunings), each, wanted)
        except _Underestimated as found:  # as when dropout keeps repeated samples from being merged
            trials = self._trained(setup, columns, len(tunings), found.each, wanted)
        return [
            trial._replace(changes=changes | tuning) for tuning, trial in zip(tunings, trials, strict=False)
        ]

    def _trained(
        self, setup: Setup, columns: dict[str, list[float]], tunings: int, each: float, wanted: int
    ) -> list[Trial]:
        """The outcome of as many tunings as fit if a network costs `each`, without their changes."""
        self._afford(self.program + FEWEST_SEEDS * each)
        networks = min(max(ALLOWANCE / each, wanted), (self.left - self.program) / each)
        seeds, tunings = _shared_out(int(networks), tunings)
        settings = self._fresh_settings(seeds, tunings) | {
            key: torch.tensor(values[:tunings], dtype=torch.float64).repeat_interleave(seeds)
            for key, values in columns.items()
        }
        start = Population.untrained(setup.factory, {key: settings[key] for key in setup.settings}, {})
        pay = partial(self._pay_for, each, setup.fit.max_steps)
        scores = side_runs.train(start, setup.fit, "compiled", pay).scores
        solved = scores["solved"].view(tunings, seeds).sum(1).tolist()
        if not self.network.baseline:
            return [Trial({}, count, seeds) for count in solved]
        judged = (
            scores[self.network.score_name].nan_to_num(-torch.inf, neginf=-torch.inf).view(tunings, seeds)
        )
        return [
            Trial({}, count, seeds, tuple(own)) for count, own in zip(solved, judged.tolist(), strict=True)
        ]

    def _after_dry_run(self, job: Job) -> Setup:
        # On a fast engine the other callbacks only watch, and a checkpoint's were never vetted.
        callbacks = {
            name: spec
            for name, spec in (job.config.get("callbacks") or {}).items()
            if list(targets.targets_in(spec).values()) == [EARLY_STOPPING]
        }
        aside = {"replicas": 1, "callbacks": callbacks, "checkpoint_every": None}
        job.config = keys.with_values(
            job.config, aside | {"trainer.accelerator": "cpu", "trainer.devices": 1}
        )
        setup = side_runs.after_dry_run(job)
        if idle := job.project.check(setup.of(slice(1))):
            raise ValueError(f"the command would be refused for {idle}")
        sampler = _sampler_of(setup)
        population = self.network.population
        if sampler.test_rows and sampler.seed is None and len(population) == 1:
            sampler.seed = int(population.settings["seed"])  # or other seeds would train on its test rows
        return setup

    def _fresh_settings(self, seeds: int, repeats: int) -> Tensors:
        """Apart from their seeds they are like the run's networks, which may each have their own function."""
        population = self.network.population
        models = torch.randint(len(population), (seeds,), generator=torch.Generator().manual_seed(0))
        fresh = (population.settings["seed"].max() + SEED_GAP + torch.arange(seeds)) % (MAX_SEED + 1)
        return picked(population.settings, models.repeat(repeats)) | {"seed": fresh.repeat(repeats)}

    def _afford(self, work: float) -> None:
        if work > self.left:
            raise TooCostly

    def _pay_for(self, planned: float, steps: int, trace: Trace) -> None:
        """By the operations that were recorded, and before they are compiled."""
        update, judge = (trace.recorded[name].operations for name in ("update", "judge"))
        each = steps * (update + judge / trace.interval)
        work = trace.networks * each + steps * SCHEDULER_STEP * bool(trace.run_ahead)
        self.left -= self.program / 2  # the tracing is spent in any case
        if each > planned and (each > 2 * planned or work + self.program / 2 > self.left):
            raise _Underestimated(each)
        self._afford(work + self.program / 2)
        self.left -= work + self.program / 2


def _sampler_of(setup: Setup) -> TaskSampler:
    return cast(TaskSampler, setup.factory.data_source.sampler)


def _shared_out(networks: int, tunings: int) -> tuple[int, int]:
    """The seeds for each tuning, and how many tunings get any.

    The two shrink together, since the best of many tunings on a few seeds would win by luck.
    """
    seeds = MOST_SEEDS
    while seeds > FEWEST_SEEDS and seeds * min(tunings, seeds // FEWEST_SEEDS) > networks:
        seeds //= 2
    return seeds, max(1, min(tunings, networks // seeds))


def _work_of(parameters: int, sampler: TaskSampler, steps: int) -> float:
    """An estimate for one network. Each row goes forwards, backwards and into the gradient."""
    rows = sampler.part_rows()
    trained = sampler.train_rows if sampler.has_repeats_to_merge else sampler.batch_size or rows["train"]
    return parameters * (3 * (trained + 2) * steps + RECORDED_STEPS * sum(rows.values()))
