"""From a grid of overrides to checked jobs, with each key that can vary per network folded into its job."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, flag_override

from population_trainer.core.errors import InputError, refuse, whole_number
from population_trainer.core.grid.swept import OWN_OPTIONS, CannotFold
from population_trainer.core.tensors import MAX_NETWORKS
from population_trainer.experiment.configs import keys
from population_trainer.experiment.configs.keys import readers_of
from population_trainer.experiment.configs.values import check_values
from population_trainer.experiment.runs import provenance
from population_trainer.experiment.runs.folders import key_of
from population_trainer.experiment.runs.job import Job, Project
from population_trainer.experiment.sweeps import search
from population_trainer.experiment.sweeps.composing import Composer
from population_trainer.experiment.sweeps.dry_runs import Size, dry_run, needs_eager

MAX_JOBS = 20_000
COSMETIC = "trainer.enable_progress_bar", "figures"


@dataclass(eq=False)
class Axis:
    key: str
    overrides: list[str]  # one for each value
    numbers: list[Any] | None  # the values, if they could be folded
    is_drawn: bool = False  # then its values go with those of the other drawn axes, place by place


class _Composed(NamedTuple):
    cfg: DictConfig
    label: str
    samples: list[int]  # the places of its values on the drawn axes


@dataclass
class Plan:
    folder: Path
    arguments: list[str]
    typed: list[str]  # those of the arguments that are not from a config file
    sweeping: list[str]  # the typed overrides of the sweeper and the launcher
    axes: list[Axis]
    jobs: list[Job]
    sizes: dict[Job, Size]
    parts: dict[Job, list[Job]]  # what is launched for each job: its parts, or else the job itself
    hydra_configs: list[DictConfig]  # of the jobs, as Hydra composed them
    is_preset: bool  # the grid is in a config file, which may turn any run of it into a sweep
    failures: dict[Path, str] = field(default_factory=dict)  # of jobs that could not say so in their folders
    _eager: dict[Job, bool] = field(default_factory=dict)

    @property
    def swept(self) -> list[str]:
        return [axis.key for axis in self.axes if len(axis.overrides) > 1]

    @property
    def is_search(self) -> bool:
        return any(axis.is_drawn for axis in self.axes)

    @property
    def all_parts(self) -> list[Job]:
        return [part for job in self.jobs for part in self.parts[job]]

    def needs_eager(self, job: Job) -> bool:
        if job not in self._eager:
            self._eager[job] = needs_eager(job)
        return self._eager[job]

    def name_of(self, job: Job) -> str:
        return job.folder.relative_to(self.folder).as_posix()

    def command(self, *more: str) -> str:
        return provenance.command(["-m", *self.jobs[0].flags, *self.typed, *self.sweeping, *more])


def identity_of(job: Job) -> str:
    """A digest of everything that decides a job's results."""
    config = sorted((key, repr(value)) for key, value in job.flat_config.items() if key not in COSMETIC)
    return provenance.digest(config, job.folded)


def plan_sweep(
    project: Project, context: HydraContext, config: DictConfig, arguments: list[str], folder: Path
) -> Plan:
    parsed = OverridesParser.create(config_loader=context.config_loader).parse_overrides(arguments)
    latest = {override.get_key_element().lstrip("+"): override for override in parsed}
    drawn = search.draw(list(latest.values()), config.hydra.sweeper.get("samples"))
    axes = [_axis(override, project, config, drawn) for override in latest.values()]
    folded = [axis for axis in axes if axis.numbers and len(axis.numbers) > 1]
    composer = Composer(context, config)
    while True:
        composed = list(_compose(composer, axes, folded))
        try:
            jobs = [_job(project, config, each, index, folder, folded) for index, each in enumerate(composed)]
            _check_seeds(jobs)
            _check_count(jobs)
            sizes = dry_run(jobs)
            break
        except CannotFold as refusal:
            folded = [axis for axis in folded if axis.key not in refusal.keys]
    if len({job.folder for job in jobs} - {folder}) < len(jobs):
        raise InputError("hydra.sweep.subdir gives several jobs one folder; include ${hydra.job.num} in it.")
    lines = [_as_typed(override, axis) for override, axis in zip(latest.values(), axes, strict=True)]
    on_command_line = set(map(key_of, keys.typed(config.hydra.overrides.task)))
    typed = [line for line in lines if key_of(line) in on_command_line]
    own = keys.typed(config.hydra.overrides.hydra)
    sweeping = [line for line in own if re.match(r"[+~]*hydra[./](sweeper|launcher|sweep\.subdir)\b", line)]
    return Plan(
        folder,
        lines,
        typed,
        sweeping,
        axes,
        jobs,
        dict(zip(jobs, sizes, strict=True)),
        {job: [job] for job in jobs},
        [each.cfg for each in composed],
        is_preset=bool(config.hydra.sweeper.params),
    )


def _job(
    project: Project,
    config: DictConfig,
    composed: _Composed,
    index: int,
    root: Path,
    folded: list[Axis],
) -> Job:
    cfg, label, samples = composed
    if cfg.hydra.sweeper.params != config.hydra.sweeper.params:
        raise InputError(f"{label}: this option has a grid of its own; sweep it by itself.")
    values, drawn = {axis.key: axis.numbers or [] for axis in folded}, [a.key for a in folded if a.is_drawn]
    values |= {key: [values[key][sample] for sample in samples] for key in drawn}
    with _as_current(cfg, index, root) as (task_config, folder):
        _check_foldable(folded, task_config)
        job = Job.of(project, task_config, cfg.hydra, values)
    if job.config["ckpt_path"] is not None:
        fix = "to finish a sweep, repeat its command with its hydra.sweep.dir and no checkpoint."
        raise refuse("ckpt_path", job.config["ckpt_path"], fix)
    job.output, job.label, job.drawn = folder, label, drawn
    for key, numbers in job.grid.items():
        for number in (min(numbers), max(numbers), *filter(math.isnan, numbers)):
            check_values(keys.with_values(job.config, {key: number}))
    return job


def _as_typed(override: Override, axis: Axis) -> str:
    return axis.overrides[0] if len(axis.overrides) == 1 else str(override.input_line)


def _axis(override: Override, project: Project, config: DictConfig, drawn: dict[str, list[Any]]) -> Axis:
    key, line = override.key_or_group, str(override.input_line)
    if not override.is_sweep_override():
        return Axis(key, [line], None)
    if override.is_interval_sweep():
        lines = [f"{override.get_key_element()}={value}" for value in drawn[key]]
        return Axis(key, lines, drawn[key] if isinstance(drawn[key][0], float) else None, is_drawn=True)
    texts = list(itertools.islice(override.sweep_string_iterator(), MAX_NETWORKS + 1))
    if not 0 < len(texts) <= MAX_NETWORKS:
        raise InputError(f"{line}: a sweep takes from 1 to {MAX_NETWORKS:,} values of a key.")
    values: list[Any] = list(override.sweep_iterator())
    kinds = set(map(type, values))
    is_float = float in kinds or isinstance(
        OmegaConf.select(config, key, throw_on_resolution_failure=False), float
    )
    is_numeric = kinds == {int} if key in ("seed", *project.listable) else is_float and kinds <= {int, float}
    if is_numeric and key not in ("seed", *project.listable):
        values = list(map(float, values))
    repeated, count = Counter(values if is_numeric else texts).most_common(1)[0]
    if count > 1:
        raise refuse(
            key, repeated, "it is listed twice, which would count the same networks twice; remove one."
        )
    return Axis(
        key, [f"{override.get_key_element()}={text}" for text in texts], values if is_numeric else None
    )


def _compose(composer: Composer, axes: list[Axis], folded: list[Axis]) -> Iterator[_Composed]:
    apart = [axis for axis in axes if axis not in folded and len(axis.overrides) > 1]
    gridded, samples = [axis for axis in apart if not axis.is_drawn], defaultdict(list)
    for sample in range(max((len(axis.overrides) for axis in axes if axis.is_drawn), default=1)):
        samples[tuple(axis.overrides[sample] for axis in apart if axis.is_drawn)].append(sample)
    if (count := len(samples) * math.prod(len(axis.overrides) for axis in gridded)) > MAX_JOBS:
        fix = "only seeds and floats fold into one job, and only while no interpolation reads them"
        raise InputError(f"This sweep needs {count:,} jobs and the limit is {MAX_JOBS:,}: {fix}.")
    grid = itertools.product(*(axis.overrides for axis in gridded))
    for lines, own in itertools.product(grid, samples.values()):
        chosen = {axis: axis.overrides[own[0] if axis.is_drawn else 0] for axis in axes}
        chosen |= dict(zip(gridded, lines, strict=True))
        label = " ".join(chosen[axis].lstrip("+") for axis in apart)
        yield _Composed(composer.compose(list(chosen.values())), label, own)


def _check_foldable(folded: list[Axis], cfg: DictConfig) -> None:
    """The keys of the run itself, such as the trainer's, serve all its networks at once."""
    reads_overrides = re.search(r"\$\{hydra:[^}]*override", str(OmegaConf.to_container(cfg)))

    def can_fold(key: str) -> bool:
        is_of_networks = key in ("seed", *OWN_OPTIONS) or key.split(".")[0] not in (*keys.RUN_KEYS, "hydra")
        return is_of_networks and not reads_overrides and not readers_of(cfg, key)

    if unfoldable := [axis.key for axis in folded if not can_fold(axis.key)]:
        raise CannotFold(*unfoldable)


def _check_count(jobs: list[Job]) -> None:
    """Even a part lists all the networks of its job, so their number is limited like a population's."""
    counts = {key: max(len(job.folded[key]) for job in jobs) for key in jobs[0].folded}
    counts |= dict.fromkeys(jobs[0].drawn[1:], 1)
    replicas = max(whole_number("replicas", job.config["replicas"], 1, MAX_NETWORKS) for job in jobs)
    if math.prod(counts.values()) * replicas > MAX_NETWORKS:
        raise CannotFold(min((key for key in counts if counts[key] > 1), key=counts.__getitem__))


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


def _check_seeds(jobs: list[Job]) -> None:
    starts: dict[tuple[str, ...], list[tuple[int, int]]] = {}
    for job in jobs:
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
