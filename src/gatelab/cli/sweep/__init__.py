"""The folding sweeper: plan.py makes the jobs, earlier.py checks the folder, launch.py has Hydra's launcher
run worker.py on each, and conclusion.py writes the tables and curves."""

from pathlib import Path

from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from gatelab.atomic import replacing
from gatelab.cli import terminal
from gatelab.cli.claiming import locked
from gatelab.cli.sweep.conclusion import conclude
from gatelab.cli.sweep.earlier import claim_folder
from gatelab.cli.sweep.launch import launch
from gatelab.cli.sweep.plan import plan_sweep
from gatelab.results.folders import MULTIRUN


def sweep(context: HydraContext, config: DictConfig, arguments: list[str]) -> None:
    folder = Path(config.hydra.sweep.dir).resolve()
    config.hydra.sweep.dir = str(folder)
    plan = plan_sweep(context, config, arguments, folder)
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
