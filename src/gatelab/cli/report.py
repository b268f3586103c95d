"""`report.py`: the tables, the figures and one HTML page for any runs and sweeps.

Imports are inside the functions, so that `--help` is quick and `--tables` does without torch.
"""

import argparse
from pathlib import Path

from gatelab.cli.app import friendly_errors, import_lightning
from gatelab.cli.streams import forgiving_streams
from population_trainer.core.errors import refuse, whole_number
from population_trainer.core.system.atomic import replacing
from population_trainer.core.system.ledger import Ledger
from population_trainer.experiment.runs.names import run_name

PAGE = "report.html"


def main() -> None:
    parser = argparse.ArgumentParser(description="Report on runs and sweeps, finished or not.")
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="FOLDER", help="a run, a sweep, or a folder of them"
    )
    parser.add_argument(
        "--out", type=Path, help="where to write; by default the folder itself, if there is just one"
    )
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--tables", action="store_true", help="rebuild only the tables, which is quick")
    extent.add_argument(
        "--best",
        type=int,
        metavar="N",
        help="look closely at the N best settings; by default 1, or all of up to 3",
    )
    parser.add_argument("--rank", type=int, metavar="R", help="also look closely at the setting of this rank")
    parser.add_argument(
        "--replica",
        type=int,
        metavar="K",
        help="the network to look at, counted from 0 within the best setting or that of --rank",
    )
    parser.add_argument(
        "--programs",
        type=int,
        metavar="N",
        help="the most programs to compile for the playground, by default 12 to 48; 0 leaves it out",
    )
    parser.add_argument(
        "--class",
        dest="classes",
        action="append",
        default=[],
        metavar="KEY=NAME",
        help="a class that was renamed or that you trust; KEY is its old name, or such as model._target_",
    )
    arguments = parser.parse_args()
    with forgiving_streams(), friendly_errors():
        classes = dict(line.partition("=")[::2] for line in arguments.classes)
        for key in (key for key, name in classes.items() if not name):
            raise refuse("--class", key, "give a key and a name, as in model._target_=my_parts.Head.")
        best = None if arguments.best is None else whole_number("--best", arguments.best, 0)
        choice = {"best": best, "rank": arguments.rank, "replica": arguments.replica}
        for name, least in (("rank", 1), ("replica", 0), ("programs", 0)):
            if (value := getattr(arguments, name)) is not None:
                whole_number(f"--{name}", value, least)
                if arguments.tables:
                    raise refuse(f"--{name}", value, "--tables draws nothing; leave out one of the two.")
        sources = [folder.resolve() for folder in arguments.folders]
        report(sources, arguments.out, arguments.tables, choice, classes, arguments.programs)


def report(
    sources: list[Path],
    out: Path | None,
    only_tables: bool,
    choice: dict[str, int | None],
    classes: dict[str, str],
    programs: int | None,
) -> None:
    from gatelab.analysis import causes
    from population_trainer.core.system import terminal
    from population_trainer.experiment.runs import folders, ranking

    root = (out or (sources[0] if len(sources) == 1 else Path("outputs") / run_name([], "report"))).resolve()
    collection = folders.collect(sources, root)
    collection.classes = classes
    if (root / folders.SWEEP).exists() and not any(map(root.is_relative_to, sources)):
        raise refuse("--out", out, "it is another sweep's folder; choose a new one.")
    if not only_tables:
        Ledger(root).check_replaceable(root / PAGE)
    summary = collection.write()
    ranking.show(collection, summary, causes.described(collection.results))
    terminal.say(f"Results: {terminal.short(root)}")
    if only_tables:
        return
    import_lightning()
    from gatelab.analysis.page.document import page
    from gatelab.analysis.plots.selection import chosen_settings

    text = page(sources, collection, summary, chosen_settings(collection, summary, **choice), programs)
    with replacing(root / PAGE) as file:
        file.write(text.encode())
    terminal.say(f"Report: {terminal.short(root / PAGE)}")
