"""Which files gatelab wrote in a folder of format 1. Such a folder has no ledger to say so."""

import re
from pathlib import Path

#: Files that are known by how they start.
BEGINNINGS = {
    "run.json": rb'\{\s+"command": ',
    "sweep.json": rb'\{\s+"command": ',
    "summary.csv": rb"(.*,)?networks,solved,rate,rate_low,rate_high,diverged,",
    "unfinished.csv": rb"folder,overrides,reason\r?\n",
    "claims.csv": rb"experiment,claim,measured,verdict\r?\n",
}
#: Files that are gatelab's only beside one of those.
COMPANIONS = {
    "results.csv": rb".*,status,diagnosis,loss,accuracy,.*,checkpoint,replica(,folder)?\r?\n",
    "report.html": rb"(?s)<!doctype html>.*? gatelab</title>",
    "claims.md": rb"\| experiment +\| claim ",
    "multirun.yaml": rb"hydra:",
    ".hydra/*.yaml": rb"",
    "tensorboard/*/events.out.tfevents.*.population": rb"",
    "tensorboard/figures/events.out.tfevents.*.figures": rb"",
}
FIGURE = re.compile(
    r"(rank_\d+/)?(surface|truth_table|fits?|curves|gallery|hidden_plane|hidden_units|solve_rate"
    r"|steps_to_solve|loss|ranking)\.(png|gif)"
)
BEGINNING_BYTES = 4096


def files_in(folder: Path) -> list[Path]:
    if not (known := _matching(folder, BEGINNINGS)):
        return []
    figures = folder / "figures"
    drawn = [path for path in figures.rglob("*") if FIGURE.fullmatch(path.relative_to(figures).as_posix())]
    return [*known, *_matching(folder, COMPANIONS), *drawn]


def _matching(folder: Path, beginnings: dict[str, bytes]) -> list[Path]:
    return [
        path
        for pattern, beginning in beginnings.items()
        for path in folder.glob(pattern)
        if path.is_file() and re.match(beginning, _beginning_of(path))
    ]


def _beginning_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(BEGINNING_BYTES)
