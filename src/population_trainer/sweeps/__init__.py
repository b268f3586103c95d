"""The folding sweeper: plan.py makes the jobs, rehearsal.py checks them, earlier.py checks the folder, and
division.py cuts them into parts. launch.py has Hydra's launcher run worker.py on each, and conclusion.py
writes the tables and curves."""

from pathlib import Path

from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from population_trainer import terminal
from population_trainer.project import Project
from population_trainer.runs.atomic import replacing
from population_trainer.runs.claiming import locked
from population_trainer.runs.folders import MULTIRUN
from population_trainer.runs.names import check_job_name
from population_trainer.sweeps.conclusion import conclude
from population_trainer.sweeps.earlier import claim_folder
from population_trainer.sweeps.launch import launch
from population_trainer.sweeps.plan import plan_sweep


def sweep(project: Project, context: HydraContext, config: DictConfig, arguments: list[str]) -> None:
    check_job_name(config)
    folder = Path(config.hydra.sweep.dir).resolve()
    config.hydra.sweep.dir = str(folder)
    plan = plan_sweep(project, context, config, arguments, folder)
    with locked("hydra.sweep.dir", folder):
        claim_folder(plan)
        with replacing(folder / MULTIRUN) as file:
            file.write(OmegaConf.to_yaml(config).encode())
        try:
            launch(plan, context, config)
        finally:
            is_complete = conclude(plan)
            if not is_complete:
                again = plan.command(f"hydra.sweep.dir={terminal.short(folder)}")
                terminal.say(f"To finish it: {again}")
            terminal.say(f"Results: {terminal.short(folder)}")
    if not is_complete:
        raise SystemExit(1)
