"""The folding sweeper: plan.py makes the jobs, launch.py has Hydra's launcher run worker.py on each, and
conclusion.py writes the tables and curves."""

from pathlib import Path

from filelock import FileLock, Timeout
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from gatelab.cli import keys, provenance, terminal
from gatelab.cli.sweep.conclusion import conclude
from gatelab.cli.sweep.launch import launch
from gatelab.cli.sweep.plan import plan_sweep
from gatelab.errors import refuse
from gatelab.results.folders import key_of


def sweep(context: HydraContext, config: DictConfig, arguments: list[str]) -> None:
    folder = Path(config.hydra.sweep.dir).resolve()
    config.hydra.sweep.dir = str(folder)
    plan = plan_sweep(context, config, arguments, folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise refuse("hydra.sweep.dir", folder, "another sweep is running there; wait for it.") from None
    with lock:
        plan.claim_folder()
        OmegaConf.save(config, folder / "multirun.yaml")
        try:
            launch(plan, context, config)
        finally:
            is_complete = conclude(plan)
            if not is_complete:
                own = [
                    line
                    for line in keys.typed(config.hydra.overrides.hydra)
                    if key_of(line) not in ("hydra.mode", "hydra.sweep.dir")
                ]
                again = ["-m", *plan.typed, *own, f"hydra.sweep.dir={terminal.short(folder)}"]
                terminal.say(f"To finish it: {provenance.command(again)}")
            terminal.say(f"Results: {terminal.short(folder)}")
    if not is_complete:
        raise SystemExit(1)
