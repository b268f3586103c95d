import shutil
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

QUICK = "engine=eager", "trainer.max_steps=3"
OWN = "~data.gate", "~data.samples", "data._target_=plain_modules.Clouds"
MARKUP = "</script><img src=x onerror=alert(1)>$^$"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a report offline. A script error, a dialog or a request for anything else fails the test."""
    page, faults = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on(
        "request", lambda r: r.is_navigation_request() or r.url.startswith("blob:") or faults.append(r.url)
    )

    def open_report(folder):
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_report
    page.context.close()
    assert not faults


def column(page, heading, clicks=0):
    for _ in range(clicks):
        header = page.locator("table.dataTable th", has_text=heading).first
        before = header.get_attribute("aria-sort")
        header.get_by_role("button").click()
        expect(header).to_have_attribute("aria-sort", "descending" if before == "ascending" else "ascending")
    headings = [text.strip() for text in page.locator("table.dataTable th").all_inner_texts()]
    return page.locator(
        f"table.dataTable tbody td:nth-child({headings.index(heading) + 1})"
    ).all_inner_texts()


def test_a_runs_page_in_a_browser(command, tmp_path, visit):
    arguments = (
        "model=narrow",
        "replicas=10",
        "optimizer=adam",
        "optimizer.lr=0.3",
        "model.activation=tanh",
        "judge_every=1",
        "trainer.max_steps=40",
    )
    command("train", *arguments, "hydra.run.dir=run")
    assert "left out" not in command("report", "run")
    results, page = pd.read_csv(tmp_path / "run/results.csv"), visit(tmp_path / "run")
    solved = (results["status"] == "solved").sum()
    assert 0 < solved < 10
    expect(page.locator("h1")).to_contain_text(f"{solved} of 10 solved")
    expect(page.locator("#diagnoses")).to_contain_text(results["diagnosis"].dropna().iloc[0])
    expect(page.locator("pre")).to_contain_text(" ".join(arguments))

    steps = [float(text) for text in column(page, "first_solved_step", clicks=1)]
    assert steps == sorted(results["first_solved_step"].fillna(float("inf")))

    def frames():
        return [image.get_attribute("src") for image in page.locator(".film img:visible").all()]

    last, slider, label = frames(), page.get_by_role("slider"), page.locator("output")
    expect(label).to_have_text("update 40")
    slider.press("Home")
    expect(label).to_have_text("update 0")
    assert len(last) == 4  # the surface, the hidden plane, the loss and the units
    assert all(first != final for first, final in zip(frames(), last, strict=True))
    page.get_by_role("button", name="Play").click()
    expect(label).not_to_have_text("update 0")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    for name in ("surface", "hidden_plane"):
        with Image.open(tmp_path / f"run/figures/{name}.gif") as gif:
            assert gif.n_frames == int(slider.get_attribute("max")) + 1
    assert (tmp_path / "run/figures/gallery.png").exists()


def test_users_text_stays_text(command, tmp_path, visit):
    for name in ("a", "<b>b"):
        (tmp_path / f"{name}.csv").write_text(f"p,q,r,{MARKUP}\n0,0,0,0\n0,1,1,1\n1,0,0,-\n")
        overrides = (
            "data=table",
            f"data.path='{name}.csv'",
            "data.inputs=[p,q,r]",
            f"data.outputs=['{MARKUP}']" if name == "a" else "seed=0",
        )
        command("train", *QUICK, *overrides, "figures=false", f"hydra.run.dir='runs/{name}'")
    assert "left out" not in command("report", "runs/a", "runs/<b>b", "--out", "both")
    page = visit(tmp_path / "both")
    expect(page.locator("table.dataTable")).to_contain_text(MARKUP)
    assert sorted(column(page, "data.path")) == ["<b>b.csv", "a.csv"]
    assert page.locator("section").count() == 2
    assert page.locator("b, img[onerror]").count() == 0


def test_an_unfinished_sweep_lists_what_is_missing(command, tmp_path, visit):
    command("train", "-m", *QUICK, "model.width=1,2,3", "figures=false", "hydra.sweep.dir=sweep")
    lost = pd.read_csv(tmp_path / "sweep/results.csv").set_index("model.width")["folder"][2]
    (tmp_path / "sweep" / str(lost) / "results.csv").unlink()
    assert "left out" not in command("report", "sweep", "--best", 0)
    page = visit(tmp_path / "sweep")
    expect(page.locator("h1")).to_contain_text("Best of 2 settings")
    expect(page.locator("#unfinished")).to_contain_text("model.width=2")
    assert column(page, "model.width", clicks=2) == ["3", "1"]
    assert page.locator("img").count() == 2
    assert page.locator("pre").count() == 1


def test_an_unfinished_run_is_shown_at_its_checkpoint(command, tmp_path):
    command("train", *QUICK, "data=parity", "figures=false", "hydra.run.dir=run")
    (tmp_path / "run/results.csv").unlink()
    assert "left out" not in command("report", "run")
    assert "Nothing has finished" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert (tmp_path / "run/figures/truth_table.png").exists()


def test_a_run_without_a_checkpoint_still_gets_a_page(command, tmp_path):
    command("train", *QUICK, "trainer.enable_checkpointing=false", "hydra.run.dir=run")
    command("report", "run")
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "trainer.enable_checkpointing=true" in page
    assert page.count('src="data:image/png') == 2  # those that the run drew


def test_a_run_of_any_module_gets_its_scores_and_their_curves(command, tmp_path):
    command("train", *QUICK, *OWN, "module._target_=plain_modules.Classifier", "hydra.run.dir=run")
    assert "left out" not in command("report", "run")
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "<h1>1 network trained</h1>" in page
    assert f"val_loss {pd.read_csv('run/results.csv')['val_loss'][0]:.4g}" in page
    assert page.count('src="data:image/png') == 1


def test_a_sweep_of_any_module_is_ranked_by_its_score(command, tmp_path):
    swept = "module._target_=plain_modules.Classifier", "+module.lr=0.0,0.5", "optimized_metric=val_acc"
    command("train", "-m", *QUICK, *OWN, *swept, "replicas=2", "hydra.sweep.dir=sweep")
    assert "left out" not in command("report", "sweep")
    page = (tmp_path / "sweep/report.html").read_text(encoding="utf-8")
    assert "<h1>Best of 2 settings by val_acc: module.lr=0.5</h1>" in page and "median_val_acc" in page
    assert page.count('src="data:image/png') == 3  # the score against module.lr, and each setting's curves


@pytest.mark.parametrize(
    ("overrides", "score"),
    [
        ((*OWN, "module._target_=plain_modules.Classifier", "+module.lr=0.0,0.5"), "val_loss"),
        (("optimizer.lr=0.0,0.5",), "loss"),
    ],
)
def test_evaluating_a_sweep_shows_its_best_setting(command, overrides, score):
    command("train", "-m", *QUICK, *overrides, "replicas=2", "figures=false", "hydra.sweep.dir=sweep")
    text, results = command("eval", "ckpt_path=sweep", "replica=1"), pd.read_csv("sweep/results.csv")
    best = results[(results.iloc[:, 0] == 0.5) & (results["seed"] == 1)]
    assert f"Rank 1: {results.columns[0]}=0.5" in text and f"{best[score].item():.4g}" in text


@pytest.mark.parametrize(("argument", "unwanted"), [("--tables", "torch"), ("--help", "pandas")])
def test_the_quick_paths_skip_the_slow_imports(argument, unwanted, command, tmp_path):
    command("train", *QUICK, "figures=false", "hydra.run.dir=run")
    line = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from gatelab.cli.report import main; main()",
        "run",
        argument,
    ]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert "gatelab.cli.report" in imports
    assert unwanted not in imports and "matplotlib" not in imports
    assert (tmp_path / "run/summary.csv").exists() == (argument == "--tables")
    assert not (tmp_path / "run/report.html").exists()


def test_bad_arguments_are_refused(command):
    assert "there is no run or sweep here" in command("report", "nowhere", status=1)
    assert "--best=-1: use a whole number" in command("report", ".", "--best=-1", status=1)
