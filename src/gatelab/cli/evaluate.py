"""`eval.py`: what a checkpoint's network computes. It needs nothing but the checkpoint."""

from contextlib import chdir
from typing import Any

from omegaconf import DictConfig, OmegaConf

from gatelab.cli.app import friendly_errors, import_lightning, run_app
from gatelab.cli.terminal import starting_folder
from gatelab.errors import InputError


def evaluate(cfg: DictConfig) -> None:
    with friendly_errors(), chdir(starting_folder()):
        if "ckpt_path" not in cfg:
            raise InputError("ckpt_path is missing; give ckpt_path=outputs/RUN/checkpoints/last.ckpt.")
        import_lightning()
        from gatelab import specs
        from gatelab.cli import describe
        from gatelab.cli.keys import leaves
        from gatelab.engine.judging import rescored
        from gatelab.opening import check_scores, open_checkpoint
        from gatelab.results.networks import results_of

        given: Any = OmegaConf.to_container(cfg, resolve=True)
        classes = specs.targets_in(given)
        if unknown := dict(leaves(given)).keys() - {"ckpt_path", "replica", *classes}:
            raise InputError(f"{min(unknown)}: evaluation takes only ckpt_path, replica and KEY._target_.")
        population, saved = open_checkpoint(cfg.ckpt_path, classes)
        if unknown := classes.keys() - specs.targets_in(saved["config"]):
            raise InputError(f"{min(unknown)}: the checkpoint has no such class; leave this out.")
        check_scores(cfg.ckpt_path, population, saved, [cfg.replica])
        describe.show_network(population, cfg.replica)
        describe.show_workings(population, cfg.replica)
        network = rescored(population, cfg.replica)
        describe.show_verdict(network, results_of(network))
        if len(population) > 1 and population.progress["steps"].min() > 0:
            describe.show_verdict(population, results_of(population))


def main() -> None:
    run_app(evaluate, "eval")
