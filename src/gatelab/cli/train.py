"""`train.py`: one network, many replicas, or with -m a sweep."""

from omegaconf import DictConfig

from gatelab.cli.app import friendly_errors, import_lightning, run_app


def train(cfg: DictConfig) -> float:
    """Returns `optimized_metric`, for Hydra's optimising sweepers."""
    import_lightning()  # not at the top, so that --help and a mistyped key answer at once
    from gatelab.cli.single import run_single

    with friendly_errors():
        return run_single(cfg)


def main() -> None:
    run_app(train, "train")
