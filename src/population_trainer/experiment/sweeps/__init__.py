"""The folding sweeper: plan.py makes the jobs, dry_runs.py checks them, earlier.py checks the folder, and
division.py cuts them into parts. launch.py has Hydra's launcher run worker.py on each, with slurm.py
on a cluster. watching.py follows them, charts.py logs their curves, and conclusion.py writes the tables.
search.py draws a search's settings."""

from pathlib import Path

from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from population_trainer.core.system import terminal
from population_trainer.core.system.atomic import replacing
from population_trainer.core.system.ledger import Ledger
from population_trainer.experiment.runs.claiming import locked
from population_trainer.experiment.runs.folders import MULTIRUN
from population_trainer.experiment.runs.job import Project
from population_trainer.experiment.runs.names import check_job_name
from population_trainer.experiment.sweeps.charts import Charts
from population_trainer.experiment.sweeps.conclusion import PICTURES, conclude
from population_trainer.experiment.sweeps.earlier import claim_folder
from population_trainer.experiment.sweeps.launch import launch
from population_trainer.experiment.sweeps.plan import plan_sweep


def sweep(project: Project, context: HydraContext, config: DictConfig, arguments: list[str]) -> bool:
    """Returns whether every job finished."""
    check_job_name(config)
    folder = Path(config.hydra.sweep.dir).resolve()
    config.hydra.sweep.dir = str(folder)
    plan = plan_sweep(project, context, config, arguments, folder)
    with locked("hydra.sweep.dir", folder):
        claim_folder(plan)
        with replacing(folder / MULTIRUN) as file:
            file.write(OmegaConf.to_yaml(config).encode())
        Ledger(folder).remove(PICTURES)
        charts = Charts(plan)
        try:
            launch(plan, charts, context, config)
        finally:
            is_complete = conclude(plan, charts)
            if not is_complete:
                again = plan.command(f"hydra.sweep.dir={terminal.short(folder)}")
                terminal.say(f"To finish it: {again}")
            terminal.say(f"Results: {terminal.short(folder)}")
    return is_complete
