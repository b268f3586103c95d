"""The manual's examples, run as they are printed."""

import re
import shlex
from pathlib import Path

import pytest

from gatelab.engine.harness import quiet_lightning

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL
    )


def test_the_added_head_task_and_optimiser_run_compiled(command):
    Path("my_parts.py").write_text("\n".join(blocks("extending.md", "python")))
    for text in blocks("extending.md", "yaml"):
        path = Path(text.splitlines()[0].removeprefix("# "))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    lines = blocks("extending.md", "bash")
    assert len(lines) == 3
    for line in lines:
        text = command("train", "--config-dir=conf", *shlex.split(line)[2:], "replicas=20", "logger=none")
        assert "Engine: compiled" in text
        assert re.search(r": [1-9]\d? of 20 solved", text)


def test_the_tutorials_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    with quiet_lightning():
        for code in blocks("tutorial.md", "python"):
            exec(code, names)
    assert len(names["results"]) == 1000
    assert names["trainer"].callback_metrics["val/solved"] == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_pictures_exist(page):
    targets = re.findall(r"\]\((?!http)([^)#]*)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
