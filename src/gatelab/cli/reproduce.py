"""`reproduce.py`: puts the textbook's claims to many seeds, and writes one table."""

import argparse
from pathlib import Path

from gatelab.cli.app import friendly_errors, import_lightning
from gatelab.cli.streams import forgiving_streams
from population_trainer.experiment.runs.names import run_name


def main() -> None:
    parser = argparse.ArgumentParser(description="Test the classic claims about XOR over many seeds.")
    parser.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help="by default, all of them")
    parser.add_argument(
        "--seeds", type=int, default=1000, help="for each run; the regression takes at most 32"
    )
    parser.add_argument("--out", type=Path, help="the folder for the table; by default a new one in outputs/")
    parser.add_argument(
        "--keep-runs", action="store_true", help="also write each run, with events and figures"
    )
    arguments = parser.parse_args()
    import_lightning()
    from gatelab.api.reproduction import reproduce

    with forgiving_streams(), friendly_errors():
        names = [name.removeprefix("experiment=") for name in arguments.experiments]
        folder = arguments.out or Path("outputs") / run_name(names, "reproduce")
        reproduce(names, arguments.seeds, folder.resolve(), arguments.keep_runs)
