"""The manual's examples, run as they are printed."""

import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from folders import ROOT

from population_trainer.core.loop.trainers import quiet_lightning

README, EXTENDING, TUTORIAL = ROOT / "README.md", ROOT / "docs/extending.md", ROOT / "docs/tutorial.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """The name and the arguments of each script that the page runs."""
    lines = [
        shlex.split(line, comments=True) for block in blocks(page, "bash") for line in block.splitlines()
    ]
    return [(Path(words[1]).stem, *words[2:]) for words in lines if words[0] == "python"]


@pytest.fixture
def own_files(tmp_path, monkeypatch):
    """Writes the files that the extending page names in comments."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for text in (*blocks(EXTENDING, "python"), *blocks(EXTENDING, "yaml")):
        if name := re.search(r"^# (\S+\.(py|yaml))$", text, re.MULTILINE):
            path = Path(name[1])
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write(text)
    yield
    sys.modules.pop("my_parts", None)


def test_the_readmes_commands(command):
    # reproduce.py takes minutes, so test_experiments.py runs a part of it.
    texts = [command(*words) for words in commands(README) if words[0] != "reproduce"]
    assert len(texts) == 7
    assert "1 of 1 solved" in texts[0] or "solved: loss" in texts[0]
    assert Path("outputs/narrow/report.html").is_file()


@pytest.mark.parametrize("words", commands(EXTENDING), ids=" ".join)
def test_the_extending_pages_commands_run_compiled(command, own_files, words):
    command(*words, "--config-dir=conf")
    results = pd.read_csv(min(Path("outputs").rglob("results.csv"), key=lambda path: len(path.parts)))
    assert set(results["engine"]) == {"compiled"}
    assert (
        results["val/acc"].max() > 0.9 if "experiment=digits" in words else "solved" in set(results["status"])
    )
    assert list(Path("outputs").rglob("events.out.tfevents*"))


@pytest.mark.parametrize("page", [README, EXTENDING], ids=lambda page: page.name)
def test_the_python_examples_on_digits(page, own_files, capsys):
    (code,) = (code for code in blocks(page, "python") if not code.startswith("# "))
    exec(code, {})
    assert "val/acc" in capsys.readouterr().out


def test_the_python_examples_of_a_study(own_files, capsys):
    exec("".join(blocks(ROOT / "docs/studies.md", "python")), names := {})
    assert "more than chance explains" in capsys.readouterr().out
    assert names["longer"].results()["val/acc"].mean() > names["population"].results()["val/acc"].mean()


def test_the_tutorials_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    with quiet_lightning():
        for code in blocks(TUTORIAL, "python"):
            exec(code, names)
    assert len(names["results"]) == 1000
    assert names["trainer"].callback_metrics["val/solved"] == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_pictures_exist(page):
    targets = re.findall(r"\]\((?!http)([^)#]*)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
