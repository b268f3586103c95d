"""One entry of the playground's menus: its seeds, its sliders, its programs and its command."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from gatelab.analysis import commands, side_runs
from gatelab.analysis.links import Links
from gatelab.analysis.network import Network, sample_of
from gatelab.analysis.playground.pictures import Pictures
from gatelab.analysis.playground.seeds import MOST_SEEDS, Copies, Fitting, Seeds
from gatelab.analysis.playground.sliders import Slider, floats_in
from gatelab.analysis.playground.variants import Variants
from gatelab.analysis.plots.selection import ChosenSetting
from gatelab.analysis.plots.swept import is_share
from gatelab.project.checks import is_of_gates
from gatelab.project.gatelab_project import PROJECT
from population_trainer.core import checkpoint
from population_trainer.core.errors import Unsupported
from population_trainer.core.grid.swept import CannotFold
from population_trainer.core.history import marks_up_to
from population_trainer.core.population import Population
from population_trainer.core.statistics import objective, tables
from population_trainer.core.statistics.results import loss_among
from population_trainer.core.tensors import picked
from population_trainer.experiment.configs import keys
from population_trainer.experiment.runs import provenance, trust
from population_trainer.experiment.runs.folders import key_of
from population_trainer.experiment.runs.opening import NOT_BUILT

MOST_STEPS = 2**22
PATIENCE = 10  # a run with no limit may take this many times as long at other values of the sliders


class Shape:
    """It starts at one setting. `swept` has a sweep's values of its floats, and `fixed` its menus' keys."""

    def __init__(self, setting: ChosenSetting, swept: dict[str, list[float]], fixed: list[str]) -> None:
        self.setting, self.swept = setting, swept
        self.population, replicas = setting.load(checked=0)
        self.replica = int(replicas[0])
        _check_repeatable(self.population, setting)
        self.job = job = side_runs.stored_job(self.population)
        own = self.population.settings_of(self.replica)
        job.config = keys.with_values(job.config, {key: own[key] for key in job.grid})
        self.rows = _rows_to_train(setting, self.population)
        links, floats = Links(job), floats_in(job.config)
        copies = {follower for key in floats for follower in links.followers_of(key)}
        self.sliders = [
            Slider(key, value, (value,), tuple(links.followers_of(key)))
            for key, value in floats.items()
            if key not in (*fixed, *copies)
        ]
        #: Why each float that has no slider has none.
        self.left_out: dict[str, str] = {}
        for key in (slider.key for slider in self.sliders):
            if job.links is None:
                self.left_out[key] = "the run is from an earlier release, which did not store its formulas"
            elif key in job.edits or links.is_in_formula(key):
                self.left_out[key] = "training.py sets it, or a formula in the config reads it"

    def compiled(self, programs: int, copies: Copies) -> dict[str, Any]:
        """What playground.js needs. It raises `Unsupported` if the page cannot train these networks."""
        while True:
            sliders = [slider for slider in self.sliders if slider.key not in self.left_out]
            try:
                return self._compiled(sliders, programs, copies)
            except CannotFold as read:
                if not (unfolded := [s.key for s in sliders if s.values_at(None).keys() & {*read.keys}]):
                    raise Unsupported(f"training.py needs one value of {read.keys[0]}") from None
                self.left_out |= dict.fromkeys(unfolded, "training.py needs one value of it for all networks")

    def _compiled(self, candidates: list[Slider], programs: int, copies: Copies) -> dict[str, Any]:
        fitting, sliders = Fitting(self._seeds(candidates), copies), []
        for slider in candidates:
            try:
                sliders.append(fitting.fitted(slider, self.swept.get(slider.key, [])))
            except Unsupported as reason:
                self.left_out[slider.key] = str(reason)
        seeds, fit = fitting.seeds, fitting.seeds.setup.fit
        reached = int(self.setting.results["steps"].max())
        steps = fit.max_steps if fit.max_steps <= MOST_STEPS else min(PATIENCE * reached, MOST_STEPS)
        is_drawn = is_of_gates(self.population.module(0), self.population.factory.data_source.data)
        pictures = Pictures(Network(self.population, self.replica)) if is_drawn else None
        variants = Variants(seeds, sliders, pictures, steps)
        variants.compile(programs)
        offered = [self._offered(variants, place) for place in range(len(sliders))]
        rows, notes = self.rows.head(len(seeds)), self._notes(len(seeds), steps, fit.max_steps)
        return {
            "networks": [_name_of(row) for row in rows.to_dict("records")],
            "sliders": [self._described(*pair) for pair in zip(sliders, offered, strict=True)],
            "variants": variants.found,
            "steps": steps,
            "marks": marks_up_to(steps),
            "scores": self._scores(),
            "picture": pictures and pictures.description(),
            "command": self._command(rows, [slider.key for slider in sliders]),
            "notes": notes,
        }

    def _seeds(self, sliders: list[Slider]) -> Seeds:
        job, values = (
            self.job,
            {k: v for slider in sliders for k, v in slider.values_at(slider.value).items()},
        )
        listed = {key: numbers for key, numbers in job.folded.items() if key not in job.grid}
        folded = listed | {key: [value] for key, value in values.items()}
        # The dry run resumes one network with these keys, so it needs no table's file and no earlier run.
        start = self.population.part(torch.tensor([self.replica]))
        start.settings = {key: column for key, column in start.settings.items() if key not in job.grid}
        start.settings |= {key: torch.tensor([value], dtype=torch.float64) for key, value in values.items()}
        setup = side_runs.after_dry_run(replace(job, folded=folded, drawn=[], span=None, start=start))
        settings = {key: start.settings[key].repeat(len(self.rows)) for key in setup.settings}
        own = settings.keys() & {"seed", *job.project.listable}
        settings |= {key: torch.tensor(self.rows[key].tolist()) for key in own}
        return Seeds(setup, settings, picked(self.population.given_weights, self.rows["replica"].tolist()))

    def _offered(self, variants: Variants, place: int) -> list[int]:
        """The stops of a slider that the page has programs for. If that is only one, the reason is noted."""
        slider, sides = variants.sliders[place], variants.sides[place]
        stops = sorted(
            {stop for variant in variants.found for stop in variant["stops"][place]} & {*sum(sides, ())}
        )
        refusals = [reason for box, reason in variants.refused.items() if slider.home not in box[place]]
        if sides == [(slider.home,)]:
            self.left_out[slider.key] = "each value would need a program of its own"
        elif len(stops) == 1:
            self.left_out[slider.key] = (
                refusals[0] if refusals else "that needs more programs; raise --programs"
            )
        elif not variants.has_effect(place):
            return [slider.home]
        return stops

    def _described(self, slider: Slider, offered: list[int]) -> dict[str, Any]:
        """A stop's override is left out of the command if the config gives that value anyway."""
        typed = [line for line in self.setting.manifest.overrides if key_of(line) == slider.key]
        lead = typed[-1].partition("=")[0] if typed else slider.key
        overrides = [
            provenance.quoted(f"{lead}={value}") if typed or value != slider.value else ""
            for value in slider.stops
        ]
        return {
            "key": slider.key,
            "stops": slider.stops,
            "home": slider.home,
            "offered": offered,
            "overrides": overrides,
        }

    def _command(self, rows: pd.DataFrame, sliders: list[str]) -> tuple[str, str]:
        """What comes before the sliders' overrides, and what comes after them."""
        run = self.setting.manifest
        run = replace(run, overrides=[line for line in run.overrides if key_of(line) not in sliders])
        alone = commands.without_seeds(run, rows.head(1).to_dict("records")[0])
        command = commands.with_seeds(alone, rows["seed"].tolist(), rows["folder"])
        return command.removesuffix(" -m"), "-m" * command.endswith(" -m")

    def _scores(self) -> list[dict[str, Any]]:
        """Those that get a band: the loss, and whatever else ranks the settings."""
        results, config, known = self.setting.results, self.setting.manifest.config, self.population.scores
        names = dict.fromkeys([loss_among(known), tables.ranked_column(results, config)])
        return [
            {
                "name": name,
                "isShare": is_share(name),
                "isHigherBetter": objective.direction_of(name, known, config) == "maximize",
            }
            for name in names
            if name and name in known
        ]

    def _notes(self, seeds: int, steps: int, limit: int) -> list[str]:
        networks, reasons = len(self.setting.results), dict.fromkeys(self.left_out.values())
        notes = [f"These are {seeds:,} of the {networks:,} networks."] * (seeds < networks)
        notes += [f"The page stops after {steps:,} updates, and the command may go on."] * (steps < limit)
        for reason in reasons:
            names = ", ".join(key for key, own in self.left_out.items() if own == reason)
            notes.append(f"There is no slider for {names}: {reason}.")
        return notes


def _check_repeatable(population: Population, setting: ChosenSetting) -> None:
    if population.engine != "compiled":
        raise Unsupported(f"it ran on the {population.engine} engine")
    if population.notes.get("fit", 1) > 1:
        raise Unsupported("training.py fits more than once")
    # Opening the checkpoint vetted only what builds a network.
    config = {key: population.notes["config"][key] for key in NOT_BUILT if key != "logger"}
    trust.check_config(PROJECT, config, checkpoint.find(setting.folder), setting.classes.values())


def _rows_to_train(setting: ChosenSetting, population: Population) -> pd.DataFrame:
    """Of the same job as the checkpoint, whose config they share. Only it has its given weights."""
    rows, job_of = setting.results, str if population.given_weights else commands.job_of
    rows = rows[rows["folder"].map(job_of) == job_of(setting.home)].sort_values("seed", kind="stable")
    has_functions = rows["seed"].duplicated().any()  # the first few would be no fair sample of those
    return rows.iloc[sample_of(len(rows), MOST_SEEDS) if has_functions else np.arange(len(rows))[:MOST_SEEDS]]


def _name_of(row: dict[Any, Any]) -> str:
    function = f", data.number={row['data.number']:.0f}" if pd.notna(row.get("data.number")) else ""
    return f"Seed {row['seed']}{function}"
