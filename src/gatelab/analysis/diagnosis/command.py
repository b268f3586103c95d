"""The command that trained a network, and the job that it would start if overrides were appended to it."""

import inspect
import re
import shlex
from dataclasses import replace
from typing import Any

from omegaconf import OmegaConf

from gatelab.analysis.links import Links
from gatelab.analysis.network import Network
from population_trainer.core.loop.limits import updates_allowed
from population_trainer.core.statistics.results import cell_of
from population_trainer.experiment.configs import keys, run_length, targets
from population_trainer.experiment.runs.folders import key_of
from population_trainer.experiment.runs.job import Config, Job, Project

Changes = dict[str, Any]  # by dotted key. For "objective" and "optimizer", the value names an option.
GROUPS = "objective", "optimizer"


class Command:
    def __init__(self, project: Project, network: Network) -> None:
        self.network, population = network, network.population
        self.job = job = Job.stored_in(project, population)
        own = population.settings_of(network.replica)
        self.config = keys.with_values(job.config, {key: own[key] for key in job.grid})
        self.links = Links(job)
        self.typed = list(map(key_of, job.overrides))
        self.values = dict(keys.leaves(self.config)) | {group: job.choices.get(group) for group in GROUPS}
        self.values["weights"] = self.config.get("weights")
        self.values |= {
            f"callbacks.{name}": spec for name, spec in (job.config.get("callbacks") or {}).items()
        }
        self.batches_per_epoch = population.factory.data_source.batches_per_epoch

    def possible(self, changes: Changes) -> Changes:
        """Those that would change something, and that Hydra would accept at the end of the command."""
        changes = {key: value for key, value in changes.items() if self._can_set(key, value)}
        if self.values["weights"] is not None and any(key.startswith("model.") for key in changes):
            changes["weights"] = None  # they would overrule the change, or not fit it
        return changes

    def _can_set(self, key: str, value: Any) -> bool:
        if self.values.get(key, value) == value or key in self.job.edits:
            return False
        if key in GROUPS:
            return self._can_choose(key, value)
        return not self.links.is_in_formula(key)

    def _can_choose(self, group: str, name: str) -> bool:
        """The keys that the user set must be known, and the other option must have them too."""
        if not self.option(group, self.values[group]):
            return False
        # A preset may set a key to the very value that it had, which leaves no trace of it here.
        if group == "optimizer" and self.job.choices.get("experiment"):
            return False
        is_read = any(re.search(rf"\b{group}\b", link) for link in self.links.texts.values())
        return not is_read and self._set_by_user(group).keys() <= self.option(group, name).keys()

    def option(self, group: str, name: str | None) -> Config:
        """A file of the project's conf folder, or nothing if it is one of the user's own."""
        file = self.job.project.conf / group / f"{name}.yaml"
        content: Any = OmegaConf.to_container(OmegaConf.load(file)) if file.is_file() else {}
        return content

    def _set_by_user(self, group: str) -> Config:
        """These keys would stay if another option were chosen."""
        shipped = self.option(group, self.values[group])
        return {
            name: value
            for name, value in self.config[group].items()
            if f"{group}.{name}" in self.typed or shipped.get(name, ...) != value
        }

    def defaults_of(self, section: str) -> Changes:
        """The arguments that the section's class takes when it is given none, where they are plain values."""
        parameters = inspect.signature(targets.target_of(section, self.config[section])).parameters
        return {
            f"{section}.{name}": list(p.default) if isinstance(p.default, tuple) else p.default
            for name, p in parameters.items()
            if isinstance(p.default, int | float | str | tuple | None)
        }

    def job_with(self, changes: Changes, varied: dict[str, list[float]]) -> Job:
        """The keys in `varied` are folded, and get their values as each network is built."""
        options = {
            group: self.option(group, changes[group]) | self._set_by_user(group)
            for group in GROUPS
            if group in changes
        }
        values = {key: value for key, value in changes.items() if key not in GROUPS}
        config = keys.with_values(self.config, options | values)
        run_length.settle(config, [*self.typed, *changes])
        if changes.keys() & {run_length.STEPS, run_length.EPOCHS}:
            values[run_length.STEPS] = updates_allowed(config["trainer"], self.batches_per_epoch)
        copies = {key: link[2:-1] for key, link in self.links.texts.items() if key not in changes}
        config = keys.with_values(config, {key: values[of] for key, of in copies.items() if of in values})
        listed = {key: self.job.folded[key] for key in self.job.project.listable if key in self.job.folded}
        if self.job.kept:  # the table's file may have changed, or gone
            self.job.project.restore(config, self.job.kept)
        overrides = [*self.job.overrides, *(f"{key}={cell_of(value)}" for key, value in changes.items())]
        return replace(
            self.job, config=config, overrides=overrides, folded=listed | varied, drawn=[], span=None
        )


def as_typed(changes: Changes) -> str:
    return shlex.join(f"{key}={cell_of(value)}" for key, value in changes.items())
