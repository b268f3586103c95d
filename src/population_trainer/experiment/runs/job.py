"""One composed config of a project. A run, a sweep's job and a checkpoint all carry theirs as a `Job`."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pandas as pd
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write
from torch import Tensor

from population_trainer.core.building.factory import NetworkFactory
from population_trainer.core.data.source import DataSource
from population_trainer.core.data.variants import under_data_seed
from population_trainer.core.errors import refuse
from population_trainer.core.fit import Fit
from population_trainer.core.grid.settings import settings_of
from population_trainer.core.grid.swept import BUILDING, OWN_OPTIONS, CannotFold, SweptOption
from population_trainer.core.history import LAST_STEP
from population_trainer.core.loop.limits import limit_of, updates_allowed
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors, picked
from population_trainer.experiment import hydra_internals
from population_trainer.experiment.configs import keys, run_length
from population_trainer.experiment.runs import provenance
from population_trainer.experiment.runs.folders import RESULTS, Collection, key_of

Config = dict[str, Any]
STORED = "config", "choices", "overrides", "folded", "drawn", "flags", "kept", "edits", "span", "links"


def _per_network(key: str, *otherwise: Any) -> Any:
    if key in (settings := BUILDING.get() or {}):
        return settings[key]
    if key in OWN_OPTIONS:
        return SweptOption(key)
    if not otherwise:
        raise CannotFold(key)
    return otherwise[0]


OmegaConf.register_new_resolver("per_network", _per_network, replace=True)
hydra_internals.remember_parsed_interpolations()


class Project(Protocol):
    """What runs and sweeps need from the template that uses them."""

    conf: Path  # the folder of its config files
    source: Path  # the folder of its package
    #: The keys that take a list of whole numbers, each of which is trained with every other setting.
    listable: tuple[str, ...]
    #: By key and value in an earlier release, the value that gives the same results today.
    successors: dict[tuple[str, str], Any]

    def train(self, cfg: DictConfig) -> Population:
        """The user's own function, which calls `PopulationTrainer.fit`."""

    def builders(self, cfg: DictConfig) -> tuple[Callable[..., Any], Any]:
        """The `make_module` and the data module that `train` would pass to `fit`."""

    def resolved(self, cfg: DictConfig) -> Config:
        """The config as plain data, checked as far as that needs nothing built."""

    def check(self, setup: "Setup") -> dict[str, str]:
        """Refuses what could not be trained. Gives the typed keys that have no effect, with reasons."""

    def bytes_kept_in_sweep(self, setup: "Setup") -> float:
        """The memory that a sweep holds for a job until its end."""

    def kept_of(self, factory: NetworkFactory) -> Config:
        """What a checkpoint must hold so as not to depend on other files."""

    def restore(self, config: Config, kept: Config) -> None:
        """Changes the config to use what was kept."""

    def is_harmless(self, target: Any) -> bool:
        """Whether the config in a stranger's checkpoint may call it."""

    def results_of(self, population: Population) -> pd.DataFrame: ...

    def hparams_of(self, config: Config) -> Config:
        """The entries of a flat config that TensorBoard's table shows."""

    def drawings_of_run(
        self, job: "Job", population: Population, results: pd.DataFrame, events: Path | None
    ) -> list[Callable[[], None]]:
        """Functions that each draw some of the figures. They may be called side by side."""

    def show_sweep(self, collection: Collection, summary: pd.DataFrame) -> None: ...

    def draw_sweep(self, collection: Collection, summary: pd.DataFrame, events: Path | None) -> None: ...


@dataclass(eq=False)
class Job:
    project: Project
    config: Config  # resolved
    choices: dict[str, str | None]  # the option of each config group
    overrides: list[str]
    folded: dict[str, list[Any]] = field(default_factory=dict)  # every combination is a network
    flags: list[str] = field(default_factory=list)  # such as --config-dir, which a rerun needs too
    kept: Config = field(default_factory=dict)  # see `Project.kept_of`
    edits: Config = field(default_factory=dict)  # that the user's `train` made to the config, by dotted key
    links: dict[str, str] | None = None  # the interpolations that `config` had before it was resolved
    start: Population | None = None  # if it resumes
    output: Path | None = None  # without a folder, nothing is written
    composed: DictConfig | None = None  # as Hydra gave it, with its interpolations
    is_in_sweep: bool = False
    label: str = ""  # the swept overrides that make it this job
    span: tuple[int, int] | None = None  # the start and stop of its networks, if it is a part of a job
    engine: str | None = None  # in place of the config's
    drawn: list[str] = field(default_factory=list)  # the folded keys whose values a search drew together

    @classmethod
    def of(
        cls, project: Project, cfg: DictConfig, hydra: DictConfig, folded: dict[str, list[Any]] | None = None
    ) -> "Job":
        choices = {name: option for name, option in hydra.runtime.choices.items() if "hydra/" not in name}
        overrides, flags = keys.typed(hydra.overrides.task), provenance.flags_of(hydra, project.conf)
        job = cls(project, project.resolved(cfg), choices, overrides, folded or {}, flags, composed=cfg)
        job.links = keys.links_in(cfg)
        job.is_in_sweep = hydra.mode == RunMode.MULTIRUN
        if job.config["replicas"] != 1 and (followers := job.readers_of("seed")):
            fix = f"{followers[0]} reads the seed, which replicas would not follow; use -m 'seed=range(N)'."
            raise refuse("replicas", job.config["replicas"], fix)
        if job.config["ckpt_path"] is None:  # resuming settles the limits against the saved ones
            run_length.settle(job.config, list(map(key_of, overrides)))
            job._give_true_length(cfg)
        return job

    @classmethod
    def stored_in(cls, project: Project, population: Population) -> "Job":
        return cls(project, **{name: population.notes[name] for name in STORED if name in population.notes})

    def part(self, start: int, stop: int) -> "Job":
        """Some of its networks, with a folder inside its own."""
        part, name = copy.copy(self), f"networks_{start}-{stop - 1}"
        part.span, part.output, part.label = (start, stop), self.folder / name, f"{self.label} {name}".strip()
        return part

    @property
    def notes(self) -> Config:
        """What a checkpoint stores of it."""
        return {name: getattr(self, name) for name in STORED}

    def readers_of(self, key: str) -> list[str]:
        return [] if self.composed is None else keys.readers_of(self.composed, key)

    def _give_true_length(self, cfg: DictConfig) -> None:
        """`${trainer.max_steps}` stands for the number of updates in the run, whichever limit sets it."""
        trainer = self.config["trainer"]
        is_plain = trainer.get("max_epochs") is None and limit_of(trainer, "max_steps") is not None
        if is_plain or not (readers := self.readers_of(run_length.STEPS)):
            return
        if (updates := updates_allowed(trainer, self.factory().data_source.batches_per_epoch)) == LAST_STEP:
            fix = (
                f"{readers[0]} follows it, so the run needs a length; give {readers[0]} a number of its own."
            )
            raise refuse(run_length.STEPS, trainer["max_steps"], fix)
        cfg = copy.deepcopy(cfg)
        with read_write(cfg):
            cfg.trainer.max_steps = updates
        self.config = self.project.resolved(cfg)
        self.config["trainer"] |= {name: trainer.get(name) for name in ("max_steps", "max_epochs")}

    @property
    def grid(self) -> dict[str, list[Any]]:
        """The folded keys that get their values while each network is built."""
        return {
            key: values for key, values in self.folded.items() if key not in ("seed", *self.project.listable)
        }

    def cfg(self, is_restored: bool = True, **replaced: Any) -> DictConfig:
        """The config for the user's code. While a network is built, it has that network's values."""
        config = keys.escaped(self.config | replaced)
        if self.kept and is_restored:
            self.project.restore(config, self.kept)
        cfg = OmegaConf.create(config, flags={"allow_objects": True})
        for key, values in self.folded.items():
            OmegaConf.update(cfg, key, f"${{per_network:{key}}}" if key in self.grid else values, merge=False)
        cfg.first_seed = cfg.seed
        cfg.seed = "${per_network:seed,${first_seed}}"
        OmegaConf.set_struct(cfg, True)
        return cfg

    def cfg_as_edited(self, is_restored: bool = True) -> DictConfig:
        cfg = self.cfg(is_restored)
        for key, value in self.edits.items():
            OmegaConf.update(cfg, key, value, merge=False, force_add=True)
        return cfg

    def factory(self, saved: Population | None = None) -> NetworkFactory:
        """From the project's builders alone, so nothing else in the user's `train` is run."""
        cfg, grid = self.cfg_as_edited(), saved.notes.get("grid", {}) if saved else {}
        choices, first = (
            grid.get("choices", {}),
            {"seed": self.config["seed"]} | {k: v[0] for k, v in self.grid.items()},
        )
        first |= settings_of(saved.settings, choices, 0) if saved else {}
        with under_data_seed():
            make_module, data = self.project.builders(cfg)
        return NetworkFactory(
            make_module, DataSource(data, cfg.trainer, first, choices), grid.get("keywords", []), choices
        )

    @property
    def folder(self) -> Path:
        assert self.output is not None
        return self.output

    @property
    def is_done(self) -> bool:
        return (self.folder / RESULTS).exists()

    @cached_property
    def flat_config(self) -> Config:
        flat = dict(keys.leaves(self.config)) | self.choices
        if self.span and self.output:  # parts are of one setting, even if a key reads the output folder
            own, whole = str(self.output), str(self.output.parent)
            flat = {key: v.replace(own, whole) if isinstance(v, str) else v for key, v in flat.items()}
        for name, kept in self.kept.items():  # the file that it came from can change
            arrays = [part.numpy().tobytes() for part in kept.values() if isinstance(part, Tensor)]
            flat[f"data.{name}"] = provenance.digest(*arrays)
        return flat | {"source": provenance.source_digest(flat, self.project.source)}


class Setup(NamedTuple):
    """What the user's `train` makes of a job, at the moment when it calls `fit`."""

    job: Job
    fit: Fit
    factory: NetworkFactory
    settings: Tensors

    @property
    def first_settings(self) -> dict[str, Any]:
        return settings_of(self.settings, self.factory.choices, 0)

    def of(self, networks: Any) -> "Setup":
        return self._replace(settings=picked(self.settings, networks))

    def first_module(self) -> Any:
        return self.factory.build(self.first_settings)

    def untrained(self) -> Population:
        population = Population.untrained(self.factory, self.settings, {})
        population.notes = self.job.notes
        return population
