"""`eval.py`: what a checkpoint's network computes. It needs nothing but the checkpoint."""

from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from gatelab.cli.app import friendly_errors, import_lightning, run_app
from population_trainer.core.errors import InputError, refuse
from population_trainer.core.system.terminal import say, starting_folder

if TYPE_CHECKING:
    from population_trainer import Population


def evaluate(cfg: DictConfig) -> None:
    with friendly_errors(), chdir(starting_folder()):
        if "ckpt_path" not in cfg:
            raise InputError("ckpt_path is missing; give ckpt_path=outputs/RUN/checkpoints/last.ckpt.")
        import_lightning()
        from gatelab.project.checks import can_be_diagnosed
        from gatelab.project.testing import with_test_scores
        from population_trainer.experiment.configs import targets
        from population_trainer.experiment.configs.keys import leaves
        from population_trainer.experiment.runs.opening import check_scores
        from population_trainer.experiment.runs.ranking import show_scores, show_test_scores

        given: Any = OmegaConf.to_container(cfg, resolve=True)
        classes = targets.targets_in(given)
        if unknown := dict(leaves(given)).keys() - {"ckpt_path", "replica", *classes}:
            raise InputError(f"{min(unknown)}: evaluation takes only ckpt_path, replica and KEY._target_.")
        population = _opened(cfg.ckpt_path, classes)
        if unknown := classes.keys() - targets.targets_in(population.notes["config"]):
            raise InputError(f"{min(unknown)}: the checkpoint has no such class; leave this out.")
        check_scores(cfg.ckpt_path, population, [cfg.replica])
        results = with_test_scores(population, population.results())
        if can_be_diagnosed(population):
            from gatelab.analysis.description import show_evaluation

            show_evaluation(population, cfg.replica)
            show_test_scores(results, population.scores)
        else:
            for rows in [results.iloc[[cfg.replica]], results][: len(results)]:
                show_scores(rows, population.notes["config"])


def _opened(path: str, classes: dict[str, str]) -> "Population":
    """A checkpoint's networks or, for a sweep's folder, those of its best setting."""
    import torch

    from gatelab.project.loading import load_population
    from population_trainer.core.statistics import tables
    from population_trainer.experiment.runs import folders

    if not ((folder := Path(str(path)).resolve()) / folders.SWEEP).is_file():
        return load_population(path, classes=classes)
    from gatelab.analysis.plots.selection import chosen_settings

    collection = folders.collect([folder], folder)
    collection.classes = classes
    if not collection.runs:
        raise refuse("ckpt_path", path, "no job of this sweep has finished; give one job's folder.")
    summary = tables.summarise(collection.results, collection.keys, collection.config)
    (best,) = chosen_settings(collection, summary, 1)
    population, replicas = best.load()
    if collection.keys:
        say(best.name, "bold")
    return population.part(torch.from_numpy(replicas).sort().values)


def main() -> None:
    run_app(evaluate, "eval")
