"""From a grid of overrides to checked jobs, with each key that can vary per network folded into its job."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, flag_override

from gatelab.cli import keys, provenance
from gatelab.cli.checks import check
from gatelab.cli.job import Job
from gatelab.cli.keys import FOLDABLE, readers_of
from gatelab.cli.values import optimizer_number
from gatelab.errors import InputError, refuse
from gatelab.population import MAX_NETWORKS
from gatelab.results import folders
from gatelab.results.folders import key_of

MAX_JOBS = 20_000
COSMETIC = "trainer.enable_progress_bar", "figures"


@dataclass(eq=False)
class Axis:
    key: str
    overrides: list[str]  # one for each value
    numbers: list[Any] | None  # the values, if they could be folded


@dataclass(eq=False)
class Planned:
    job: Job
    config: DictConfig  # as Hydra composed it
    folder: Path
    label: str  # the swept overrides that make it this job
    failure: str | None = None

    @cached_property
    def identity(self) -> str:
        return identity_of(self.job)

    @property
    def is_done(self) -> bool:
        return (self.folder / folders.RESULTS).exists()


@dataclass
class Plan:
    folder: Path
    arguments: list[str]
    typed: list[str]  # those of the arguments that are not from a config file
    sweeping: list[str]  # the typed overrides of the sweeper and the launcher
    axes: list[Axis]
    jobs: list[Planned]
    is_preset: bool  # the grid is in a config file, which may turn any run of it into a sweep

    @property
    def swept(self) -> list[str]:
        return [axis.key for axis in self.axes if len(axis.overrides) > 1]

    def command(self, *more: str) -> str:
        return provenance.command(["-m", *self.jobs[0].job.flags, *self.typed, *self.sweeping, *more])


def identity_of(job: Job) -> str:
    """A digest of everything that decides a job's results."""
    config = sorted((key, repr(value)) for key, value in job.flat_config.items() if key not in COSMETIC)
    return provenance.digest(config, job.folded)


def plan_sweep(context: HydraContext, config: DictConfig, arguments: list[str], folder: Path) -> Plan:
    parsed = OverridesParser.create(config_loader=context.config_loader).parse_overrides(arguments)
    latest = {override.get_key_element().lstrip("+"): override for override in parsed}
    axes = [_axis(override) for override in latest.values()]
    folded = [axis for axis in axes if axis.numbers and len(axis.numbers) > 1]
    while True:
        composed = list(_compose(context, config, axes, folded))
        foldable = [axis for axis in folded if all(_can_fold(axis.key, cfg) for cfg, _ in composed)]
        if len(foldable) == len(folded):
            break
        folded = foldable

    for rate in (rate for axis in folded if axis.key == "optimizer.lr" for rate in axis.numbers or []):
        optimizer_number("optimizer.lr", rate)
    jobs = []
    for index, (cfg, label) in enumerate(composed):
        if cfg.hydra.sweeper.params != config.hydra.sweeper.params:
            raise InputError(f"{label}: this option has a grid of its own; sweep it by itself.")
        with _as_current(cfg, index, folder) as (task_config, job_folder):
            job = Job.of(task_config, cfg.hydra, {axis.key: axis.numbers or [] for axis in folded})
        if job.config["ckpt_path"] is not None:
            fix = "to finish a sweep, repeat its command with its hydra.sweep.dir and no checkpoint."
            raise refuse("ckpt_path", job.config["ckpt_path"], fix)
        jobs.append(Planned(job, cfg, job_folder, label))
    check(*(planned.job for planned in jobs))
    if len({planned.folder for planned in jobs} - {folder}) < len(jobs):
        raise InputError("hydra.sweep.subdir gives several jobs one folder; include ${hydra.job.num} in it.")
    _check_seeds(jobs)
    lines = [_as_typed(override, axis) for override, axis in zip(latest.values(), axes, strict=True)]
    on_command_line = set(map(key_of, keys.typed(config.hydra.overrides.task)))
    typed = [line for line in lines if key_of(line) in on_command_line]
    own = keys.typed(config.hydra.overrides.hydra)
    sweeping = [line for line in own if re.match(r"[+~]*hydra[./](sweeper|launcher|sweep\.subdir)\b", line)]
    return Plan(folder, lines, typed, sweeping, axes, jobs, is_preset=bool(config.hydra.sweeper.params))


def _as_typed(override: Override, axis: Axis) -> str:
    return axis.overrides[0] if len(axis.overrides) == 1 else str(override.input_line)


def _axis(override: Override) -> Axis:
    key, line = override.key_or_group, str(override.input_line)
    if not override.is_sweep_override():
        return Axis(key, [line], None)
    if not override.is_discrete_sweep():
        raise InputError(f"{line}: a grid needs a list of values, such as 0.1,0.3 or range(1,5).")
    texts = list(itertools.islice(override.sweep_string_iterator(), MAX_NETWORKS + 1))
    if not 0 < len(texts) <= MAX_NETWORKS:
        raise InputError(f"{line}: a sweep takes from 1 to {MAX_NETWORKS:,} values of a key.")
    values: list[Any] = list(override.sweep_iterator()) if key in FOLDABLE else texts
    is_numeric = all(type(value) in (int, float) for value in values)
    repeated, count = Counter(values if is_numeric else texts).most_common(1)[0]
    if count > 1:
        raise refuse(
            key, repeated, "it is listed twice, which would count the same networks twice; remove one."
        )
    return Axis(
        key, [f"{override.get_key_element()}={text}" for text in texts], values if is_numeric else None
    )


def _compose(
    context: HydraContext, config: DictConfig, axes: list[Axis], folded: list[Axis]
) -> Iterator[tuple[DictConfig, str]]:
    choices = [axis.overrides[:1] if axis in folded else axis.overrides for axis in axes]
    if (count := math.prod(map(len, choices))) > MAX_JOBS:
        fix = f"only {', '.join(FOLDABLE)} fold into one job, and only while no interpolation reads them"
        raise InputError(f"This sweep needs {count:,} jobs and the limit is {MAX_JOBS:,}: {fix}.")
    for overrides in itertools.product(*choices):
        swept = [line for line, options in zip(overrides, choices, strict=True) if len(options) > 1]
        label = " ".join(line.lstrip("+") for line in swept)
        yield context.config_loader.load_sweep_config(config, list(overrides)), label


def _can_fold(key: str, cfg: DictConfig) -> bool:
    # Another class may mean something else by these names.
    owners = {
        "optimizer.lr": ("optimizer", "torch.optim."),
        "model.init_scale": ("model", "gatelab.heads."),
        "data.number": ("data", "gatelab.tasks.families.NumberedFunction"),
    }
    group, prefix = owners.get(key, ("model", ""))
    is_ours = str(OmegaConf.select(cfg, f"{group}._target_")).startswith(prefix)
    return is_ours and not readers_of(_task_part(cfg), key)


def _task_part(cfg: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(cfg, [str(key) for key in cfg if key != "hydra"])


@contextmanager
def _as_current(cfg: DictConfig, index: int, folder: Path) -> Iterator[tuple[DictConfig, Path]]:
    """Lets `${hydra:...}` resolve as it will when the job runs."""
    earlier = HydraConfig.instance().cfg
    with flag_override(cfg.hydra, "struct", False):
        cfg.hydra.job.num = cfg.hydra.job.id = index
        cfg.hydra.sweep.dir = str(folder)
        cfg.hydra.sweep.subdir = str(cfg.hydra.sweep.subdir)
        cfg.hydra.runtime.output_dir = str(folder / cfg.hydra.sweep.subdir)
    HydraConfig.instance().set_config(cfg)
    try:
        yield _task_part(cfg), Path(cfg.hydra.runtime.output_dir)
    finally:
        HydraConfig.instance().cfg = earlier
        OmegaConf.set_readonly(cfg.hydra, False)  # as it was before it became the current one


def _check_seeds(jobs: list[Planned]) -> None:
    starts: dict[tuple[str, ...], list[tuple[int, int]]] = {}
    for planned in jobs:
        job = planned.job
        setting = tuple(override for override in job.overrides if key_of(override) != "seed")
        seeds = job.folded.get("seed", [job.config["seed"]])
        starts.setdefault(setting, []).extend((seed, job.config["replicas"]) for seed in seeds)
    for spans in starts.values():
        for (seed, replicas), (following, _) in itertools.pairwise(sorted(spans)):
            if following < seed + replicas:
                raise InputError(
                    f"seed={seed},{following} with replicas={replicas}: the seeds overlap, which would "
                    f"narrow the intervals falsely; space them {replicas} apart, or drop replicas."
                )
