"""`eval.py`: what a checkpoint's network computes. It needs nothing but the checkpoint."""

from omegaconf import DictConfig

from gatelab.cli.app import friendly_errors, import_lightning, run_app
from gatelab.errors import InputError


def evaluate(cfg: DictConfig) -> None:
    with friendly_errors():
        if "ckpt_path" not in cfg:
            raise InputError("ckpt_path is missing; give ckpt_path=outputs/RUN/checkpoints/last.ckpt.")
        if unknown := set(cfg) - {"ckpt_path", "replica"}:
            raise InputError(f"{unknown.pop()!s}: evaluation takes only ckpt_path and replica.")
        import_lightning()
        from gatelab import checkpoint
        from gatelab.cli import describe
        from gatelab.engine.judging import rescored
        from gatelab.results.networks import results_of

        population, _ = checkpoint.read(cfg.ckpt_path)
        describe.show_network(population, cfg.replica)
        describe.show_workings(population, cfg.replica)
        network = rescored(population, cfg.replica)
        describe.show_verdict(network, results_of(network))
        if len(population) > 1 and population.progress["steps"].min() > 0:
            describe.show_verdict(population, results_of(population))


def main() -> None:
    run_app(evaluate, "eval")
