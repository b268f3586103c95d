import html
import re
import shlex
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image
from playwright.sync_api import expect
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gatelab
from gatelab.analysis import commands
from gatelab.analysis.page import listing, opening, sections
from gatelab.analysis.plots.style import Picture

QUICK = "engine=eager", "trainer.max_steps=3"
OWN = "~data.gate", "~data.samples", "data._target_=plain_modules.Clouds"
MARKUP = "</script><img src=x onerror=alert(1)>$^$"
FAST = "optimizer=adam", "model.activation=tanh", "judge_every=1", "trainer.max_steps=40"
RUN = "model=narrow", "replicas=10", "optimizer.lr=0.3", *FAST
SWEEP = "-m", "model.width=2,8", "optimizer.lr=0.008,0.3", "replicas=10", *FAST
in_both_browsers = pytest.mark.parametrize("visit", ["chromium", "firefox"], indirect=True)


@pytest.fixture(autouse=True)
def fewer_pictures(monkeypatch, request):
    """Rendering is most of a report's time, and test_figures.py covers it. Only one run gets real pixels."""
    monkeypatch.setattr(sections, "MOST_FRAMES", 3)
    if "run_folder" not in request.fixturenames:
        monkeypatch.setattr(Picture, "fits_phone", True)
        monkeypatch.setattr(FigureCanvasAgg, "draw", FigureCanvasAgg.get_renderer)


@pytest.fixture
def run_folder(reported):
    return reported("run", *RUN)


@pytest.fixture
def sweep_folder(reported):
    return reported("sweep", *SWEEP)


def column(table, heading, clicks=0):
    headings = [text.strip() for text in table.locator("th").all_text_contents()]
    header = table.locator("th").nth(headings.index(heading))
    for order in ("ascending", "descending")[:clicks]:
        header.locator(".dt-column-title").click()
        expect(header).to_have_attribute("aria-sort", order)
    return table.locator(f"tbody td:nth-child({headings.index(heading) + 1})").all_inner_texts()


def filtered(table, text, heading):
    table.get_by_label("Filter", exact=True).fill(text)
    return column(table, heading)


def trained_by(page, selector):
    return gatelab.train(*shlex.split(page.locator(selector).inner_text())[1:])


@in_both_browsers
def test_a_failed_seed_is_found_and_seen(run_folder, visit):
    results, page = pd.read_csv(run_folder / "results.csv"), visit(run_folder)
    table, failed = page.locator("#networks"), results[results["status"] == "unsolved"]
    assert 1 < len(failed) < len(results)
    assert set(filtered(table, "solved", "status")) == {"solved"}
    assert filtered(table, "unsolved", "seed") == [str(seed) for seed in failed["seed"]]

    table.locator("tbody tr").nth(len(failed) - 2).click()
    page.get_by_role("button", name="Next").click()
    last = failed.iloc[-1]
    expect(page.locator("#network-name")).to_have_text(f"Seed {last['seed']}")
    expect(page.locator("#network-verdict")).to_contain_text(last["diagnosis"])
    assert page.locator("#portrait canvas:visible").count() == 3  # the surface, the loss and the accuracy

    # The canvas is 500 dots across inputs from -0.3 to 1.3. It is orange where the network says 1.
    inputs = torch.cartesian_prod(*[torch.tensor([-0.2, 0.25, 0.5, 0.75, 1.2])] * 2)
    outputs = gatelab.load(run_folder, int(last["replica"]))(inputs)[:, 0]
    dots = ((inputs + 0.3) / 1.6 * torch.tensor([500, -500]) + torch.tensor([100, 508])).tolist()
    read = (
        "(canvas, dots) => dots.map(([x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data])"
    )
    colours = torch.tensor(page.locator("#portrait canvas").first.evaluate(read, dots))
    is_clear = (outputs - 0.5).abs() > 0.3
    assert len((outputs[is_clear] > 0.5).unique()) == 2
    assert torch.equal((colours[:, 0] > colours[:, 2])[is_clear], outputs[is_clear] > 0.5)

    assert trained_by(page, "#network-command").results["fingerprint"].tolist() == [last["fingerprint"]]
    expect(page.locator("#report-command")).to_contain_text(f"--replica {last['replica']}")

    address = page.url
    page.evaluate("history.back()")
    expect(page.locator("dialog")).to_be_hidden()
    assert page.url == address
    table.locator("tbody tr").first.click()
    page.get_by_role("button", name="Close").click()
    page.wait_for_function("history.state === null")  # so the next Back leaves the page


@in_both_browsers
def test_a_sweep_is_filtered_and_leads_to_its_seeds(sweep_folder, visit):
    results, summary = (pd.read_csv(sweep_folder / f"{name}.csv") for name in ("results", "summary"))
    page = visit(sweep_folder)
    settings, networks = page.locator("#settings"), page.locator("#networks")
    assert column(settings, "rate") == [f"{rate:.1%}" for rate in summary["rate"]]
    assert column(settings, "median_steps_to_solve")[-1] == "under half solved"
    for text in ("8", "model.width=8", "width = 8"):
        assert filtered(settings, text, "model.width") == ["8", "8"]
    assert len(filtered(settings, "solved", "rank")) == (summary["solved"] > 0).sum() < len(summary)
    assert len(filtered(settings, "rate>=50%", "rank")) == (summary["rate"] >= 0.5).sum()
    assert 0 < len(filtered(settings, "rate>=0.9", "rank")) == (summary["rate"] >= 0.9).sum() < len(summary)
    for text, count in {"width=2,8": 4, "width=4,8": 2, "width=4, 8": 2, "width!=2,8": 0}.items():
        assert len(set(filtered(settings, text, "rank")) - {"Nothing matches."}) == count
    filtered(settings, "depth=2", "rank")
    expect(settings.get_by_role("status").first).to_contain_text("depth=2 names no column")
    settings.get_by_label("Filter optimizer.lr").fill("0.3")
    assert filtered(settings, "model.width<8", "optimizer.lr") == ["0.3"]

    settings.locator("tbody td").first.click()
    own = results[(results["model.width"] == 2) & (results["optimizer.lr"] == 0.3)]
    assert column(networks, "status") == own["status"].tolist()
    cause, count = next(iter(own["diagnosis"].value_counts().items()))
    page.get_by_role("button", name=f"{count} {cause}").click()
    assert column(networks, "seed") == [str(seed) for seed in own["seed"][own["diagnosis"] == cause]]
    networks.locator("tbody td").first.click()
    expect(page.locator("#network-name")).to_contain_text("model.width=2, optimizer.lr=0.3")
    assert page.locator("#portrait canvas:visible").count() == 3


def test_the_best_setting_has_its_own_config_command_and_slider_in_tensorboard(sweep_folder, visit):
    page, best = visit(sweep_folder), pd.read_csv(sweep_folder / "summary.csv").iloc[0]
    assert best["optimizer.lr"] == 0.3  # so it is not the first of its job, and has no snapshots of its own
    expect(page.locator("section dt:text-is('optimizer.lr') + dd")).to_have_text("0.3")
    rows = pd.read_csv(sweep_folder / "results.csv").merge(best[["model.width", "optimizer.lr"]].to_frame().T)
    assert trained_by(page, "section pre").results["fingerprint"].tolist() == rows["fingerprint"].tolist()
    events = EventAccumulator(str(sweep_folder / "tensorboard/figures"), {"images": 0}).Reload()
    assert [frame.step for frame in events.Images("surface")] == gatelab.load_population(
        sweep_folder / "1"
    ).snapshot_steps


def test_a_runs_page_opens_with_the_verdict_and_has_gifs_beside_it(run_folder, visit):
    results, page = pd.read_csv(run_folder / "results.csv"), visit(run_folder)
    expect(page.locator("#subject")).to_contain_text("2-2-1 tanh")
    expect(page.locator("h1")).to_contain_text(f"XOR: {(results['status'] == 'solved').sum()} of 10 solved")
    expect(page.locator("header img")).to_have_attribute("alt", re.compile("Each way that training ended"))
    expect(page.locator("#remarks")).to_contain_text(results["diagnosis"].dropna().iloc[0])
    expect(page.locator("pre").last).to_contain_text(" ".join(RUN))
    steps = results["first_solved_step"].sort_values()
    expected = ["never" if pd.isna(step) else f"{step:.0f}" for step in steps]
    assert column(page.locator("#networks"), "first_solved_step", clicks=1) == expected

    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("img[src^='data:image/gif']").count() == 0
    for name in ("surface", "hidden_plane"):
        with Image.open(run_folder / f"figures/{name}.gif") as gif:
            assert gif.n_frames == sections.MOST_FRAMES
            assert "loop" not in gif.info


def test_on_a_phone_figures_keep_their_size_and_the_diagnosis_comes_first(run_folder, visit):
    page = visit(run_folder)
    page.set_viewport_size({"width": 390, "height": 700})
    page.reload()
    assert page.locator("#remarks").bounding_box()["y"] < page.locator("header img").bounding_box()["y"]
    scales = page.locator("picture img").evaluate_all("all => all.map(i => i.width / i.naturalWidth)")
    assert len(scales) == 5 and min(scales) > 0.68
    assert page.evaluate("[...document.querySelectorAll('html, figure')].every(e => e.scrollWidth <= 390)")


def test_the_page_repeats_what_the_run_printed_and_the_test_figures(command, tmp_path, monkeypatch):
    overrides = "data=parity", "data.test_size=2", "figures=false"
    printed = command("train", *QUICK, *overrides, "hydra.run.dir=run")
    said = printed[printed.index(" unsolved: loss") : printed.index("Results:")].splitlines()
    assert any("test" in line for line in said) and any("adding" in line for line in said)
    for is_kept in (True, False):
        with monkeypatch.context() as patch:
            if is_kept:
                patch.delattr(opening, "remarks_on")
            else:
                (tmp_path / "run/.gatelab-remarks").unlink()
            assert "left out" not in command("report", "run")
        page = html.unescape((tmp_path / "run/report.html").read_text(encoding="utf-8"))
        assert [line for line in said if line not in page] == []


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
    expect(page.locator("#settings")).to_contain_text(MARKUP)
    assert sorted(column(page.locator("#settings"), "data.path")) == ["<b>b.csv", "a.csv"]
    assert page.locator("section").count() == 2
    for table in ("#settings", "#networks"):
        page.locator(f"{table} tbody tr", has_text=MARKUP).locator("td").first.click()
    expect(page.locator("#network-name")).to_contain_text(MARKUP)
    assert page.locator("b, img[onerror]").count() == 0


def test_an_unfinished_sweep_lists_what_is_missing(sweep_folder, command, tmp_path, visit):
    shutil.copytree(sweep_folder, tmp_path / "sweep")
    (tmp_path / "sweep/1/results.csv").unlink()
    assert "left out" not in command("report", "sweep", "--best", 0)
    page = visit(tmp_path / "sweep")
    expect(page.locator("h1")).to_contain_text("Best of 2 settings")
    expect(page.locator("#unfinished")).to_contain_text("model.width=8")
    assert column(page.locator("#settings"), "optimizer.lr", clicks=2) == ["0.3", "0.008"]
    assert page.locator("img").count() == 2


def test_any_network_can_be_chosen(command, tmp_path):
    overrides = "data=parity", "optimizer.lr=1,2", "seed=4,7", "figures=false", "hydra.sweep.dir=sweep"
    command("train", "-m", "trainer.max_steps=0", *overrides)
    command("report", "sweep", "--best=0", "--rank=2", "--replica=1")
    assert [path.name for path in (tmp_path / "sweep/figures").glob("rank_*")] == ["rank_2"]
    page = (tmp_path / "sweep/report.html").read_text(encoding="utf-8")
    assert "With seed 7," in page and "With seed 4," not in page and "seed=4,7&#34; -m" in page
    assert "--rank=3: use a whole number from 1 to 2" in command("report", "sweep", "--rank=3", status=1)
    assert "--replica=2: use a whole number from 0 to 1" in command(
        "report", "sweep", "--replica=2", status=1
    )
    assert "--tables draws nothing" in command("report", "sweep", "--replica=1", "--tables", status=1)


def test_a_search_over_its_data_gives_each_row_its_own_command_and_picture(command, tmp_path, visit):
    drawn = "optimizer.lr=interval(0.1,1.0)", "data.noise=interval(0.1,0.9)", "hydra.sweeper.samples=2"
    command("train", "-m", "trainer.max_steps=3", *drawn, "figures=false", "hydra.sweep.dir=search")
    assert "left out" not in command("report", "search", "--best=0")
    page, results = visit(tmp_path / "search"), pd.read_csv("search/results.csv")
    expect(page.locator("header")).to_contain_text("On fresh seeds it gives: 0 of 1 solved")
    noisiest = results.loc[results["data.noise"].idxmax()]
    assert len(filtered(page.locator("#networks"), f"noise={noisiest['data.noise']}", "seed")) == 1
    page.locator("#networks tbody tr").press("Enter")
    assert page.locator("#portrait canvas:visible").count() == 3
    assert trained_by(page, "#network-command").results["fingerprint"].item() == noisiest["fingerprint"]


def test_a_table_that_is_cut_keeps_each_settings_rare_outcomes(monkeypatch):
    monkeypatch.setattr(listing, "MOST_ROWS", 6)
    results = pd.DataFrame({"width": ["null"] * 50 + [8] * 50, "status": "solved"})
    results.loc[49, "status"] = "unsolved"
    collection, summary = (
        SimpleNamespace(results=results, keys=["width"]),
        pd.DataFrame({"width": [8, "null"]}),
    )
    listed = listing.listed_among(listing.ranked(collection, summary))
    assert listed.index.tolist() == [(1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (2, 49)]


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


def test_a_sweep_of_any_module_is_ranked_by_its_score(command, tmp_path, visit):
    swept = "module._target_=plain_modules.Classifier", "+module.lr=0.0,0.5", "optimized_metric=val_acc"
    command("train", "-m", *QUICK, *OWN, *swept, "replicas=2", "hydra.sweep.dir=sweep")
    assert "left out" not in command("report", "sweep")
    page = (tmp_path / "sweep/report.html").read_text(encoding="utf-8")
    assert "<h1>Best of 2 settings by val_acc: module.lr=0.5</h1>" in page
    assert page.count('src="data:image/png') == 3  # the score against module.lr, and each setting's curves
    rows = pd.read_csv("sweep/results.csv").query("`module.lr` == 0.5")
    assert f"have a val_acc from {rows['val_acc'].min():.4g} to {rows['val_acc'].max():.4g}." in page
    assert "too few seeds to compare the best with (module.lr=0)" in page
    opened = visit(tmp_path / "sweep")
    opened.locator("#networks tbody tr").first.click()
    expect(opened.locator("#network-verdict")).to_contain_text(f"val_acc {rows['val_acc'].iloc[0]:.4g}")

    text, results = command("eval", "ckpt_path=sweep", "replica=1"), pd.read_csv("sweep/results.csv")
    best = results[(results["module.lr"] == 0.5) & (results["seed"] == 1)]
    assert "Rank 1: module.lr=0.5" in text and f"{best['val_loss'].item():.4g}" in text


def test_evaluating_a_sweep_shows_its_best_setting(sweep_folder, command):
    text = command("eval", f"ckpt_path={sweep_folder}", "replica=1")
    results = pd.read_csv(sweep_folder / "results.csv").set_index(["model.width", "optimizer.lr", "seed"])
    assert "Rank 1: model.width=8, optimizer.lr=0.3" in text and f"{results['loss'][8, 0.3, 1]:.4g}" in text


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


def test_seeds_that_had_a_job_each_are_rerun_as_a_sweep():
    assert commands.with_seeds("train", [0, 1], ["0", "1"]) == 'train "seed=range(0,2)" -m'
    parts = "3/networks_0-0", "3/networks_1-1"
    assert commands.with_seeds("train", [0, 1], parts) == "train seed=0 replicas=2"
