"""`report.py`: rebuilds the tables of any runs and sweeps."""

import argparse
from pathlib import Path

from gatelab.cli.app import friendly_errors


def main() -> None:
    parser = argparse.ArgumentParser(description="Rebuild the tables of runs and sweeps, finished or not.")
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="FOLDER", help="a run, a sweep, or a folder of them"
    )
    parser.add_argument(
        "--out", type=Path, help="where to write; by default the folder itself, if there is just one"
    )
    arguments = parser.parse_args()
    with friendly_errors():
        report([folder.resolve() for folder in arguments.folders], arguments.out)


def report(sources: list[Path], out: Path | None) -> None:
    from gatelab.cli import ranking, terminal
    from gatelab.cli.app import run_name
    from gatelab.results import folders

    root = (out or (sources[0] if len(sources) == 1 else Path("outputs") / run_name("", "report"))).resolve()
    collection = folders.collect(sources, root)
    ranking.show(collection, collection.write())
    terminal.say(f"Results: {terminal.short(root)}")
